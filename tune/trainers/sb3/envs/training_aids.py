"""Take out of a test env what only helps training: clipped or normalised rewards, and an episode for each life."""

import contextlib
import sys
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import gymnasium as gym
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorRewardWrapper
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from tune.trainers.sb3.envs.conforming import Step
from tune.trainers.sb3.envs.layers import all_layers, layers_of, name_of, respliced

_REWARD_AIDS = (
    ClipRewardEnv,
    wrappers.ClipReward,
    wrappers.NormalizeReward,
    wrappers.vector.ClipReward,
    wrappers.vector.NormalizeReward,
)
_ALE_AS_A_GAME = {"reward_clipping": False, "episodic_life": False, "life_loss_info": False}
_NOOP, _FIRE, _AFTER_FIRE = 0, 1, 2  # SB3 presses these at the start of each life.


def made_for_tests(make: Callable[[], Any]) -> Any:
    """What a factory makes, without its aids. Those in other processes or in C++ can go only as they are built."""
    with contextlib.ExitStack() as patched:
        for kind in (DummyVecEnv, SubprocVecEnv, SyncVectorEnv, AsyncVectorEnv):
            patched.enter_context(mock.patch.object(kind, "__init__", _with_plain_members(kind.__init__)))
        made = make()
        if any(name_of(layer) == "AtariVectorEnv" for layer in all_layers(made)):
            made.close()
            ale = sys.modules["ale_py.vector_env"].AtariVectorEnv
            patched.enter_context(mock.patch.object(ale, "__init__", _as_a_game(ale.__init__)))
            made = make()
    return _without_aids(made)


def _with_plain_members(init: Callable[..., None]) -> Callable[..., None]:
    def build(self: Any, env_fns: Any, *args: Any, **kwargs: Any) -> None:
        init(self, [partial(_plain_member, make) for make in env_fns], *args, **kwargs)

    return build


def _plain_member(make: Callable[[], gym.Env]) -> gym.Env:
    return _without_aids(make())


def _as_a_game(init: Callable[..., None]) -> Callable[..., None]:
    return lambda *args, **kwargs: init(*args, **kwargs | _ALE_AS_A_GAME)


def _without_aids(made: Any) -> Any:
    """What changes a reward above an aid is an aid too, such as the clipping of a normalised reward."""
    for layer in all_layers(made):
        if isinstance(layer, VecNormalize):
            layer.norm_reward = False
        elif isinstance(layer, (*_REWARD_AIDS, gym.RewardWrapper, VectorRewardWrapper)) and any(
            isinstance(below, _REWARD_AIDS) for below in all_layers(layer)
        ):
            vars(layer)["step"] = partial(_step_below, layer)
    return with_whole_games(made) if isinstance(made, gym.Env) else made


def _step_below(layer: Any, action: Any) -> Any:
    return layer.env.step(action)


def with_whole_games(made: gym.Env) -> gym.Env:
    fires = any(name_of(layer) == "FireResetEnv" for layer in layers_of(made))
    return respliced(
        made, lambda layer: _WholeGame(layer.env, fires) if isinstance(layer, EpisodicLifeEnv) else layer
    )


class _WholeGame(gym.Wrapper):
    """Each life begins as an episode did in training, where the agent never had to serve the ball itself."""

    def __init__(self, env: gym.Env, fires: bool) -> None:
        super().__init__(env)
        self._opening = [_NOOP, _FIRE, _AFTER_FIRE] if fires else [_NOOP]

    def step(self, action: Any) -> Step:
        ale = self.get_wrapper_attr("ale")
        lives = ale.lives()
        observation, reward, terminated, truncated, info = self.env.step(action)
        for press in self._opening if 0 < ale.lives() < lives else ():
            if not (terminated or truncated):
                observation, more, terminated, truncated, info = self.env.step(press)
                reward = float(reward) + float(more)
        return observation, reward, terminated, truncated, info
