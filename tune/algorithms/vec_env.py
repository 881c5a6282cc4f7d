"""Drop-in replacements for SB3's DummyVecEnv and VecNormalize, with less overhead per step."""

import math
import pickle
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn
from stable_baselines3.common.vec_env.util import dict_to_obs

from tune.algorithms.compiled.kernels import running_moments
from tune.algorithms.compiled.kernels.jit import load_kernels

_IMMUTABLE = (bool, int, float, str, type(None), np.number, np.bool_)
_PYTHON_SUM_LIMIT = 64


class NonFiniteObservation(Exception):
    """An env returned NaN or infinity in an observation, and the agent's action was not the cause."""


def _is_finite(values: Any) -> bool:
    if type(values) is not np.ndarray:
        if isinstance(values, dict):
            return all(map(_is_finite, values.values()))
        if isinstance(values, tuple):
            return all(map(_is_finite, values))
        values = np.asarray(values)
    if values.dtype.kind != "f":
        return True
    # On a few numbers Python's sum is quicker than two numpy calls. It can overflow, so it only acquits.
    if values.size <= _PYTHON_SUM_LIMIT and math.isfinite(sum(values.ravel().tolist())):
        return True
    return bool(np.isfinite(values).all())


def _check_actions(actions: Any) -> None:
    if not _is_finite(actions):
        raise FloatingPointError("the agent chose an action that holds NaN or infinity")


def check_finite(observations: Any, rewards: Any = None, actions: Any = None) -> None:
    """Raise if a step holds NaN or infinity. Each argument is an array or a dict of arrays.

    The blame follows the order of events: FloatingPointError for an action, then
    NonFiniteObservation for an observation, then FloatingPointError for a reward.
    """
    if actions is not None:
        _check_actions(actions)
    if not _is_finite(observations):
        raise NonFiniteObservation("the env returned an observation that holds NaN or infinity")
    if rewards is not None and not _is_finite(rewards):
        raise FloatingPointError("the env returned a reward that is NaN or infinite")


def snapshot(value: Any) -> Any:
    """A deep copy that is quick for what infos usually hold. Envs may reuse their dicts and arrays."""
    if isinstance(value, _IMMUTABLE):
        return value
    if type(value) is dict:
        return {key: snapshot(item) for key, item in value.items()}
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    return deepcopy(value)


class FastVecEnv(DummyVecEnv):
    """DummyVecEnv without its calls to `deepcopy`, and with `check_finite` on every step and reset."""

    def reset(self) -> VecEnvObs:
        observations = super().reset()
        check_finite(observations)
        return observations

    def step_wait(self) -> VecEnvStepReturn:
        actions, rewards = self.actions, self.buf_rews
        _check_actions(actions)
        plain_observations = self.buf_obs.get(None)  # type: ignore[call-overload]
        dones = np.zeros(self.num_envs, dtype=bool)
        infos = []
        for index, env in enumerate(self.envs):
            observation, rewards[index], terminated, truncated, info = env.step(actions[index])
            info = snapshot(info) if info else {}
            info["TimeLimit.truncated"] = truncated and not terminated
            if terminated or truncated:
                check_finite(observation)
                dones[index] = True
                info["terminal_observation"] = snapshot(observation)
                observation, self.reset_infos[index] = env.reset()
            if plain_observations is None:
                self._save_obs(index, observation)
            else:
                plain_observations[index] = observation
            infos.append(info)
        self.buf_dones, self.buf_infos = dones, infos
        observations = self._obs_from_buf() if plain_observations is None else plain_observations.copy()
        if not (_is_finite(observations) and math.isfinite(sum(rewards.tolist()))):
            check_finite(observations, rewards)
        return observations, rewards.copy(), dones, infos

    def _obs_from_buf(self) -> VecEnvObs:
        copies = self.buf_obs.copy()
        for key, values in copies.items():
            copies[key] = values.copy()
        return dict_to_obs(self.observation_space, copies)


def _normalized(
    values: Any, moments: RunningMeanStd, epsilon: float, limit: float, update: bool
) -> np.ndarray:
    mean, var, rows = moments.mean, moments.var, np.array(values, np.float64, order="C")
    shape, rows = rows.shape, rows.reshape(-1, mean.size)
    if update:
        # New arrays, as in SB3: someone may hold the old ones.
        moments.mean, moments.var = mean, var = (
            np.array(mean, np.float64, order="C"),
            np.array(var, np.float64, order="C"),
        )
    mean, var, result = mean.ravel(), var.ravel(), np.empty(rows.shape, np.float32)
    if update:
        running_moments.merge_batch(rows, mean, var, moments.count)
        moments.count += len(rows)
    running_moments.standardize(rows, mean, var, epsilon, limit, result)
    return result.reshape(shape)


class FastVecNormalize(VecNormalize):
    """VecNormalize with its arithmetic compiled. Batch moments are float64, so last digits can differ."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        load_kernels(running_moments)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        load_kernels(running_moments)

    def step_wait(self) -> VecEnvStepReturn:
        observations: Any
        observations, rewards, dones, infos = self.venv.step_wait()
        self.old_obs, self.old_reward = observations, rewards
        observations = self._normalize(observations, update=self.training)
        if self.training:
            moments, wide = self.ret_rms, rewards.astype(np.float64).reshape(len(self.returns))
            merged = running_moments.merge_returns(
                self.returns, wide, self.gamma, float(moments.mean), float(moments.var), moments.count
            )
            moments.mean, moments.var = map(np.float64, merged)  # type: ignore[assignment]
            moments.count += len(wide)
        for index in dones.nonzero()[0].tolist():
            self.returns[index] = 0
            info = infos[index]
            if "terminal_observation" in info:
                info["terminal_observation"] = self.normalize_obs(info["terminal_observation"])
        return observations, self.normalize_reward(rewards), dones, infos

    def normalize_obs(self, obs: Any) -> Any:
        return self._normalize(obs, update=False)

    def _normalize(self, obs: Any, update: bool) -> Any:
        if not self.norm_obs:
            return snapshot(obs)
        if not isinstance(self.obs_rms, dict):
            return _normalized(obs, self.obs_rms, self.epsilon, self.clip_obs, update)
        normalized = obs.copy()
        for key, values in obs.items():
            if key in self.obs_rms:
                normalized[key] = _normalized(values, self.obs_rms[key], self.epsilon, self.clip_obs, update)
            else:
                normalized[key] = snapshot(values)
        return normalized

    def normalize_reward(self, reward: np.ndarray) -> np.ndarray:
        result = reward.astype(np.float32, order="C")
        if self.norm_reward:
            scale = math.sqrt(self.ret_rms.var + self.epsilon)
            running_moments.scale_rewards(
                reward.astype(np.float64).ravel(), scale, self.clip_reward, result.ravel()
            )
        return result

    def save(self, save_path: str | Path) -> None:
        Path(save_path).write_bytes(stock_pickle(self))

    @staticmethod
    def load(load_path: str | Path, venv: VecEnv) -> "FastVecNormalize":
        """Wrap `venv` with the statistics and settings that either class saved."""
        fast = FastVecNormalize.__new__(FastVecNormalize)
        fast.__setstate__(VecNormalize.load(str(load_path), venv).__getstate__())
        fast.set_venv(venv)
        return fast


def stock_pickle(normalizer: VecNormalize) -> bytes:
    """Pickle it as SB3's own class, which loads without this package."""
    stock = VecNormalize.__new__(VecNormalize)
    stock.__dict__.update(normalizer.__dict__)
    return pickle.dumps(stock)
