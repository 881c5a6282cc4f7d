"""Settle `env.normalize: auto`, by the sizes of the values that random actions meet."""

import contextlib
import math
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.preprocessing import is_image_space

from tune.trainers.sb3.config import SB3Config, with_normalize
from tune.trainers.sb3.envs.conforming import as_numbers, part_at
from tune.trainers.sb3.envs.random_play import RandomActions
from tune.trainers.sb3.envs.space_repair import ends_of

STEPS = 1000
# Networks and optimisers are set up for values near 1, and the usual benchmarks lie within these limits.
LARGE_OBSERVATION, SMALL_SPREAD = 20.0, 0.1
LARGE_REWARD, SMALL_REWARD = 20.0, 0.05
MARKER = 100  # A lone value this many times the spread of the others is no measurement.
ROUNDING = 1e-12  # A spread below this share of the largest observation is taken for none.


@dataclass(frozen=True)
class Verdict:
    reason: str
    finest: float = 1.0  # Normalisation must not lose a spread as small as this.


def with_chosen_normalize(config: SB3Config, seen: dict[str, Verdict | None]) -> tuple[SB3Config, list[str]]:
    """The config, and a line for each thing that is normalised."""
    normalize = config.env.normalize
    if not normalize.auto:
        return config, []
    found = {key: verdict for key, verdict in seen.items() if verdict and key in normalize.auto}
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


def verdicts(env: gym.Env, first: Any, bears_markers: bool) -> dict[str, Verdict | None]:
    """Play on from the observation `first`, until a fault or a timeout if one comes.

    One value such as -9999 marks a hole in the data, and normalising by it flattens the rest of its column.
    So it is left out for an algorithm that `bears_markers`, as on-policy ones do with their tanh layers.
    """
    rewards: list[float] = []
    boxes = [
        path
        for path, space in ends_of(env.observation_space, [])
        if isinstance(space, gym.spaces.Box) and not is_image_space(space)
    ]
    ranges = [_Range(bears_markers) for _ in boxes]
    with contextlib.suppress(Exception):
        for observation, reward in _random_steps(env, first):
            rewards += [] if reward is None else as_numbers(reward).ravel().tolist()
            for path, seen in zip(boxes, ranges, strict=True):
                seen.add(as_numbers(reduce(part_at, path, observation)))
    return {"obs": _on_observations(ranges), "reward": _on_rewards(np.array(rewards, float))}


def _random_steps(env: gym.Env, first: Any) -> Iterator[tuple[Any, Any]]:
    """Each observation, with the reward that came with it."""
    actions = RandomActions(env, 0)
    yield first, None
    for _ in range(STEPS):
        observation, reward, terminated, truncated, _ = env.step(actions.draw())
        yield observation, reward
        if terminated or truncated:
            yield env.reset()[0], None


class _Range:
    """It holds the lowest and the highest of each element's ordinary values, and of its large ones."""

    def __init__(self, skips_markers: bool) -> None:
        self._skips_markers = skips_markers
        self.low = self.high = np.full((2, 1, 1), np.nan)

    def add(self, values: np.ndarray) -> None:
        values = np.atleast_1d(values).astype(float)
        values = values.reshape(-1, values.shape[-1])  # A table or a picture has a range for each column.
        is_large = abs(values) > LARGE_OBSERVATION
        by_size = np.where([~is_large, is_large & np.isfinite(values)], values, np.nan)
        self.low, self.high = np.fmin(self.low, by_size), np.fmax(self.high, by_size)

    def of_columns(self) -> np.ndarray:
        """Its two rows are the lows and the highs."""
        (low, large_low), (high, large_high) = np.fmin.reduce(self.low, 1), np.fmax.reduce(self.high, 1)
        is_marker = (large_low == large_high) & (high > low) & (abs(large_low) > MARKER * (high - low))
        large_low, large_high = np.where(is_marker & self._skips_markers, np.nan, [large_low, large_high])
        return np.nan_to_num([np.fmin(low, large_low), np.fmax(high, large_high)])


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
