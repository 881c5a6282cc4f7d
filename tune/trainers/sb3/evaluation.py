"""Score an agent on test envs, without touching the random state that training uses."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

from tune.algorithms.generators import drawing_afresh
from tune.algorithms.masks import uses_masks
from tune.core.config import EvaluationSettings, Scenario
from tune.core.errors import TuneError
from tune.core.records import Evaluation
from tune.trainers.sb3.envs.episodes import RESULT_KEY, EpisodeResult, VectorForTests
from tune.trainers.sb3.envs.learning_wrappers import attached_states, teach
from tune.trainers.sb3.envs.metrics import is_success
from tune.trainers.sb3.global_generators import restoring_globals, seed_globals

LEFT_OUT = "episodes_left_out"


class NoValue(TuneError):
    """Its argument is the metric's name."""

    def __str__(self) -> str:
        return f"no episode gave {self.args[0]} a finite value"


def play_episodes(
    model: BaseAlgorithm,
    envs: VecEnv,
    episodes: list[Scenario],
    deterministic: bool,
) -> list[EpisodeResult]:
    """Play each episode exactly once, and return the results in the same order."""
    n_envs, numbered, states = envs.num_envs, list(enumerate(episodes)), attached_states(model)
    queues = 1 if isinstance(envs.unwrapped, VectorForTests) else n_envs
    for index in range(queues):
        envs.env_method("queue_episodes", numbered[index::queues], states, indices=index)
    teach(envs, states, frozen=True)
    results: list[EpisodeResult] = []
    seed = episodes[0].seed or 0
    if isinstance(envs.unwrapped, SubprocVecEnv):  # Each env's process has global generators of its own.
        for index in range(n_envs):
            envs.env_method("seed_process", seed + index, indices=index)
    with (
        _own_random_state(model, seed),
        _own_exploration_noise(model, n_envs),
        contextlib.nullcontext() if deterministic else drawing_afresh(model, seed),
    ):
        observations: Any = envs.reset()
        state, starts = None, np.ones(n_envs, dtype=bool)
        while len(results) < len(episodes):
            masks = {"action_masks": np.stack(envs.env_method("masks_in_play"))} if uses_masks(model) else {}
            actions, state = model.predict(observations, state, starts, deterministic, **masks)
            observations, _, starts, infos = envs.step(actions)
            results += [infos[row][RESULT_KEY] for row in starts.nonzero()[0] if RESULT_KEY in infos[row]]
    return sorted(results, key=lambda result: result.index)


@contextlib.contextmanager
def _own_random_state(model: BaseAlgorithm, seed: int) -> Iterator[None]:
    action_space = model.action_space
    with restoring_globals(model.device):
        seed_globals(seed, model.device)
        model.action_space = copy.deepcopy(action_space)  # DQN explores by sampling it
        model.action_space.seed(seed)
        try:
            yield
        finally:
            model.action_space = action_space


@contextlib.contextmanager
def _own_exploration_noise(model: BaseAlgorithm, n_envs: int) -> Iterator[None]:
    """gSDE keeps its noise from the last rollout, and a saved model does not hold it."""
    actor: Any = getattr(model.policy, "actor", model.policy)
    distribution = getattr(actor, "action_dist", None)
    if not isinstance(distribution, StateDependentNoiseDistribution):
        yield
        return
    in_training = dict(vars(distribution))
    actor.reset_noise(n_envs)
    try:
        yield
    finally:
        vars(distribution).update(in_training)


def values_of(results: list[EpisodeResult], name: str) -> np.ndarray:
    """A metric for each episode, or NaN where it has no value. A flag that is given only when raised is else 0."""
    values = np.array([({"reward": result.reward} | result.metrics)[name] for result in results])
    absent = np.array([name in result.absent for result in results])
    if is_success(name) or (not absent.all() and (values[~absent] == 1).all()):
        values[absent] = 0
    return np.where(np.isfinite(values), values, np.nan)


def scores_of(results: list[EpisodeResult], evaluation: EvaluationSettings) -> np.ndarray:
    """Episodes with no value are left out."""
    values = values_of(results, evaluation.metric.name)
    if np.isnan(values).all():
        raise NoValue(evaluation.metric.name)
    return values[~np.isnan(values)]


def further_metrics(results: list[EpisodeResult], evaluation: EvaluationSettings) -> dict[str, float]:
    """The means of the other metrics and of the reward, and how many episodes the score leaves out, if any."""
    means = {}
    for name in {"reward": 0} | results[0].metrics:
        values = values_of(results, name)
        defined = values[~np.isnan(values)]
        if name != evaluation.metric.name:
            means[name] = float(defined.mean()) if len(defined) else math.nan
        elif len(defined) < len(values):
            means[LEFT_OUT] = float(len(values) - len(defined))
    return means


def evaluation_of(results: list[EpisodeResult], settings: EvaluationSettings, timesteps: int) -> Evaluation:
    """Its score is NaN if no episode has a value."""
    try:
        scores = scores_of(results, settings)
    except NoValue:
        return Evaluation(0, timesteps, math.nan, 0.0, further_metrics(results, settings))
    return Evaluation(
        0, timesteps, float(scores.mean()), float(scores.std()), further_metrics(results, settings)
    )


def with_scores(
    latest: dict[bool, Evaluation], earlier: list[Evaluation], settings: EvaluationSettings
) -> dict[bool, Evaluation]:
    """One with no value gets a score just worse than any of its run. It is empty if the run has none yet."""
    objective = settings.objective
    costs = [
        objective.as_cost(each.score) for each in (*earlier, *latest.values()) if not math.isnan(each.score)
    ]
    if not costs:
        return {}
    worst = objective.as_score(math.nextafter(max(costs), math.inf))
    return {
        way: dataclasses.replace(each, score=worst) if math.isnan(each.score) else each
        for way, each in latest.items()
    }


def has_value(evaluation: Evaluation, settings: EvaluationSettings) -> bool:
    """Otherwise its score only stands in for one."""
    return evaluation.metrics.get(LEFT_OUT, 0) < (len(settings.scenarios) or settings.episodes)
