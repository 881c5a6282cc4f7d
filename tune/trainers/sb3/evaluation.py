"""Score an agent on test envs, without touching the random state that training uses."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from stable_baselines3.common.vec_env import VecEnv

from tune.algorithms.generators import drawing_afresh
from tune.algorithms.masks import uses_masks
from tune.core.config import EvaluationSettings, Scenario
from tune.trainers.sb3.envs.episodes import RESULT_KEY, EpisodeResult
from tune.trainers.sb3.global_generators import restoring_globals, seed_globals


def play_episodes(
    model: BaseAlgorithm,
    envs: VecEnv,
    episodes: list[Scenario],
    deterministic: bool,
) -> list[EpisodeResult]:
    """Play each episode exactly once, and return the results in the same order."""
    n_envs = envs.num_envs
    numbered = list(enumerate(episodes))
    for index in range(n_envs):
        envs.env_method("queue_episodes", numbered[index::n_envs], indices=index)
    playing = [index if index < len(episodes) else None for index in range(n_envs)]
    results: list[EpisodeResult] = []
    seed = episodes[0].seed or 0
    with (
        _own_random_state(model, seed),
        _own_exploration_noise(model, n_envs),
        contextlib.nullcontext() if deterministic else drawing_afresh(model, seed),
    ):
        observations: Any = envs.reset()
        state, starts = None, np.ones(n_envs, dtype=bool)
        while len(results) < len(episodes):
            masks = {"action_masks": _action_masks(envs, playing)} if uses_masks(model) else {}
            actions, state = model.predict(observations, state, starts, deterministic, **masks)
            observations, _, starts, infos = envs.step(actions)
            for index in starts.nonzero()[0].tolist():
                results.append(infos[index][RESULT_KEY])
                upcoming = results[-1].index + n_envs
                playing[index] = upcoming if upcoming < len(episodes) else None
    return sorted(results, key=lambda result: result.index)


def _action_masks(envs: VecEnv, playing: list[int | None]) -> np.ndarray:
    busy = [index for index, episode in enumerate(playing) if episode is not None]
    of_busy = np.stack(envs.env_method("action_masks", indices=busy))
    masks = np.ones((len(playing), *of_busy.shape[1:]), dtype=bool)
    masks[busy] = of_busy
    return masks


@contextlib.contextmanager
def _own_random_state(model: BaseAlgorithm, seed: int) -> Iterator[None]:
    action_space = model.action_space
    gpus = [model.device] if model.device.type == "cuda" else []
    with restoring_globals(gpus):
        seed_globals(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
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


def scores_of(results: list[EpisodeResult], evaluation: EvaluationSettings) -> np.ndarray:
    return np.array([result.metrics[evaluation.metric.name] for result in results])


def further_metrics(results: list[EpisodeResult], evaluation: EvaluationSettings) -> dict[str, float]:
    """The means of `evaluation.record`, and of the reward when it is not the score."""
    values = [{"reward": result.reward} | result.metrics for result in results]
    names = [name for name in values[0] if name != evaluation.metric.name]
    return {name: float(np.mean([episode[name] for episode in values])) for name in names}
