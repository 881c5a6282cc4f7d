"""The parallel train envs and test envs of a run."""

import contextlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize

from tune.algorithms.vec_env import FastVecEnv, FastVecNormalize
from tune.config.resolved import evaluation_env_of, holdout_env_of
from tune.config.schema import Config, Env
from tune.config.seeds import evaluation_episodes
from tune.errors import SpecError
from tune.training.envs.episodes import ATARI_STEP_CAP, EpisodeQueue, RawReward
from tune.training.envs.single_env import apply_wrappers, load_components, make_bare_env
from tune.training.envs.subprocess_env import ForkedVecEnv

ATARI_FRAME_STACK = 4


def frame_stack_of(env: Env) -> int:
    return env.frame_stack or (ATARI_FRAME_STACK if env.preset == "atari" else 1)


def make_train_envs(config: Config, gamma: float) -> VecEnv:
    def make() -> gym.Env:
        return apply_wrappers(Monitor(make_bare_env(config.env, "env")), config.env, "env")

    return _stack([make] * config.env.n_envs, config.env, "env", config.seed, gamma=gamma)


def make_test_envs(config: Config, holdout: bool = False, **env_kwargs: Any) -> VecEnv:
    """Envs that play queued episodes. Give them the training statistics with `share_statistics`."""
    env, section = (
        (holdout_env_of(config), "holdout_env") if holdout else (evaluation_env_of(config), "test_env")
    )
    evaluation = config.evaluation
    step_cap = evaluation.max_steps or (ATARI_STEP_CAP if env.preset == "atari" else None)

    def make() -> gym.Env:
        raw = RawReward(make_bare_env(env, section, **env_kwargs))
        return EpisodeQueue(apply_wrappers(raw, env, section), raw, evaluation.metrics, step_cap)

    n_envs = min(env.n_envs, len(evaluation_episodes(evaluation)))
    normalize = config.env.normalize.model_copy(update={"reward": False})
    env = env.model_copy(update={"normalize": normalize})
    return _stack([make] * n_envs, env, section, evaluation.seed, training=False)


def _stack(makers: list[Callable[[], gym.Env]], env: Env, section: str, seed: int, **options: Any) -> VecEnv:
    """The order is RL Zoo's: vector wrappers, normalisation, then frame stacking."""
    with contextlib.ExitStack() as on_failure:
        envs: VecEnv
        if env.vectorize == "subprocess":
            envs = ForkedVecEnv(makers, seed)
            on_failure.callback(envs.close)
        else:
            envs = FastVecEnv([lambda make=make: on_failure.enter_context(make()) for make in makers])  # type: ignore[misc]
        for wrap in load_components(env.vec_wrappers, (section, "vec_wrappers")):
            envs = wrap(envs)
        normalize = env.normalize
        if normalize.obs or normalize.reward:
            try:
                envs = FastVecNormalize(
                    envs,
                    norm_obs=normalize.obs,
                    norm_reward=normalize.reward,
                    clip_obs=normalize.clip_obs,
                    clip_reward=normalize.clip_reward,
                    norm_obs_keys=normalize.obs_keys,
                    **options,
                )
            except (ValueError, KeyError) as error:
                raise SpecError(
                    ("env", "normalize"),
                    f"only Box observations can be normalised, and the env gives {envs.observation_space}. "
                    "Write {obs: false}, or name a Dict's Box keys under obs_keys.",
                ) from error
        if frame_stack_of(env) > 1:
            envs = VecFrameStack(envs, frame_stack_of(env))
        on_failure.pop_all()
    return envs


def share_statistics(source: VecNormalize | None, target: VecNormalize | None) -> None:
    if source is not None and target is not None and source.norm_obs:
        target.obs_rms = source.obs_rms


def require_same_spaces(train: VecEnv, test: VecEnv, section: str) -> None:
    for kind in ("observation_space", "action_space"):
        in_training, in_test = _layout(getattr(train, kind)), _layout(getattr(test, kind))
        if in_training != in_test:
            raise SpecError(
                (section,),
                f"its {kind.replace('_', ' ')} is {in_test}, but the train env's is {in_training}.",
            )


def _layout(space: gym.Space) -> str:
    """What a network depends on. Bounds may differ, as they do between two splits of a data set."""
    if isinstance(space, gym.spaces.Dict):
        return "Dict(" + ", ".join(f"{key}: {_layout(part)}" for key, part in space.items()) + ")"
    return f"a Box of shape {space.shape}" if isinstance(space, gym.spaces.Box) else str(space)
