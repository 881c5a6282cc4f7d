"""A trained agent, loaded from a run folder with everything that it needs to act."""

import contextlib
import pickle
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.vec_env import StackedObservations, VecEnv, VecNormalize, unwrap_vec_normalize

from tune.spec import run_folder
from tune.spec.config import evaluation_env_of
from tune.spec.errors import InputError
from tune.spec.loading import load_study
from tune.spec.schema import Config, Scenario
from tune.spec.seeds import evaluation_episodes
from tune.training.arguments import constructor_arguments
from tune.training.episodes import EpisodeResult
from tune.training.evaluation import Transition, play_episodes
from tune.training.saving import load_model
from tune.training.single_env import apply_wrappers, make_bare_env
from tune.training.user_code import inside
from tune.training.vec_envs import frame_stack_of, make_test_envs, share_statistics


class Agent:
    """`model` is the SB3 model. `act` adds normalisation, frame stacking and the LSTM's memory."""

    def __init__(self, config: Config, workdir: Path, model: bytes, statistics: bytes | None) -> None:
        if config.device.startswith("cuda") and not torch.cuda.is_available():
            config = config.model_copy(update={"device": "cpu"})
        self._config = config
        self._workdir = workdir
        self._statistics: VecNormalize | None = pickle.loads(statistics) if statistics else None
        with inside(workdir):
            constructor_arguments(config)  # imports the study's own policy classes, which the pickles name
            self.model = load_model(config, model)
        self.reset()

    def make_env(self, **kwargs: Any) -> gym.Env:
        """One test env with the study's wrappers. `kwargs` go to its constructor."""
        env = evaluation_env_of(self._config)
        with inside(self._workdir):
            return apply_wrappers(make_bare_env(env, "test_env", **kwargs), env, "test_env")

    def reset(self) -> None:
        """Forget the past episode. Call it whenever the env is reset."""
        self._state: Any = None
        self._frames: StackedObservations | None = None

    def act(self, observation: Any, deterministic: bool = True, action_masks: Any = None) -> Any:
        """The action for one observation, as the env gives it."""
        if self._statistics is not None:
            observation = self._statistics.normalize_obs(observation)
        batch = _map_arrays(lambda values: np.asarray(values)[None], observation)
        masks = {} if action_masks is None else {"action_masks": np.asarray(action_masks)[None]}
        starts = np.array([self._state is None])
        actions, self._state = self.model.predict(
            self._stacked(batch), self._state, starts, deterministic, **masks
        )
        return actions[0]

    def _stacked(self, batch: Any) -> Any:
        depth = frame_stack_of(self._config.env)
        if depth == 1:
            return batch
        if self._frames is not None:
            return self._frames.update(batch, np.array([False]), [{}])[0]
        space = _map_arrays(_space_like, batch)
        self._frames = StackedObservations(
            1, depth, gym.spaces.Dict(space) if isinstance(space, dict) else space
        )
        return self._frames.reset(batch)


def _map_arrays(function: Callable[[Any], Any], values: Any) -> Any:
    return (
        {key: function(item) for key, item in values.items()}
        if isinstance(values, dict)
        else function(values)
    )


def _space_like(batch: np.ndarray) -> gym.spaces.Box:
    low, high = (0, 255) if batch.dtype == np.uint8 else (-np.inf, np.inf)
    return gym.spaces.Box(low, high, batch.shape[1:], np.uint8 if batch.dtype == np.uint8 else np.float32)


def load_agent(source: Path, overrides: Sequence[str] = ()) -> Agent:
    """`source` is a run folder, for its best agent, or a .zip inside one."""
    folder = source.parent if source.suffix == ".zip" else source
    run_folder.require_run_folder(folder)
    study = load_study(folder / run_folder.CONFIG, overrides)
    config = study.space.fixed_config()
    model, statistics = run_folder.agent_paths(source)
    needed = [model, statistics] if config.env.normalize.obs else [model]
    for path in needed:
        if not path.is_file():
            raise InputError(f"{path} is missing.")
    with study.places.locating():
        return Agent(
            config, study.workdir, model.read_bytes(), statistics.read_bytes() if needed[1:] else None
        )


@contextlib.contextmanager
def open_test_envs(agent: Agent, holdout: bool = False, **env_kwargs: Any) -> Iterator[VecEnv]:
    with (
        inside(agent._workdir),
        contextlib.closing(make_test_envs(agent._config, holdout, **env_kwargs)) as envs,
    ):
        share_statistics(agent._statistics, unwrap_vec_normalize(envs))
        yield envs


def evaluate_agent(
    agent: Agent,
    episodes: list[Scenario] | None = None,
    holdout: bool = False,
    watch: Callable[[Transition], None] | None = None,
) -> list[EpisodeResult]:
    """By default, on the episodes that scored it in training."""
    settings = agent._config.evaluation
    with open_test_envs(agent, holdout) as envs:
        return play_episodes(
            agent.model, envs, episodes or evaluation_episodes(settings), settings.deterministic, watch
        )
