"""Build one Gymnasium env from a study's env section."""

import copy
import importlib
import importlib.util
import re
import sys
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.vec_env import VecEnv

import tune.envs  # noqa: F401 (registers the shipped envs)
from tune.core.errors import KeyPath, SpecError, missing_extra, nearest
from tune.core.user_code import load_reference, parameters_of
from tune.trainers.sb3.config import Component, Env
from tune.trainers.sb3.envs.conforming import Conformed, SeeThrough, Step
from tune.trainers.sb3.envs.instances import claim_numbers
from tune.trainers.sb3.envs.layers import layers_of, name_of, public_names, with_layer_above
from tune.trainers.sb3.envs.learning_wrappers import States, Taught
from tune.trainers.sb3.envs.old_gym import load_env_module, old_registry, with_gymnasium_api
from tune.trainers.sb3.envs.own_vector import OwnVector, own_vector
from tune.trainers.sb3.envs.rendering import choose_mujoco_backend
from tune.trainers.sb3.envs.several_agents import (
    WorldAsOneEnv,
    Worlds,
    as_parallel,
    has_several_agents,
    without_supersuit,
)
from tune.trainers.sb3.envs.training_aids import made_for_tests, with_whole_games
from tune.trainers.sb3.envs.vector_views import VectorAsOneEnv
from tune.trainers.sb3.whole_numbers import with_whole_numbers

_ATARI_ID = re.compile(r"ALE/.*|.*NoFrameskip-v\d")
_EXTRA_BY_FAMILY = {"gymnasium.envs.box2d": ("Box2D", "box2d"), "gymnasium.envs.mujoco": ("mujoco", "mujoco")}


def find_env_maker(env: Env, section: str) -> Callable[..., Any]:
    path = (section, "id")
    source, _, name = env.id.rpartition(":")
    if source:
        module = load_env_module(source, path)
        if name not in gym.registry and name in old_registry():
            return partial(sys.modules["gym"].make, name)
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
        loaded.append(partial(factory, **as_arguments(factory, kwargs)))
    return loaded


def as_arguments(function: Callable[..., Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """They are a copy, since an env or a wrapper may change what it is given."""
    return with_whole_numbers(copy.deepcopy(kwargs), parameters_of(function).values())


def check_argument_names(function: Callable[..., Any], kwargs: dict[str, Any], path: KeyPath) -> None:
    parameters = parameters_of(function)
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in kwargs:
            if name not in parameters:
                owner = getattr(function, "__name__", "it")
                raise SpecError((*path, name), f"{owner} takes no such argument. {nearest(name, parameters)}")


def call_maker(env: Env, section: str, num_envs: int, seed: int, **extra_kwargs: Any) -> gym.Env | OwnVector:
    """What the study's id gives: one env with its time limit, or a vector env."""
    maker = find_env_maker(env, section)
    registered = getattr(maker, "func", None) is gym.make
    if not registered:
        check_argument_names(maker, env.kwargs, (section, "kwargs"))
        if env.instance_arg:
            check_argument_names(maker, {env.instance_arg: 0}, (section, "instance_arg"))
    # The preset skips frames itself, and the v5 games would skip them a second time.
    kwargs = ({"frameskip": 1} if env.preset == "atari" else {}) | env.kwargs
    if str((kwargs | extra_kwargs).get("render_mode")).endswith("_array"):
        choose_mujoco_backend()
    offered = {"num_envs": num_envs, "seed": seed}
    for_vector = {name: offered[name] for name in vector_arguments(env, section)}

    def make(extra: dict[str, Any]) -> Any:
        build = partial(_numbered, maker, env, kwargs, extra_kwargs | extra)
        return build() if section == "env" else made_for_tests(build)

    made = make(for_vector)
    if isinstance(made, VecEnv | VectorEnv):
        _require_no_wrappers(env, section)
        made = without_supersuit(made, for_tests=section != "env")
        return own_vector(made) if isinstance(made, VecEnv | VectorEnv) else made
    if has_several_agents(made):
        further = (make({}) for _ in range((num_envs - 1) // len(made.possible_agents)))
        worlds = [_wrapped_world(each, env, section) for each in (made, *further)]
        return Worlds(worlds, env.max_episode_steps, resets_at_once=True)
    if not all(hasattr(made, name) for name in ("observation_space", "action_space", "reset", "step")):
        problem = f"gave a {type(made).__name__}, not a Gymnasium, Gym or PettingZoo env or a vector env."
        raise SpecError(
            (section, "id"), f"{problem} An env has observation_space, action_space, reset and step."
        )
    if for_vector:  # Those names mean something else to it.
        made.close()
        made = make({})
    made = with_gymnasium_api(made)
    return TimeLimit(made, env.max_episode_steps) if env.max_episode_steps and not registered else made


def _wrapped_world(made: Any, env: Env, section: str) -> Any:
    made = as_parallel(made, section)
    for wrap in load_components(_studys_own(env.wrappers), (section, "wrappers")):
        made = wrap(made)
    return made


def _studys_own(wrappers: list[Component]) -> list[Component]:
    """They leave out ours, which watch a test episode from outside a vector env."""
    return [wrapper for wrapper in wrappers if not next(iter(wrapper)).startswith("tune.trainers.")]


def vector_arguments(env: Env, section: str) -> list[str]:
    """Those that tune gives to a factory that takes `num_envs`, unless the study does."""
    parameters = parameters_of(find_env_maker(env, section))
    names = ("num_envs", "seed") if "num_envs" in parameters else ()
    return [name for name in names if name in parameters and name not in env.kwargs]


def _numbered(maker: Callable[..., Any], env: Env, kwargs: dict[str, Any], extra: dict[str, Any]) -> Any:
    kwargs = as_arguments(maker, kwargs)
    if not env.instance_arg or env.instance_arg in extra:
        return maker(**kwargs | extra)
    lowest = kwargs.get(env.instance_arg)
    number, claim = claim_numbers(extra.get("num_envs", 1), lowest if isinstance(lowest, int) else 0)
    with claim:
        made = maker(**kwargs | extra | {env.instance_arg: number})
        # Not at `close`, after which many envs still hold their port.
        weakref.finalize(getattr(made, "unwrapped", made), claim.pop_all().close)
    return made


def _require_no_wrappers(env: Env, section: str) -> None:
    if env.preset or _studys_own(env.wrappers):
        problem = "the factory gives a vector env, whose envs cannot be wrapped from outside."
        key = "preset" if env.preset else "wrappers"
        raise SpecError((section, key), f"{problem} Wrap them in the factory, or use vec_wrappers.")


def make_bare_env(env: Env, section: str, **extra_kwargs: Any) -> gym.Env:
    """One env with its time limit, before the study's wrappers."""

    def make(seed: int) -> Any:
        return call_maker(env, section, 1, seed, **extra_kwargs)

    made = make(0)
    if isinstance(made, gym.Env):
        return made
    remakes = "seed" in vector_arguments(env, section) and not made.follows_reset_seed
    single = (
        WorldAsOneEnv(made) if isinstance(made, Worlds) else VectorAsOneEnv(made, make if remakes else None)
    )
    return TimeLimit(single, env.max_episode_steps) if env.max_episode_steps else single


def is_vector(made: gym.Env) -> bool:
    return isinstance(made.unwrapped, VectorAsOneEnv)


def with_wrappers(bare: gym.Env, env: Env, section: str, scorer: Callable[[gym.Env], gym.Env]) -> gym.Env:
    """`scorer` goes just above what pays, so that clipping or shaping cannot change what it adds up."""
    if not (env.wrappers or env.preset):
        return scorer(Conformed(_recording_afresh(bare)))
    return Conformed(apply_wrappers(bare, env, section, scorer))


def apply_wrappers(
    bare: gym.Env, env: Env, section: str, scorer: Callable[[gym.Env], gym.Env] = lambda made: made
) -> gym.Env:
    if not (env.wrappers or env.preset):
        return bare
    base = Conformed(bare, below_wrappers=True)
    made: gym.Env = SeeThrough(base)
    if env.preset == "atari":
        made = AtariWrapper(made)
    wrappers = env.wrappers[len(_studys_own(env.wrappers)) :] if is_vector(bare) else env.wrappers
    for index, wrap in enumerate(load_components(wrappers, (section, "wrappers"))):
        made = wrap(made, **_mask_function(wrap, made, (section, "wrappers", index)))
    paying = base if env.reward_from in ("auto", "env") else _paying_layer(made, env, section)
    made = with_layer_above(
        made, paying, scorer if paying is base else lambda layer: SeeThrough(scorer(layer))
    )
    return _recording_afresh(made if section == "env" else with_whole_games(made))


def _paying_layer(made: gym.Env, env: Env, section: str) -> gym.Env:
    by_name = {name_of(layer): layer for layer in study_layers(made)}
    if env.reward_from not in by_name:
        problem = f"no wrapper is named {env.reward_from!r}. {nearest(env.reward_from, ['env', *by_name])}"
        raise SpecError((section, "reward_from"), problem)
    return by_name[env.reward_from]


def study_layers(made: gym.Env) -> list[gym.Env]:
    """The layers that the study's wrappers have added, from the innermost out."""
    layers = layers_of(made)[::-1]
    first = next((index for index, layer in enumerate(layers) if type(layer) is SeeThrough), len(layers))
    return [layer for layer in layers[first:] if not isinstance(layer, SeeThrough)]


def make_users_env(env: Env, states: States, **extra_kwargs: Any) -> Any:
    """One test env for a user's own loop. With several agents, it has PettingZoo's parallel API."""
    bare = make_bare_env(env, "test_env", **extra_kwargs)
    if isinstance(bare.unwrapped, WorldAsOneEnv):
        return bare.unwrapped.world.env
    made = apply_wrappers(bare, env, "test_env")
    return Taught(made, states) if states else made


def _mask_function(wrap: Any, made: gym.Env, path: KeyPath) -> dict[str, Any]:
    """ActionMasker takes a method's name, but looks no further than the next wrapper and passes it the env."""
    name = wrap.keywords.get("action_mask_fn")
    if not (isinstance(wrap.func, type) and issubclass(wrap.func, ActionMasker) and isinstance(name, str)):
        return {}
    if not name.isidentifier():
        return {"action_mask_fn": load_reference(name, path)}
    if not made.has_wrapper_attr(name):
        raise SpecError(path, f"the env has no method {name!r}. {nearest(name, public_names(made))}")
    method = made.get_wrapper_attr(name)
    takes_env = any(p.default is p.empty for p in parameters_of(method).values())
    return {"action_mask_fn": method if takes_env else lambda _: method()}


def _recording_afresh(made: gym.Env) -> gym.Env:
    """RecordEpisodeStatistics refuses an info that already has its key, as SB3's Monitor below it gives."""
    for layer in layers_of(made):
        if isinstance(layer, RecordEpisodeStatistics):
            layer.env = _WithoutInfo(layer.env, layer._stats_key)
    return made


class _WithoutInfo(gym.Wrapper):
    def __init__(self, env: gym.Env, key: str) -> None:
        super().__init__(env)
        self._key = key

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            info = {key: value for key, value in info.items() if key != self._key}
        return observation, reward, terminated, truncated, info
