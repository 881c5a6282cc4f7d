"""Settle `env.normalize: auto`, by the sizes of the values that random actions meet."""

import contextlib
import math
import pickle
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.preprocessing import is_image_space

from tune.core.forking import in_fork
from tune.trainers.sb3.config import Env, SB3Config, with_normalize
from tune.trainers.sb3.envs.conforming import as_numbers, part_at
from tune.trainers.sb3.envs.single_env import find_env_maker
from tune.trainers.sb3.envs.space_repair import ends_of
from tune.trainers.sb3.envs.vec_envs import make_lone_env
from tune.trainers.sb3.global_generators import seed_globals
from tune.trainers.sb3.probes.replay import RandomActions

STEPS, SECONDS = 1000, 2.0
START_SECONDS = 120  # A simulator may be slow to start.
# Networks and optimisers are set up for values near 1, and the usual benchmarks lie within these limits.
LARGE_OBSERVATION, SMALL_SPREAD = 20.0, 0.1
LARGE_REWARD, SMALL_REWARD = 20.0, 0.05
ROUNDING = 1e-12  # A spread below this share of the largest observation is taken for none.


@dataclass(frozen=True)
class Verdict:
    reason: str
    finest: float = 1.0  # Normalisation must not lose a spread as small as this.


def with_chosen_normalize(config: SB3Config) -> tuple[SB3Config, list[str]]:
    """And a line for each thing that is normalised. It tries the env in a fork, which leaves no trace."""
    env, normalize = config.env, config.env.normalize
    if not normalize.auto:
        return config, []
    find_env_maker(env, "env")  # This imports its code once, and not again after the fork.
    # The preset gives images and clipped rewards.
    found = {} if env.preset == "atari" else in_fork(lambda: _verdicts(env), START_SECONDS) or {}
    found = {key: verdict for key, verdict in found.items() if verdict and key in normalize.auto}
    changes: dict[str, Any] = {key: key in found for key in normalize.auto}
    finest = min((verdict.finest for verdict in found.values()), default=1.0)
    changes["epsilon"] = min(normalize.epsilon, float(f"1e{2 * math.floor(math.log10(finest)) - 4}"))
    lines = [f"env.normalize.{key} auto -> true, since {verdict.reason}" for key, verdict in found.items()]
    return with_normalize(config, normalize.model_copy(update=changes | {"auto": []})), lines


def with_normalize_of_agent(config: SB3Config, statistics: bytes | None, keys: list[str]) -> SB3Config:
    """An agent that trains on keeps what it had, for those of `keys` that the config leaves open."""
    normalize, saved = config.env.normalize, statistics and pickle.loads(statistics)
    changes: dict[str, Any] = {
        key: bool(saved and getattr(saved, f"norm_{key}")) for key in keys if key in normalize.auto
    }
    if not changes:
        return config
    changes["auto"] = [key for key in normalize.auto if key not in changes]
    changes["epsilon"] = saved.epsilon if saved else normalize.epsilon
    return with_normalize(config, normalize.model_copy(update=changes))


def _verdicts(env: Env) -> dict[str, Verdict | None]:
    """The seed is fixed, so that every trial chooses alike."""
    seed_globals(0)
    rewards: list[float] = []
    with make_lone_env(env, "env", vec_wrappers=True) as made:
        boxes = [
            path
            for path, space in ends_of(made.observation_space, [])
            if isinstance(space, gym.spaces.Box) and not is_image_space(space)
        ]
        ranges = [_Range() for _ in boxes]
        signal.signal(signal.SIGALRM, _time_is_up)
        # What was seen before a fault still counts. Training meets that fault too, and reports it.
        with contextlib.suppress(Exception):
            for observation, reward in _random_steps(made):
                rewards += [] if reward is None else as_numbers(reward).ravel().tolist()
                for path, seen in zip(boxes, ranges, strict=True):
                    seen.add(as_numbers(reduce(part_at, path, observation)))
        signal.setitimer(signal.ITIMER_REAL, 0)
    return {"obs": _on_observations(ranges), "reward": _on_rewards(np.array(rewards, float))}


def _time_is_up(*_: Any) -> None:
    raise TimeoutError


def _random_steps(env: gym.Env) -> Iterator[tuple[Any, Any]]:
    """Each observation, with the reward that came with it."""
    actions = RandomActions(env, 0)
    yield env.reset(seed=0)[0], None
    signal.setitimer(signal.ITIMER_REAL, SECONDS)
    for _ in range(STEPS):
        observation, reward, terminated, truncated, _ = env.step(actions.draw())
        yield observation, reward
        if terminated or truncated:
            yield env.reset()[0], None


class _Range:
    """Of each element of one Box, without the values that are not finite."""

    def __init__(self) -> None:
        self.low = self.high = np.array([np.nan])

    def add(self, values: np.ndarray) -> None:
        finite = np.where(np.isfinite(values), values, np.nan).astype(float)
        self.low, self.high = np.fmin(self.low, finite), np.fmax(self.high, finite)

    def of_columns(self) -> np.ndarray:
        """Its two rows are the lows and the highs. A table or a picture has a range for each column."""
        low, high = (ends.reshape(-1, ends.shape[-1]) for ends in (self.low, self.high))
        return np.nan_to_num([np.fmin.reduce(low), np.fmax.reduce(high)])


def _on_observations(ranges: list[_Range]) -> Verdict | None:
    low, high = np.concatenate([np.zeros((2, 1)), *(each.of_columns() for each in ranges)], axis=1)
    sizes = np.maximum(abs(low), abs(high))
    spreads = np.where(high - low > ROUNDING * sizes.max(), (high - low) / np.maximum(sizes, 1), 1.0)
    finest = int(spreads.argmin())
    if sizes.max() > LARGE_OBSERVATION:
        return Verdict(f"an observation reaches a size of {sizes.max():.3g}", spreads[finest])
    if spreads[finest] < SMALL_SPREAD:
        return Verdict(f"an observation varies by only {(high - low)[finest]:.3g}", spreads[finest])
    return None


def _on_rewards(rewards: np.ndarray) -> Verdict | None:
    sizes = abs(rewards[np.isfinite(rewards)])
    if not sizes.any():
        return Verdict("random actions met no reward, so its size is not known")
    if np.sqrt(np.mean(sizes**2)) > LARGE_REWARD:
        return Verdict(f"a reward reaches a size of {sizes.max():.3g}")
    if sizes.max() < SMALL_REWARD:
        return Verdict(f"no reward is larger than {sizes.max():.3g}", sizes.max())
    return None
