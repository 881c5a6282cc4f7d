"""Find where an env offers its action mask, and whether an agent that ignores it could gain by that."""

import contextlib
import copy
import re
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from tune.algorithms.masks import mask_size
from tune.envs.masks import flat_mask
from tune.trainers.sb3.envs.layers import layers_of

_NAME = re.compile(r"(get_)?((valid|legal)_)?actions?_masks?")
STEPS = 1000
FORBIDDEN_SHARE = 0.25  # The other steps are allowed ones, so that episodes get beyond their first state.


def has_masks(env: gym.Env) -> bool:
    return env.has_wrapper_attr("action_masks") and callable(env.get_wrapper_attr("action_masks"))


def other_offer(env: gym.Env, observation: Any, info: dict) -> dict[str, str] | None:
    """The arguments of OfferedMasks, for an env that has just been reset."""
    attributes = {name: None for layer in layers_of(env) for name in dir(layer)}
    places = {"observation": observation, "info": info, "attribute": attributes}
    for place, named in places.items():
        for name in filter(_NAME.fullmatch, map(str, named if isinstance(named, dict) else ())):
            with contextlib.suppress(Exception):  # It is then no mask for these actions.
                mask = flat_mask(env.get_wrapper_attr(name) if named is attributes else named[name])
                if mask.size == mask_size(env.action_space) and mask.any() and np.isin(mask, (0, 1)).all():
                    return {"place": place, "name": name}
    return None


def punishes_forbidden(env: gym.Env) -> bool:
    """It does if each forbidden action pays less than any allowed one, or pays little and leads nowhere."""
    if not isinstance(space := env.action_space, gym.spaces.Discrete):
        return False
    random, allowed, forbidden = np.random.default_rng(0), [], []
    observation = env.reset(seed=0)[0]
    with contextlib.suppress(TimeoutError):
        for _ in range(STEPS):
            mask, before = np.ravel(env.get_wrapper_attr("action_masks")()) != 0, copy.deepcopy(observation)
            breaks = not mask.any() or (not mask.all() and random.random() < FORBIDDEN_SHARE)
            action = space.start + random.choice(np.flatnonzero(mask != breaks))
            observation, reward, terminated, truncated, _ = env.step(action)
            if breaks:
                forbidden.append((float(reward), terminated, data_equivalence(before, observation)))
            else:
                allowed.append(float(reward))
            if terminated or truncated:
                observation = env.reset()[0]
    return bool(allowed and forbidden) and all(
        reward < min(allowed) or (ended and reward <= min(allowed)) or (idle and reward <= np.median(allowed))
        for reward, ended, idle in forbidden
    )
