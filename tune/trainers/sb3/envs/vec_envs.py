"""The parallel train envs and test envs of a run."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize

from tune.algorithms.vec_env import FastVecEnv
from tune.core.errors import SpecError
from tune.core.user_code import describe_error
from tune.study.seeds import evaluation_episodes, holdout_episodes
from tune.trainers.sb3.config import Env, Normalize, SB3Config, evaluation_env_of, holdout_env_of
from tune.trainers.sb3.env_traits import carries_state, learning_wrappers
from tune.trainers.sb3.envs.episodes import (
    ATARI_STEP_CAP,
    EpisodeQueue,
    RawReward,
    VectorForTests,
    step_cap_finder,
)
from tune.trainers.sb3.envs.instances import SecondInstanceFailed
from tune.trainers.sb3.envs.learning_wrappers import Learning, Taught, states_in
from tune.trainers.sb3.envs.normalizing import normalized
from tune.trainers.sb3.envs.own_vector import own_vector
from tune.trainers.sb3.envs.random_play import staggered
from tune.trainers.sb3.envs.repaired import repaired, vectorisable
from tune.trainers.sb3.envs.several_agents import Worlds
from tune.trainers.sb3.envs.single_env import (
    call_maker,
    is_vector,
    load_components,
    make_bare_env,
    with_wrappers,
)
from tune.trainers.sb3.envs.space_repair import Needs
from tune.trainers.sb3.envs.subprocess_env import ForkedVecEnv
from tune.trainers.sb3.envs.vector_views import VectorAsOneEnv, VectorForTraining
from tune.trainers.sb3.model.arguments import algorithm_class
from tune.trainers.sb3.model.families import family_of

ATARI_FRAME_STACK = 4


class _IsVector(SpecError):
    """An env process has found that the factory makes a vector env, which needs no process of ours."""


def frame_stack_of(env: Env) -> int:
    return env.frame_stack or (ATARI_FRAME_STACK if env.preset == "atari" else 1)


def has_own_network(config: SB3Config) -> bool:
    """Then the study's own code decides what an image is."""
    options, policy = config.params.get("policy_kwargs") or {}, str(config.params.get("policy", ""))
    extractor = str(options.get("features_extractor_class") or "")
    named = "." in policy + extractor or ":" in policy + extractor or extractor == "FlattenExtractor"
    return named or options.get("normalize_images") is False


def needs_of(config: SB3Config) -> Needs:
    normalize, own = config.env.normalize, has_own_network(config)
    recurrent = "Lstm" in str(config.params.get("policy")) or issubclass(
        algorithm_class(config), RecurrentPPO
    )
    normalised = normalize.obs and (normalize.obs_keys is None or tuple(normalize.obs_keys))
    return Needs(
        boxes_only=frame_stack_of(config.env) > 1,
        lone_discrete=not stacks_before_normalising(config),  # SB3 would index its last observation as a row
        multi_discrete=own or not recurrent,  # SB3 gives its size as a numpy integer, which nn.LSTM refuses
        small_images=own or normalised,  # a normalised image is no image to SB3, which then flattens it
    )


def raw_train_envs(config: SB3Config, needs: Needs | None, instance: gym.Env | None = None) -> VecEnv:
    """Up to the repair of their spaces. `instance` is a bare env to use in place of a new one."""
    env = config.env

    def wrap(bare: gym.Env, index: int) -> gym.Env:
        made = with_wrappers(bare, env, "env", Monitor)
        if env.stagger not in ("auto", 0):
            made = staggered(made, index, env.n_envs, int(env.stagger), config.budget.timesteps)
        return vectorisable(Learning(made) if learning_wrappers(env) else made, needs)

    def first() -> gym.Env | VecEnv:
        made = instance or call_maker(env, "env", env.n_envs, config.seed)
        if isinstance(made, gym.Env):
            return made
        return VectorForTraining(made, None if isinstance(made, Worlds) else env.max_episode_steps)

    envs = _side_by_side(env, first, lambda: make_bare_env(env, "env"), wrap, config.seed)
    return _with_vec_wrappers(envs, env, "env", needs)


def make_test_envs(
    config: SB3Config,
    needs: Needs | None,
    holdout: bool = False,
    instance: gym.Env | None = None,
    **env_kwargs: Any,
) -> VecEnv:
    """Envs that play queued episodes. Give them the training statistics with `share_statistics`."""
    env, section = (
        (holdout_env_of(config), "holdout_env") if holdout else (evaluation_env_of(config), "test_env")
    )
    evaluation = config.evaluation
    step_cap = evaluation.max_steps or (ATARI_STEP_CAP if env.preset == "atari" else None)

    def make() -> gym.Env:
        return instance or make_bare_env(env, section, **env_kwargs)

    def scored(bare: gym.Env) -> gym.Env:
        made = with_wrappers(bare, env, section, RawReward)
        return made if is_vector(bare) else vectorisable(made, needs)

    def build() -> gym.Env:
        return scored(make())

    def wrap(bare: gym.Env, index: int = 0) -> EpisodeQueue:
        return EpisodeQueue(
            scored(bare), evaluation.metrics, step_cap, find_step_cap, build if rebuilds else None
        )

    def first() -> gym.Env | VecEnv:
        return VectorForTests(wrap(bare)) if is_vector(bare := make()) else bare

    episodes = holdout_episodes(evaluation, config.seed) if holdout else evaluation_episodes(evaluation)
    # A fork must not step the only instance, which may be a simulator at the end of a socket.
    find_step_cap = (lambda: 0) if instance else step_cap_finder(build, episodes[0])
    rebuilds = carries_state(env) and not instance
    # Instances that each walk through the days would all play the first of them.
    alone = config.env.one_instance or carries_state(env)
    n_envs = 1 if alone else min(env.n_envs, len(evaluation_episodes(evaluation)))
    normalize = config.env.normalize.model_copy(update={"reward": False})
    env = env.model_copy(update={"n_envs": n_envs, "normalize": normalize})
    envs = _with_vec_wrappers(_side_by_side(env, first, make, wrap, evaluation.seed), env, section, needs)
    return normalised_and_stacked(envs, env, config, training=False)


def _side_by_side(
    env: Env,
    first: Callable[[], gym.Env | VecEnv],
    further: Callable[[], gym.Env],
    wrap: Callable[[gym.Env, int], gym.Env],
    seed: int,
) -> VecEnv:
    def in_process(index: int) -> gym.Env:
        if is_vector(bare := further()):
            bare.close()
            raise _IsVector((), "")
        return wrap(bare, index)

    if env.vectorize == "subprocess" and not env.one_instance:
        with contextlib.suppress(_IsVector):
            return ForkedVecEnv([partial(in_process, index) for index in range(env.n_envs)], seed)
    made = first()
    if isinstance(made, VecEnv):
        return made
    with contextlib.ExitStack() as on_failure:
        members = [wrap(on_failure.enter_context(made), 0)]
        for index in range(1, env.n_envs):
            try:
                bare = on_failure.enter_context(further())
            except Exception as error:
                raise SecondInstanceFailed(describe_error(error)) from error
            members.append(wrap(bare, index))
        envs = FastVecEnv([lambda member=member: member for member in members])  # type: ignore[misc]
        on_failure.pop_all()
    return envs


def _with_vec_wrappers(envs: VecEnv, env: Env, section: str, needs: Needs | None) -> VecEnv:
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(envs.close)
        for wrap in load_components(env.vec_wrappers, (section, "vec_wrappers")):
            envs = wrap(envs)
        envs = repaired(envs, needs)
        on_failure.pop_all()
    return envs


def make_lone_env(env: Env, section: str, vec_wrappers: bool = False) -> gym.Env:
    """One env with the study's wrappers, and no repair of its spaces. Wrappers that learn stay as they begin."""
    made = with_wrappers(make_bare_env(env, section), env, section, RawReward)
    if vec_wrappers and env.vec_wrappers:
        envs: VecEnv = FastVecEnv([lambda: made])
        for wrap in load_components(env.vec_wrappers, (section, "vec_wrappers")):
            envs = wrap(envs)
        made = VectorAsOneEnv(own_vector(envs))
    return Taught(made, states_in(made, names)) if (names := learning_wrappers(env)) else made


def stacks_before_normalising(config: SB3Config) -> bool:
    normalize = config.env.normalize
    return (normalize.obs or normalize.reward) and family_of(config).stores_raw_observations


def normalised_and_stacked(envs: VecEnv, env: Env, config: SB3Config, **options: Any) -> VecEnv:
    """In RL Zoo's order, which stacks last, unless the algorithm needs normalisation on top."""
    normalize, depth = env.normalize, frame_stack_of(env)
    stacks_first = stacks_before_normalising(config)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(envs.close)
        if depth > 1 and stacks_first:
            envs = VecFrameStack(envs, depth)
        if stacks_first and _has_raw_image(envs.observation_space, normalize):
            envs = BaseAlgorithm._wrap_env(envs)  # which puts the channels of images first
        if normalize.obs or normalize.reward:
            envs = normalized(envs, normalize, **options)
        if depth > 1 and not stacks_first:
            envs = VecFrameStack(envs, depth)
        on_failure.pop_all()
    return envs


def _has_raw_image(space: gym.Space, normalize: Normalize) -> bool:
    parts = space.items() if isinstance(space, gym.spaces.Dict) else [("", space)]
    images = {key for key, part in parts if is_image_space(part)}
    return bool(images.difference(normalize.obs_keys or images) if normalize.obs else images)


def share_statistics(source: VecNormalize | None, target: VecNormalize | None) -> None:
    if source is not None and target is not None and source.norm_obs:
        target.obs_rms = source.obs_rms


def require_same_spaces(train: VecEnv, test: VecEnv, section: str) -> None:
    for kind in ("observation_space", "action_space"):
        in_training, in_test = layout_of(getattr(train, kind)), layout_of(getattr(test, kind))
        if in_training != in_test:
            raise SpecError(
                (section,),
                f"its {kind.replace('_', ' ')} is {in_test}, but the train env's is {in_training}.",
            )


def layout_of(space: gym.Space) -> str:
    """What a network depends on. Bounds may differ, as they do between two splits of a data set."""
    if isinstance(space, gym.spaces.Dict):
        return "Dict(" + ", ".join(f"{key}: {layout_of(part)}" for key, part in space.items()) + ")"
    return f"a Box of shape {space.shape}" if isinstance(space, gym.spaces.Box) else str(space)
