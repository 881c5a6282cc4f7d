"""Play an episode with fixed random actions, and keep enough of it to tell it from another."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from tune.core.config import Scenario
from tune.core.errors import KeyPath
from tune.core.objective import Metric
from tune.trainers.sb3.envs.conforming import ARRAY_SPACES, as_numbers, part_at
from tune.trainers.sb3.envs.episodes import raw_reward_of
from tune.trainers.sb3.envs.metrics import Tally
from tune.trainers.sb3.envs.random_play import RandomActions, begin
from tune.trainers.sb3.envs.space_repair import children_of
from tune.trainers.sb3.global_generators import seed_globals

MAX_STEPS = 3000
MIN_STEPS = 8
SECONDS = 0.1  # after MIN_STEPS
_DIGEST_SIZE = 61
_TOLERANCE: dict[str, Any] = {"rtol": 1e-6, "atol": 1e-7, "equal_nan": True}


@dataclass
class Trace:
    observations: list[np.ndarray] = field(default_factory=list)  # a digest of each
    totals: list[float] = field(default_factory=list)  # of the raw rewards, after each step
    ended: bool = False
    metrics: list[float] = field(default_factory=list)  # once it has ended

    def first_difference(self, other: "Trace") -> int | None:
        """The step, from 0 for the reset, among those that both have had time for."""
        steps = min(len(self.totals), len(other.totals))
        ours, theirs = (np.array(trace.observations[: steps + 1]) for trace in (self, other))
        if ours.shape != theirs.shape:
            return 0
        same = np.isclose(ours, theirs, **_TOLERANCE).all(axis=1)
        same[1:] &= np.isclose(self.totals[:steps], other.totals[:steps], **_TOLERANCE)
        ends = [trace.ended and len(trace.totals) == steps for trace in (self, other)]
        if ends[0] != ends[1] or (all(ends) and not np.allclose(self.metrics, other.metrics, **_TOLERANCE)):
            same[steps] = False
        return None if same.all() else int(same.argmin())

    def looks_like(self, other: "Trace") -> bool:
        """It is so if the observations are the same for as long as both last."""
        return all(map(partial(np.allclose, **_TOLERANCE), self.observations, other.observations))

    def matches(self, other: "Trace") -> bool:
        return self.first_difference(other) is None


def replay(
    env: gym.Env,
    episode: Scenario,
    action_seed: int = 0,
    global_seed: int = 0,
    steps: int = MAX_STEPS,
    metrics: dict[KeyPath, Metric] | None = None,
    watch: Callable[[Any], None] = lambda observation: None,
    constant: bool = False,
) -> Trace:
    """`watch` is called with each observation, before the next action. `constant` repeats the first action."""
    seed_globals(global_seed)
    actions, raw, trace = RandomActions(env, action_seed), raw_reward_of(env), Trace()
    observation, tally = begin(env, episode), Tally(metrics or {})
    deadline, total = time.process_time() + SECONDS, 0.0
    late = time.monotonic() + 3 * SECONDS  # for an env that waits for its simulator
    while True:
        trace.observations.append(digest(env.observation_space, observation))
        watch(observation)
        done = len(trace.totals)
        out_of_time = done >= MIN_STEPS and (time.process_time() > deadline or time.monotonic() > late)
        if trace.ended or done == steps or out_of_time:
            return trace
        action = actions.again() if constant else actions.draw()
        observation, reward, terminated, truncated, info = env.step(action)
        total = raw.total if raw else total + float(as_numbers(reward).sum())
        trace.totals.append(total)
        tally.see(info)
        if terminated or truncated:
            trace.ended = True
            trace.metrics = list(tally.values(env, total, capped=False).values())


def digest(space: gym.Space, observation: Any) -> np.ndarray:
    if (children := children_of(space)) is not None:
        return np.concatenate([[], *(digest(child, part_at(observation, key)) for key, child in children)])
    if not isinstance(space, ARRAY_SPACES):
        return np.zeros(0)
    values = as_numbers(observation).ravel()
    whole = len(values) - len(values) % _DIGEST_SIZE
    sums = values[:whole].reshape(-1, _DIGEST_SIZE).sum(axis=0, dtype=np.float64) if whole else []
    return np.concatenate([sums, values[whole:]])
