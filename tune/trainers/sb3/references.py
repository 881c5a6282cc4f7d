"""Score agents that learnt nothing: one that acts at random, and the best of those that never change their action."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from tune.core.config import Scenario
from tune.core.records import RunResult
from tune.study.seeds import evaluation_episodes
from tune.trainers.sb3.config import SB3Config
from tune.trainers.sb3.envs.opening import open_envs
from tune.trainers.sb3.evaluation import further_metrics, play_episodes, scores_of
from tune.trainers.sb3.first_look import after_first_look
from tune.trainers.sb3.reference_job import ReferenceJob
from tune.trainers.sb3.rescaling import NO_BOUND

MAX_ACTIONS = 27  # A larger space is tried at its middle, at its ends and at random points.
ENOUGH_SECONDS = 2.0  # After this long, one fixed action with a score is enough.
SPARE_SECONDS = 5.0  # On a holdout, the references may take this long beyond their share.


class Untrained:
    """It stands in for a model, and takes `action` at every step, or a random one if that is None."""

    device = torch.device("cpu")
    policy = None

    def __init__(
        self, envs: VecEnv, action: np.ndarray | None, masks: bool, seed: int, deadline: float
    ) -> None:
        self.action_space = envs.action_space
        self._envs, self._action, self._deadline = envs, action, deadline
        self._masks = (
            masks and envs.has_attr("action_masks") and not isinstance(envs.action_space, spaces.Box)
        )
        self._generator = np.random.default_rng(seed)

    def predict(self, *_: Any, **__: Any) -> tuple[np.ndarray, None]:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        chosen = [
            self.action_space.sample() if self._action is None else self._action
            for _ in range(self._envs.num_envs)
        ]
        if self._masks:
            chosen = list(map(self._allowed, chosen, self._envs.env_method("action_masks")))
        return np.array(chosen), None

    def _allowed(self, action: np.ndarray, mask: Any) -> np.ndarray:
        """Each forbidden part of the action is replaced by a random one that is allowed."""
        options = np.split(np.ravel(mask), np.cumsum(_sizes(self.action_space))[:-1])
        parts = [
            part if allowed[part] or not allowed.any() else self._generator.choice(allowed.nonzero()[0])
            for part, allowed in zip(np.ravel(action), options, strict=True)
        ]
        return np.reshape(parts, np.shape(action))


def _sizes(space: spaces.Space) -> list[int]:
    """How many values each part of a discrete action can take."""
    if isinstance(space, spaces.MultiBinary):
        return [2] * math.prod(space.shape)
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else cast(Any, space).nvec).tolist()


def _finite_range(low: float, high: float) -> tuple[float, float]:
    """An end that is open lies a little beyond 0, and beyond the other end."""
    return (
        low if low > -NO_BOUND else min(2 * high, 0) - 1,
        high if high < NO_BOUND else max(2 * low, 0) + 1,
    )


def fixed_actions(space: spaces.Space) -> list[np.ndarray]:
    """The same for every run, so that a number names one of them."""
    if isinstance(space, spaces.Box):
        shares = [0.5, 0, 1, 0.25, 0.75] if space.low.size < 3 else [0.5, 0, 1]
        ends = map(_finite_range, space.low.ravel().tolist(), space.high.ravel().tolist())
        values = [[low * (1 - share) + high * share for share in shares] for low, high in ends]
    else:
        values = [list(range(size)) for size in _sizes(space)]
    if math.prod(map(len, values)) <= MAX_ACTIONS:
        points = list(itertools.product(*values))
    else:
        generator = np.random.default_rng(0)
        points = list(itertools.islice(zip(*values, strict=False), MAX_ACTIONS))
        points += [tuple(map(generator.choice, values)) for _ in range(MAX_ACTIONS // 3 - len(points))]
    return [np.array(point, space.dtype).reshape(space.shape or ()) for point in points]


def _player(
    config: SB3Config, envs: VecEnv, episodes: list[Scenario], seconds: float
) -> Callable[[int | None], np.ndarray | None]:
    """A function from a fixed action's number, or None for random actions, to each episode's score."""
    settings, actions, deadline = (
        config.evaluation,
        fixed_actions(envs.action_space),
        time.monotonic() + seconds,
    )

    def play(number: int | None) -> np.ndarray | None:
        action = None if number is None else actions[number]
        agent = Untrained(envs, action, bool(config.masks), config.seed, deadline)
        with contextlib.suppress(
            Exception
        ):  # An env may refuse an action that no trained agent would repeat.
            results = play_episodes(cast(BaseAlgorithm, agent), envs, episodes, deterministic=True)
            scores = scores_of(results, settings)
            # An agent that breaks a constraint is no rival of one that keeps it.
            broken = settings.objective.violation(float(scores.mean()), further_metrics(results, settings))
            return scores if np.isfinite(scores).all() and not broken else None
        return None

    return play


def score_on_test(job: ReferenceJob) -> RunResult:
    objective = job.config.evaluation.objective
    with contextlib.closing(open_envs(after_first_look(job.config)[0])) as envs:
        episodes, began = evaluation_episodes(job.config.evaluation), time.monotonic()
        play = _player(envs.config, envs.test, episodes, job.seconds)
        means: dict[int | None, float] = (
            {} if (scores := play(None)) is None else {None: float(scores.mean())}
        )
        glance = _player(envs.config, envs.test, episodes[:1], min(ENOUGH_SECONDS, job.seconds / 5))

        def first_cost(number: int) -> float:
            return math.inf if (first := glance(number)) is None else objective.as_cost(float(first[0]))

        # The most promising come first, so that a slow env need not play them all.
        for number in sorted(range(len(fixed_actions(envs.test.action_space))), key=first_cost):
            if means.keys() - {None} and time.monotonic() - began > ENOUGH_SECONDS:
                break
            if (scores := play(number)) is not None:
                means[number] = float(scores.mean())
    found = {"random": means.pop(None)} if None in means else {}
    if means:
        best = min(means, key=lambda number: objective.as_cost(means[number]))
        found |= {"constant": means[best], "action": cast(int, best)}
    return RunResult("completed", references=found)


def score_on_holdout(
    config: SB3Config,
    envs: VecEnv,
    episodes: list[Scenario],
    own: np.ndarray,
    action: int | None,
    seconds: float,
) -> dict[str, float]:
    """Each reference's mean, and the variance of the agent's lead over it, from episode to episode.

    `own` holds the agent's scores on these episodes, which took it `seconds`.
    """
    play, found = _player(config, envs, episodes, 4 * seconds + SPARE_SECONDS), {"episodes": float(len(own))}
    for name, number in [("random", None), *([] if action is None else [("constant", action)])]:
        if (scores := play(number)) is not None and len(scores) == len(own):
            found |= {name: float(scores.mean()), f"{name}_variance": float(np.var(own - scores))}
    return {name: value for name, value in found.items() if math.isfinite(value)}
