"""Wrappers that apply a space repair, to a whole vector env where they can."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from tune.trainers.sb3.envs.conforming import ARRAY_SPACES, Step
from tune.trainers.sb3.envs.space_repair import Needs, SpaceRepair, children_of, ends_of, plan_repair


def vectorisable(env: gym.Env, needs: Needs | None) -> gym.Env:
    """SB3's vector envs hold only arrays, alone or in one Dict or Tuple. Anything else is repaired first."""
    ends = list(ends_of(env.observation_space, []))
    is_flat = all(len(path) <= 1 and isinstance(space, ARRAY_SPACES) for path, space in ends)
    if is_flat and children_of(env.action_space) is None:
        return env
    return Repaired(env, plan_repair(env.observation_space, env.action_space, needs))


def repaired(envs: VecEnv, needs: Needs | None) -> VecEnv:
    """Afterwards, `repair_of` gives what was done."""
    if envs.has_attr("space_repair"):
        repair = envs.get_attr("space_repair", indices=0)[0]
    else:
        repair = plan_repair(envs.observation_space, envs.action_space, needs)
        if repair.notes:
            envs = VecRepaired(envs, repair)
        else:  # a Dict of its own: VecNormalize changes it, and the env's may belong to its class
            envs.observation_space = repair.observation_space(envs.observation_space)
    vars(envs.unwrapped)["repair"] = repair
    return envs


def repair_of(envs: VecEnv) -> SpaceRepair:
    return vars(envs.unwrapped)["repair"]


class Repaired(gym.Wrapper):
    def __init__(self, env: gym.Env, repair: SpaceRepair) -> None:
        super().__init__(env)
        self.space_repair = repair
        self.observation_space = repair.observation_space(env.observation_space)
        self.action_space = repair.action_space(env.action_space)

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        observation, info = self.env.reset(**arguments)
        return self.space_repair.observation(observation), info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(self.space_repair.action(action))
        return self.space_repair.observation(observation), reward, terminated, truncated, info


class VecRepaired(VecEnvWrapper):
    def __init__(self, envs: VecEnv, repair: SpaceRepair) -> None:
        super().__init__(
            envs, repair.observation_space(envs.observation_space), repair.action_space(envs.action_space)
        )
        self._repair = repair

    def reset(self) -> VecEnvObs:
        return self._seen(self.venv.reset())

    def step_async(self, actions: np.ndarray) -> None:
        repair = self._repair
        self.venv.step_async(repair.laid_out(repair.actions(actions)) if repair.action_leaves else actions)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        for index in dones.nonzero()[0].tolist():
            if self._repair.changes_observations and "terminal_observation" in (info := infos[index]):
                info["terminal_observation"] = self._repair.observation(info["terminal_observation"])
        return self._seen(observations), rewards, dones, infos

    def _seen(self, observations: Any) -> Any:
        if not self._repair.changes_observations:
            return observations
        return self._repair.observations([leaf.taken_from(observations) for leaf in self._repair.leaves])
