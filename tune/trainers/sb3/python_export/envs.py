"""Describe a run's envs to the script's template, or refuse what a plain script cannot do as tune does."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage, unwrap_vec_normalize

from tune.core.errors import TuneError
from tune.core.user_code import load_reference
from tune.trainers.sb3.config import Component, Env, Normalize, SB3Config
from tune.trainers.sb3.env_traits import learning_wrappers
from tune.trainers.sb3.envs.layers import all_layers, layers_of, name_of
from tune.trainers.sb3.envs.old_gym import old_registry
from tune.trainers.sb3.envs.repaired import repair_of
from tune.trainers.sb3.envs.single_env import as_arguments, find_env_maker, is_vector, make_bare_env
from tune.trainers.sb3.envs.vec_envs import frame_stack_of, stacks_before_normalising
from tune.trainers.sb3.python_export.references import References
from tune.trainers.sb3.python_export.repairs import space_code
from tune.trainers.sb3.python_export.source import Call, Code, written

ENV, ENVS = Code("env"), Code("envs")


@dataclass(frozen=True)
class OneEnv:
    module: Code | None  # Importing it registers the env.
    make: Call
    time_limit: int | None  # It is for an env that gym.make does not build.
    wrappers: list[Call]
    is_own: bool  # Then its code may reuse its arrays, or give numbers in any form.
    has_aids: bool  # Its factory clips or normalises rewards, or ends an episode with each life.
    loses_lives: bool
    paying: str | None  # The reward of this wrapper is the score.


def one_env(env: Env, section: str, references: References) -> OneEnv:
    with make_bare_env(env, "test_env") as bare:
        if is_vector(bare):
            raise TuneError("a plain script cannot test a vector env or several agents as tune does")
        has_aids = any("step" in vars(layer) or name_of(layer) == "_WholeGame" for layer in layers_of(bare))
    before = references.own_count
    module, make, time_limit = _maker(env, section, references)
    atari = [Call("AtariWrapper", [ENV])] * (env.preset == "atari")
    wrappers = [*atari, *calls_of(env.wrappers, references, ENV)]
    loses_lives = any(call.function in ("AtariWrapper", EpisodicLifeEnv.__name__) for call in wrappers)
    paying = None if env.reward_from == "env" else env.reward_from
    is_own = references.own_count > before
    return OneEnv(module, make, time_limit, wrappers, is_own, has_aids, loses_lives, paying)


def _maker(env: Env, section: str, references: References) -> tuple[Code | None, Call, int | None]:
    maker, (source, _, name) = find_env_maker(env, section), env.id.rpartition(":")
    kwargs = ({"frameskip": 1} if env.preset == "atari" else {}) | as_arguments(maker, env.kwargs)
    if env.instance_arg:
        lowest = kwargs.get(env.instance_arg)
        kwargs[env.instance_arg] = Code(f"{lowest} + index" if isinstance(lowest, int) else "index")
    if name not in gym.registry and name in old_registry():
        return (
            references.module(source),
            Call('import_module("gym").make', [name], kwargs),
            env.max_episode_steps,
        )
    if getattr(maker, "func", None) is not gym.make:
        return None, Call(references.to(env.id), [], kwargs), env.max_episode_steps
    spec = gym.registry.get(name)
    if spec and str(spec.entry_point).startswith("tune."):
        shipped = references.names.of(load_env_creator(str(spec.entry_point)))
        return None, Call(shipped, [], spec.kwargs | kwargs), env.max_episode_steps or spec.max_episode_steps
    kwargs |= {"max_episode_steps": env.max_episode_steps} if env.max_episode_steps else {}
    if source:
        return (
            references.module(source),
            Call("gym.make", [name], kwargs | {"disable_env_checker": True}),
            None,
        )
    is_atari = spec and str(spec.entry_point).startswith("ale_py")
    return None, Call("gym.make", [f"ale_py:{name}" if is_atari else name], kwargs), None


def calls_of(components: list[Component], references: References, *arguments: Code) -> list[Call]:
    calls = []
    for reference, kwargs in (item for component in components for item in component.items()):
        found = load_reference(reference, ())
        kwargs = as_arguments(found, kwargs)
        if isinstance(found, type) and issubclass(found, ActionMasker):
            kwargs["action_mask_fn"] = _mask_function(kwargs["action_mask_fn"], references)
        calls.append(Call(references.to(reference, found), [*arguments], kwargs))
    return calls


def _mask_function(name: str, references: References) -> Code:
    return Code(f"mask_method(env, {written(name)})") if name.isidentifier() else references.to(name)


def upper_layers(config: SB3Config, env: Env, built: VecEnv) -> list[Call]:
    """What normalises and stacks the observations, from the innermost out."""
    stack = [Call("VecFrameStack", [ENVS, frame_stack_of(env)])] * (frame_stack_of(env) > 1)
    normalizer, normalize = unwrap_vec_normalize(built), config.env.normalize
    if not (normalizer and (normalize.obs or normalize.reward)):
        return stack
    options = {"norm_obs_keys": normalize.obs_keys} if normalize.obs_keys else {}
    options |= normalize.model_dump(include={"clip_obs", "clip_reward", "epsilon"}, exclude_defaults=True)
    switches = {"norm_obs": normalize.obs, "norm_reward": normalize.reward, "gamma": normalizer.gamma}
    layer = Call("VecNormalize", [ENVS, Code("training")], switches | options)
    if not stacks_before_normalising(config):
        return [layer, *stack]
    return [
        *stack,
        *[Call("VecTransposeImage", [ENVS])] * isinstance(normalizer.venv, VecTransposeImage),
        layer,
    ]


def normalizer_changes(config: SB3Config, built: VecEnv) -> dict[str, Any]:
    normalizer = unwrap_vec_normalize(built)
    if not (normalizer and (config.env.normalize.obs or config.env.normalize.reward)):
        return {"first_weight": 1, "floats": None}
    has_floats = str(normalizer.observation_space) != str(normalizer.venv.observation_space)
    return {
        "first_weight": min(config.env.normalize.epsilon / Normalize().epsilon, 1),
        "floats": space_code(normalizer.observation_space) if has_floats else None,
    }


def require_plain(config: SB3Config, built: VecEnv) -> None:
    env = config.env
    if env.one_instance:
        raise TuneError("a plain script cannot let training and tests take turns on one instance of the env")
    if env.vectorize == "subprocess" and learning_wrappers(env):
        raise TuneError(
            f"a plain script cannot read what {learning_wrappers(env)[0]} learns in another process"
        )
    if env.vec_wrappers and any(name_of(layer) == "VecRepaired" for layer in all_layers(built)):
        notes = " and ".join(repair_of(built).notes)
        raise TuneError(f"{notes} above env.vec_wrappers, which a plain script cannot do")
