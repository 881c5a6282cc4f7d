"""Walk through an env's wrappers, and change them."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper

# Importing RL Zoo replaces Gymnasium's TimeLimit with a subclass.
_LIBRARIES = ("gymnasium.", "stable_baselines3.", "sb3_contrib.", "ale_py.", "rl_zoo3.gym_patches", "tune.")


def layers_of(made: gym.Env) -> list[gym.Env]:
    """From the outermost wrapper to the env itself."""
    return [made, *layers_of(made.env)] if isinstance(made, gym.Wrapper) else [made]


def all_layers(made: Any) -> Iterator[Any]:
    """These go on through vector envs, into the members that are in this process."""
    yield made
    if isinstance(made, gym.Wrapper | VectorWrapper):
        yield from all_layers(made.env)
    elif isinstance(made, VecEnvWrapper):
        yield from all_layers(made.venv)
    elif isinstance(made, DummyVecEnv | SyncVectorEnv):
        for member in made.envs:
            yield from all_layers(member)
    elif hasattr(type(made), "inner_layers"):  # Our adapters have it.
        for inner in made.inner_layers():
            yield from all_layers(inner)


def name_of(layer: Any) -> str:
    return type(layer).__name__


def is_from_a_library(layer: Any) -> bool:
    """It is so if the layer is Gymnasium's, SB3's, ALE's or ours, whose ways are known."""
    return type(layer).__module__.startswith(_LIBRARIES)


def respliced(made: gym.Env, change: Callable[[Any], gym.Env]) -> gym.Env:
    """Put what `change` gives in the place of each layer, from the innermost out."""
    if isinstance(made, gym.Wrapper):
        made.env = respliced(made.env, change)
    return change(made)


def with_layer_above(made: gym.Env, below: gym.Env, wrap: Callable[[gym.Env], gym.Env]) -> gym.Env:
    return respliced(made, lambda layer: wrap(layer) if layer is below else layer)


def time_limit_of(made: gym.Env) -> int | None:
    return next((layer._max_episode_steps for layer in layers_of(made) if isinstance(layer, TimeLimit)), None)


def public_names(made: gym.Env) -> list[str]:
    return [name for name in dir(made.unwrapped) if not name.startswith("_")]
