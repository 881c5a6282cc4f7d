"""A trained agent, loaded from a run folder with everything that it needs to act."""

import contextlib
import pickle
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import StackedObservations, VecEnv, VecNormalize, unwrap_vec_normalize

from tune.algorithms.masks import uses_masks
from tune.core.config import EvaluationSettings, Scenario
from tune.core.errors import InputError
from tune.storage.folders import run_folder
from tune.storage.folders.folder_plan import folder_of
from tune.study.loading import StudyFile, load_study
from tune.study.seeds import evaluation_episodes
from tune.trainers.sb3.agents.callers_paths import with_callers_paths
from tune.trainers.sb3.agents.own_code import OwnCode
from tune.trainers.sb3.config import Component, SB3Config, evaluation_env_of, of_an_env
from tune.trainers.sb3.envs.learning_wrappers import attached_states
from tune.trainers.sb3.envs.single_env import make_users_env
from tune.trainers.sb3.envs.vec_envs import (
    frame_stack_of,
    make_test_envs,
    needs_of,
    require_same_spaces,
    share_statistics,
    stacks_before_normalising,
)
from tune.trainers.sb3.model.arguments import constructor_arguments
from tune.trainers.sb3.model.resolving import has_device
from tune.trainers.sb3.rescaling import rescaled
from tune.trainers.sb3.saving import attached_repair, attached_scale, load_model

_OPEN_AFTER_TRAINING = {"env", "test_env", "evaluation", "engine", "device"}
_NO_MASKS = "This agent was trained and tested with masks: pass action_masks=env.action_masks() to act."


class Agent:
    """`model` is the SB3 model. `act` adds normalisation, frame stacking and the LSTM's memory."""

    def __init__(self, config: SB3Config, workdir: Path, model: bytes, statistics: bytes | None) -> None:
        if not has_device(config.device):
            config = config.model_copy(update={"device": "cpu"})
        self._config = config
        self.deterministic = bool(config.evaluation.deterministic)
        self._workdir = workdir
        self._code = OwnCode(config, workdir)
        self._statistics: VecNormalize | None = pickle.loads(statistics) if statistics else None
        with self._code.running():
            constructor_arguments(config)  # imports the study's own policy classes, which the pickles name
            self.model = load_model(config, model)
            self._repair, self._scale = attached_repair(self.model), attached_scale(self.model)
            self._needs = needs_of(config) if self._repair else None
            self._stacks_first = stacks_before_normalising(config)
        self.reset()

    def make_env(self, **kwargs: Any) -> gym.Env:
        """One test env with the study's wrappers. `kwargs` go to its constructor."""
        env = evaluation_env_of(self._config)
        kwargs = with_callers_paths(kwargs, env.kwargs, self._workdir)
        with self._code.running():
            return make_users_env(env, attached_states(self.model), **kwargs)

    def reset(self) -> None:
        """Forget the past episode. Call it whenever the env is reset."""
        self._state: Any = None
        self._frames: StackedObservations | None = None

    def act(self, observation: Any, deterministic: bool | None = None, action_masks: Any = None) -> Any:
        """The action for one observation. Both are as the env has them.

        By default the agent takes its likeliest action or samples one, whichever it did in its tests.
        """
        if action_masks is None and uses_masks(self.model):
            warnings.warn(_NO_MASKS, stacklevel=2)
        deterministic = self.deterministic if deterministic is None else deterministic
        if self._repair:
            observation = self._repair.observation(observation)
        batch = _map_arrays(lambda values: np.asarray(values)[None], observation)
        steps = (self._stacked, self._normalised) if self._stacks_first else (self._normalised, self._stacked)
        for prepare in steps:
            batch = prepare(batch)
        masks = {} if action_masks is None else {"action_masks": np.asarray(action_masks)[None]}
        starts = np.array([self._state is None])
        actions, self._state = self.model.predict(batch, self._state, starts, deterministic, **masks)
        actions = self._scale.for_env(actions) if self._scale else actions
        return self._repair.action(actions[0]) if self._repair else actions[0]

    def _normalised(self, batch: Any) -> Any:
        return batch if self._statistics is None else self._statistics.normalize_obs(batch)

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
    return gym.spaces.Box(low, high, batch.shape[1:], np.uint8 if batch.dtype == np.uint8 else np.float64)


def load_agent(source: Path, overrides: Sequence[str] = ()) -> Agent:
    """`source` is a run folder, for its best agent, or a .zip inside one."""
    return load_agent_and_study(source, overrides)[0]


def load_agent_and_study(source: Path, overrides: Sequence[str] = ()) -> tuple[Agent, StudyFile]:
    folder = folder_of(source)
    run_folder.require_run_folder(folder)
    study = load_study(folder / run_folder.CONFIG, overrides)
    config = of_an_env(study.space.fixed_config())
    if overrides:
        trained = of_an_env(load_study(folder / run_folder.CONFIG).space.fixed_config())
        _require_same_agent(trained, config)
        config = _with_callers_files(config, trained, study.workdir)
    model, statistics = run_folder.agent_paths(source if source != folder else folder / run_folder.BEST_MODEL)
    needed = [model, statistics] if config.env.normalize.obs else [model]
    for path in needed:
        if not path.is_file():
            raise InputError(f"{path} is missing.")
    if not zipfile.is_zipfile(model):
        raise InputError(f"{model} is damaged: it is not a zip file.")
    with study.places.locating():
        try:
            statistics_content = statistics.read_bytes() if needed[1:] else None
            return Agent(config, study.workdir, model.read_bytes(), statistics_content), study
        except (pickle.UnpicklingError, EOFError) as error:
            raise InputError(f"{' or '.join(map(str, needed))} is damaged: {error}.") from error


def _with_callers_files(config: SB3Config, trained: SB3Config, workdir: Path) -> SB3Config:
    now, before = evaluation_env_of(config).kwargs, evaluation_env_of(trained).kwargs
    changed = {name: value for name, value in now.items() if value != before.get(name)}
    kwargs = config.test_env.get("kwargs", {}) | with_callers_paths(changed, before, workdir)
    return config.model_copy(update={"test_env": config.test_env | {"kwargs": kwargs}}) if changed else config


def _require_same_agent(trained: SB3Config, changed: SB3Config) -> None:
    fixed = {
        key: (getattr(trained, key), getattr(changed, key))
        for key in SB3Config.model_fields.keys() - _OPEN_AFTER_TRAINING
    } | {
        "env.normalize": (trained.env.normalize, changed.env.normalize),
        "env.rescale_actions": (trained.env.rescale_actions, changed.env.rescale_actions),
        "env.frame_stack": (frame_stack_of(trained.env), frame_stack_of(changed.env)),
    }
    for key, (before, after) in sorted(fixed.items()):
        if before != after:
            hint = " For other test episodes, use --seed." if key == "seed" else ""
            raise InputError(f"--set cannot change {key} of an agent that is already trained.{hint}")


@contextlib.contextmanager
def open_test_envs(
    agent: Agent,
    holdout: bool = False,
    observer: type[gym.Wrapper] | None = None,
    alone: bool = False,
    **env_kwargs: Any,
) -> Iterator[VecEnv]:
    """`observer` goes round the study's wrappers. `alone` asks for one env, in this process."""
    config = agent._config
    changes: dict[str, Any] = {"n_envs": 1, "vectorize": "sync"} if alone else {}
    if observer:
        outermost: Component = {f"{observer.__module__}:{observer.__name__}": {}}
        changes["wrappers"] = [*evaluation_env_of(config).wrappers, outermost]
    config = config.model_copy(update={"test_env": config.test_env | changes})
    with (
        agent._code.running(),
        contextlib.closing(make_test_envs(config, agent._needs, holdout, **env_kwargs)) as envs,
    ):
        # The model has its images channels-first, which is what wrapping does to the envs.
        as_in_training = BaseAlgorithm._wrap_env(envs)
        require_same_spaces(
            cast(VecEnv, agent.model), as_in_training, "holdout_env" if holdout else "test_env"
        )
        share_statistics(agent._statistics, unwrap_vec_normalize(envs))
        yield rescaled(envs, agent._scale)


def chosen_episodes(settings: EvaluationSettings, count: int | None, seed: int | None) -> list[Scenario]:
    """The run's own test episodes, unless told otherwise. Scenarios' reset options go round in turn."""
    own = evaluation_episodes(settings)
    first = settings.seed if seed is None else seed
    return [
        own[index]
        if seed is None and index < len(own)
        else own[index % len(own)].model_copy(update={"seed": first + index})
        for index in range(count or len(own))
    ]
