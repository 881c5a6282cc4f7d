"""Try the env in a fork, which leaves no trace, to settle `env.normalize` and `masks` before a run opens it."""

import contextlib
import signal
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tune.core.forking import in_fork
from tune.envs.masks import OfferedMasks
from tune.trainers.sb3 import auto_masks, auto_normalize
from tune.trainers.sb3.config import SB3Config, with_env
from tune.trainers.sb3.envs.single_env import find_env_maker, is_vector
from tune.trainers.sb3.envs.vec_envs import make_lone_env
from tune.trainers.sb3.global_generators import seed_globals
from tune.trainers.sb3.model.arguments import can_mask
from tune.trainers.sb3.model.families import family_of

SECONDS = 2.0  # Each experiment plays for this long at most.
START_SECONDS = 120  # A simulator may be slow to start.


@dataclass
class _Seen:
    scales: dict[str, auto_normalize.Verdict | None] = field(default_factory=dict)
    offer: dict[str, Any] | None = None
    needs_no_masks: bool = False


def after_first_look(config: SB3Config) -> tuple[SB3Config, list[str]]:
    """The config, and a line for each choice. Whether masks are obeyed is left to `resolve`."""
    seen = None
    # The preset gives images and clipped rewards.
    if (config.env.normalize.auto or config.masks == "auto") and config.env.preset != "atari":
        find_env_maker(config.env, "env")  # This imports its code once, and not again after the fork.
        seen = in_fork(lambda: _look(config), START_SECONDS)
    seen = seen or _Seen()
    config, lines = auto_normalize.with_chosen_normalize(config, seen.scales)
    if seen.needs_no_masks:
        reason = f"{config.algo} cannot obey them, and the env punishes forbidden actions itself"
        return config.model_copy(update={"masks": False}), [*lines, f"masks auto -> false, since {reason}"]
    return _with_offered_masks(config, seen.offer) if seen.offer else config, lines


def _with_offered_masks(config: SB3Config, offer: dict[str, Any]) -> SB3Config:
    wrapper = {f"{OfferedMasks.__module__}:{OfferedMasks.__name__}": offer}
    overlays = {
        section: overlay | {"wrappers": [*_as_list(overlay["wrappers"]), wrapper]}
        for section in ("test_env", "holdout_env")
        if "wrappers" in (overlay := getattr(config, section))
    }
    return with_env(config.model_copy(update=overlays), wrappers=[*config.env.wrappers, wrapper])


def _as_list(wrappers: Any) -> list[Any]:
    """An overlay is as the user wrote it: a list, one wrapper, or null for none."""
    return wrappers if isinstance(wrappers, list) else [wrappers] * bool(wrappers)


def _look(config: SB3Config) -> _Seen:
    """The seed is fixed, so that every trial chooses alike."""
    seed_globals(0)
    seen, asks_masks = _Seen(), config.masks == "auto"
    # What was seen before a fault still counts. Training meets that fault too, and reports it.
    with contextlib.suppress(Exception), make_lone_env(config.env, "env", vec_wrappers=True) as env:
        first = env.reset(seed=0)
        if asks_masks and not (auto_masks.has_masks(env) or is_vector(env)):
            seen.offer = auto_masks.other_offer(env, *first)
        if seen.offer:
            env = OfferedMasks(env, **seen.offer)
            first = env.reset(seed=0)
        if config.env.normalize.auto:
            with time_limit(SECONDS):
                seen.scales = auto_normalize.verdicts(env, first[0], not family_of(config).has_replay_buffer)
        if asks_masks and auto_masks.has_masks(env) and not can_mask(config):
            with time_limit(SECONDS):
                seen.needs_no_masks = auto_masks.punishes_forbidden(env)
    return seen


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """It raises a TimeoutError within the block, even in the middle of a slow step."""

    def time_is_up(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, time_is_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
