"""Apply `env.normalize` to the values that Stable-Baselines3 can normalise."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from tune.algorithms.vec_env import FastVecNormalize
from tune.core.errors import SpecError
from tune.trainers.sb3.config import Normalize
from tune.trainers.sb3.envs.space_repair import is_large_image


def usable_normalize(normalize: Normalize, space: gym.Space, has_cnn: bool) -> Normalize:
    """SB3 normalises only Boxes, and would no longer know a normalised image for one."""
    if not normalize.obs or normalize.obs_keys is not None:
        return normalize
    parts = dict(space.items()) if isinstance(space, spaces.Dict) else {"": space}
    keys = [
        key
        for key, part in parts.items()
        if isinstance(part, spaces.Box) and (normalize.images or not (has_cnn and is_large_image(part)))
    ]
    if len(keys) == len(parts):
        return normalize
    return normalize.model_copy(update={"obs_keys": keys} if keys else {"obs": False})


def normalized(envs: VecEnv, normalize: Normalize, **options: Any) -> VecNormalize:
    try:
        made = FastVecNormalize(
            envs,
            norm_obs=normalize.obs,
            norm_reward=normalize.reward,
            clip_obs=normalize.clip_obs,
            clip_reward=normalize.clip_reward,
            norm_obs_keys=normalize.obs_keys,
            epsilon=normalize.epsilon,
            **options,
        )
    except (ValueError, KeyError) as error:
        raise SpecError(
            ("env", "normalize"),
            f"obs_keys must name Box keys of a Dict, and the observations are {envs.observation_space}.",
        ) from error
    moments: Any = made.obs_rms if normalize.obs else {}
    for each in (made.ret_rms, *(moments.values() if isinstance(moments, dict) else [moments])):
        # The statistics start from a mean of 0 and a variance of 1, which must not outweigh tiny values.
        each.count *= min(normalize.epsilon / Normalize().epsilon, 1)
    space = made.observation_space
    if isinstance(space, spaces.Dict):
        parts = {key: _for_floats(part) if key in moments else part for key, part in space.items()}
        made.observation_space = spaces.Dict(parts, sort_keys=False)
    elif normalize.obs:
        made.observation_space = _for_floats(space)
    return made


def use_stock_arithmetic(envs: VecEnv) -> None:
    """Ours differs in the last digits, and `engine: sb3` must give the rewards of a plain SB3 script."""
    if isinstance(normalizer := unwrap_vec_normalize(envs), FastVecNormalize):
        normalizer.__class__ = VecNormalize  # type: ignore[assignment]


def _for_floats(space: Any) -> gym.Space:
    """SB3's buffers have the space's type, so one for integers would cut the normalised values short."""
    return space if space.dtype.kind == "f" else spaces.Box(-np.inf, np.inf, space.shape, np.float32)
