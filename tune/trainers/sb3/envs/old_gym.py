"""Run envs that were written for OpenAI's Gym, whose reset gave one value and whose step gave four."""

import sys
from typing import Any

import gymnasium as gym

from tune.core.errors import KeyPath, SpecError
from tune.core.user_code import load_module, parameters_of
from tune.trainers.sb3.envs.conforming import SeeThrough, Step, plain_space
from tune.trainers.sb3.envs.layers import is_from_a_library, layers_of, with_layer_above


def load_env_module(source: str, path: KeyPath) -> Any:
    """Where it imports `gym` and that is not installed, it gets Gymnasium, which has the same classes."""
    try:
        return load_module(source, path)
    except SpecError as error:
        if not (isinstance(error.__cause__, ModuleNotFoundError) and error.__cause__.name == "gym"):
            raise
    for name in [name for name in sys.modules if name.partition(".")[0] == "gymnasium"]:
        sys.modules[name.replace("gymnasium", "gym", 1)] = sys.modules[name]
    return load_module(source, path)


def old_registry() -> dict[str, Any]:
    """The ids that are registered with Gym itself, once a study's module has imported it."""
    registry = getattr(getattr(sys.modules.get("gym"), "envs", None), "registry", {})
    return {} if registry is gym.registry else getattr(registry, "env_specs", registry)


def with_gymnasium_api(made: Any) -> gym.Env:
    """Which API an env has shows only when it is called, so any that is not a library's gets the adapter."""
    if not isinstance(made, gym.Env):
        return _AnyApi(_Foreign(made), getattr(made, "unwrapped", made))
    own = next((layer for layer in layers_of(made) if not is_from_a_library(layer)), None)
    return made if own is None else with_layer_above(made, own, lambda layer: _AnyApi(layer, made.unwrapped))


class _AnyApi(SeeThrough):
    def __init__(self, env: gym.Env, core: Any) -> None:
        super().__init__(env)
        self._core = core
        parameters = parameters_of(core.reset)
        self._seeds_apart = "seed" not in parameters and callable(getattr(core, "seed", None))
        takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
        self._takes_seed = takes_any or "seed" in parameters

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        seed = arguments.get("seed") if self._takes_seed else arguments.pop("seed", None)
        if seed is not None and self._seeds_apart:
            self._core.seed(seed)
        elif seed is not None and not self._takes_seed and isinstance(self._core, gym.Env):
            gym.Env.reset(self._core, seed=seed)
        if arguments.get("options") is None:
            arguments.pop("options", None)
        first = self.env.reset(**arguments)
        has_info = isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict | None)
        return first if has_info else (first, {})

    def step(self, action: Any) -> Step:
        result: Any = self.env.step(action)
        if len(result) != 4:
            return result
        observation, reward, done, info = result
        cut = bool(done and (info or {}).get("TimeLimit.truncated"))
        return observation, reward, bool(done) and not cut, cut, info or {}


class _Foreign(gym.Env):
    """An env of Gym itself, or any other object with spaces, a reset and a step."""

    def __init__(self, made: Any) -> None:
        self._made = made
        self.observation_space, self.action_space = map(
            plain_space, (made.observation_space, made.action_space)
        )
        self.metadata, self.render_mode = getattr(made, "metadata", {}), getattr(made, "render_mode", None)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._made, name)

    def inner_layers(self) -> list[Any]:
        return [getattr(self._made, "unwrapped", self._made)]

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        (core,) = self.inner_layers()
        if is_set := force or hasattr(core, name):
            setattr(core, name, value)
        return is_set

    def reset(self, **arguments: Any) -> Any:
        return self._made.reset(**arguments)

    def step(self, action: Any) -> Any:
        return self._made.step(action)

    def render(self) -> Any:
        return self._made.render()

    def close(self) -> None:
        getattr(self._made, "close", lambda: None)()
