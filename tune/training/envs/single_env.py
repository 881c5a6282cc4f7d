"""Build one Gymnasium env from a study's env section."""

import copy
import importlib
import importlib.util
import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.atari_wrappers import AtariWrapper

import tune.envs  # noqa: F401 (registers the shipped envs)
from tune.config.schema import Component, Env
from tune.errors import KeyPath, SpecError, missing_extra, nearest
from tune.training.user_code import OLD_GYM_ADVICE, load_module, load_reference

_ATARI_ID = re.compile(r"ALE/.*|.*NoFrameskip-v\d")
_EXTRA_BY_FAMILY = {"gymnasium.envs.box2d": ("Box2D", "box2d"), "gymnasium.envs.mujoco": ("mujoco", "mujoco")}


def find_env_maker(env: Env, section: str) -> Callable[..., Any]:
    path = (section, "id")
    source, _, name = env.id.rpartition(":")
    if source:
        module = load_module(source, path)
        if name not in gym.registry and (hasattr(module, name.split(".")[0]) or name.isidentifier()):
            maker: Callable[..., Any] = load_reference(env.id, path)
            return maker
    if env.preset == "atari" or _ATARI_ID.fullmatch(name):
        _require("ale_py", "atari", env.id, path)
        _require("cv2", "atari", env.id, path)
        importlib.import_module("ale_py")  # registers the games
    versions = [known for known in gym.registry if re.fullmatch(rf"{re.escape(name)}(-v\d+)?", known)]
    if not versions:
        raise SpecError(path, f"no env is registered as {name!r}. {_advice_on_id(name)}")
    for family, (package, extra) in _EXTRA_BY_FAMILY.items():
        spec = gym.spec(gym.spec(versions[-1]).kwargs.get("base_id", versions[-1]))
        if str(spec.entry_point).startswith(family):
            _require(package, extra, env.id, path)
    return partial(gym.make, name, max_episode_steps=env.max_episode_steps, disable_env_checker=True)


def _advice_on_id(name: str) -> str:
    suggestion = nearest(name, gym.registry)
    return (
        suggestion if suggestion.endswith("?") else "For your own env, write module:Id or file.py:callable."
    )


def _require(package: str, extra: str, env_id: str, path: KeyPath) -> None:
    if importlib.util.find_spec(package) is None:
        raise SpecError(path, str(missing_extra(env_id, extra)))


def load_components(components: list[Component], path: KeyPath) -> list[Callable[..., Any]]:
    """Wrappers or callbacks, each with its arguments bound."""
    loaded: list[Callable[..., Any]] = []
    for index, component in enumerate(components):
        ((reference, kwargs),) = component.items()
        factory = load_reference(reference, (*path, index))
        check_argument_names(factory, kwargs, (*path, index, reference))
        loaded.append(partial(factory, **copy.deepcopy(kwargs)))
    return loaded


def check_argument_names(function: Callable[..., Any], kwargs: dict[str, Any], path: KeyPath) -> None:
    parameters = inspect.signature(function).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in kwargs:
            if name not in parameters:
                owner = getattr(function, "__name__", "it")
                raise SpecError((*path, name), f"{owner} takes no such argument. {nearest(name, parameters)}")


def make_bare_env(env: Env, section: str, **extra_kwargs: Any) -> gym.Env:
    """The env with its time limit, before the study's wrappers."""
    maker = find_env_maker(env, section)
    registered = getattr(maker, "func", None) is gym.make
    if not registered:
        check_argument_names(maker, env.kwargs, (section, "kwargs"))
    # The preset skips frames itself, and the v5 games would skip them a second time.
    defaults = {"frameskip": 1} if env.preset == "atari" else {}
    made = maker(**defaults | copy.deepcopy(env.kwargs) | extra_kwargs)  # an env may change what it is given
    if not isinstance(made, gym.Env):
        advice = OLD_GYM_ADVICE if hasattr(made, "step") else ""
        raise SpecError(
            (section, "id"), f"gave a {type(made).__name__}, not a gymnasium.Env. {advice}".strip()
        )
    reset_arguments = inspect.signature(made.unwrapped.reset).parameters
    if "seed" not in reset_arguments and all(p.kind != p.VAR_KEYWORD for p in reset_arguments.values()):
        raise SpecError((section, "id"), f"its reset takes no seed. {OLD_GYM_ADVICE}")
    return TimeLimit(made, env.max_episode_steps) if env.max_episode_steps and not registered else made


def apply_wrappers(made: gym.Env, env: Env, section: str) -> gym.Env:
    if env.preset == "atari":
        # Ending episodes at each lost life helps learning, but the score is that of whole games.
        made = AtariWrapper(made, terminal_on_life_loss=section == "env")
    for wrap in load_components(env.wrappers, (section, "wrappers")):
        made = wrap(made)
    return made


def time_limit_of(made: gym.Env) -> int | None:
    while isinstance(made, gym.Wrapper):
        if isinstance(made, TimeLimit):
            return made._max_episode_steps
        made = made.env
    return None
