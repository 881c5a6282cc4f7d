"""Wrappers that learn from what they see, such as running statistics. Tests get what they learnt in training."""

import contextlib
import pickle
from collections.abc import Collection
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import SubprocVecEnv

from tune.core.user_code import parameters_of
from tune.trainers.sb3.config import Env
from tune.trainers.sb3.env_traits import learning_wrappers
from tune.trainers.sb3.envs.conforming import SeeThrough
from tune.trainers.sb3.envs.layers import all_layers, name_of

States = dict[str, dict[str, bytes]]  # For each wrapper's name, it holds the pickled attributes.
_ATTRIBUTE = "wrapper_states"
_NOT_LEARNT = {
    "env",
    "venv",
    "num_envs",
    "reset_infos",
    "class_attributes",
    "_seeds",
    "_options",
    "_saved_kwargs",
}
_SWITCHES = ("_update_running_mean", "training")  # Gymnasium's wrappers and SB3's stop learning by these.


def states_in(made: Any, names: Collection[str]) -> States:
    states: States = {}
    for layer in all_layers(made):
        if name_of(layer) in names and name_of(layer) not in states:
            state = states[name_of(layer)] = {}
            for key, value in _learnt_by(layer).items():
                with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
                    state[key] = pickle.dumps(value)
    return states


def _learnt_by(layer: Any) -> dict[str, Any]:
    if not vars(layer).keys() & {
        "env",
        "venv",
    }:  # An env itself also holds its data, and the test's must stay.
        return {"obs_rms": vars(layer).get("obs_rms")}
    given = parameters_of(type(layer))  # The test's own arguments hold in the test.
    starting = {key: value for key, value in vars(type(layer)).items() if not key.startswith(("__", "_abc"))}
    return {
        key: value
        for key, value in (starting | vars(layer)).items()
        if not (key in _NOT_LEARNT or key in given or callable(value) or isinstance(value, gym.Space))
    }


def teach(made: Any, states: States, frozen: bool) -> None:
    for layer in all_layers(made) if states else ():
        if name_of(layer) in states:
            vars(layer).update({key: pickle.loads(value) for key, value in states[name_of(layer)].items()})
            vars(layer).update({key: False for key in _SWITCHES if frozen and key in vars(layer)})


class Taught(SeeThrough):
    """It starts each episode from `states`, for a wrapper that cannot be told to stop learning."""

    def __init__(self, env: gym.Env, states: States) -> None:
        super().__init__(env)
        self._states = states

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        teach(self.env, self._states, frozen=True)
        return self.env.reset(**arguments)


class Learning(SeeThrough):
    """A train env whose wrappers can be reached from another process."""

    def wrapper_states(self, names: Collection[str]) -> States:
        return states_in(self.env, names)

    def restore_wrappers(self, states: States) -> None:
        teach(self.env, states, frozen=False)


def attach_states(model: Any, env: Env) -> None:
    """The model is then saved with what its train envs' wrappers have learnt so far."""
    if names := learning_wrappers(env):
        envs = model.get_env()
        apart = envs.env_method("wrapper_states", names, indices=0)[0] if _is_apart(envs) else {}
        setattr(model, _ATTRIBUTE, states_in(envs, names) | apart)


def attached_states(model: Any) -> States:
    return getattr(model, _ATTRIBUTE, {})


def restore_states(model: Any) -> None:
    """Let the train envs of a resumed model go on from where they were."""
    if states := attached_states(model):
        teach(envs := model.get_env(), states, frozen=False)
        if _is_apart(envs):
            envs.env_method("restore_wrappers", states)


def _is_apart(envs: Any) -> bool:
    return isinstance(envs.unwrapped, SubprocVecEnv)
