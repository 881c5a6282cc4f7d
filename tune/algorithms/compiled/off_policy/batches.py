"""Minibatches from SB3's replay buffers, which stay as SB3 saves and loads them."""

import copy
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape
from stable_baselines3.common.vec_env import VecNormalize

from tune.algorithms import vec_env  # as a module, since it imports this package
from tune.algorithms.compiled.arrays import zeros
from tune.algorithms.compiled.kernels import replay
from tune.algorithms.compiled.kernels.running_moments import standardize
from tune.algorithms.compiled.observations import Features, parts_of
from tune.algorithms.compiled.program import Program, Slot

_BUFFERS = (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer, HerReplayBuffer)
Parts = dict[str | None, np.ndarray]


def source_of(model: Any) -> Hashable:
    """What a batch's program was written for. The program keeps these alive, so no id comes round again."""
    buffer, normalizer = model.replay_buffer, model._vec_normalize_env
    arrays = buffer.observations, buffer.actions, buffer.rewards, buffer.dones, buffer.timeouts
    return (
        buffer,
        *map(id, arrays),
        getattr(buffer, "n_steps", 1),
        normalizer,
        normalizer and normalizer.norm_obs,
    )


def make_batch(model: Any, network: Any, rows: int) -> "Batch":
    buffer, normalizers = model.replay_buffer, (type(None), VecNormalize, vec_env.FastVecNormalize)
    compiled = type(buffer) in _BUFFERS and type(model._vec_normalize_env) in normalizers
    if not compiled or buffer.optimize_memory_usage:
        return Batch(model, network, rows)
    return (_HindsightBatch if type(buffer) is HerReplayBuffer else _UniformBatch)(model, network, rows)


class Batch:
    """`rows` transitions for `network`. A target is `returns` + `discounts` times the next value.

    This one asks the buffer itself, so it serves any.
    """

    def __init__(self, model: Any, network: Any, rows: int) -> None:
        self.features, self.next_features = Features(network, rows), Features(network, rows)
        self.actions = zeros(rows, get_action_dim(network.action_space))
        self.returns, self.discounts = zeros(rows), zeros(rows)
        self._model, self._buffer, self._normalizer = model, model.replay_buffer, model._vec_normalize_env

    def settings(self) -> dict[str, float]:
        """Call it before each run, and pass the result on to that."""
        return {}

    def draw(self, program: Program, stream: Slot) -> None:
        program.call_python(self._sample)
        self.features.encode(program)
        self.next_features.encode(program)

    def _sample(self) -> None:
        with self._model.generators.as_global_numpy():
            sample = self._buffer.sample(len(self.returns), env=self._normalizer)
        self.features.write_rows(sample.observations)
        self.next_features.write_rows(sample.next_observations)
        self.actions[:] = sample.actions.numpy()
        self.returns[:] = sample.rewards.numpy().ravel()
        discounts = self._model.gamma if sample.discounts is None else sample.discounts
        self.discounts[:] = ((1 - sample.dones) * discounts).numpy().ravel()


def _transitions(stored: np.ndarray) -> np.ndarray:
    """A view of (steps, envs, ...) with a row for each transition."""
    return stored.reshape(stored.shape[0] * stored.shape[1], -1, copy=False)


class _UniformBatch(Batch):
    """From the plain, the Dict and the n-step buffer."""

    def __init__(self, model: Any, network: Any, rows: int) -> None:
        super().__init__(model, network, rows)
        buffer, normalizer, shape = self._buffer, self._normalizer, get_obs_shape(network.observation_space)
        if buffer.obs_shape != shape:
            raise ValueError(f"the replay buffer holds observations of {buffer.obs_shape}, not {shape}")
        self._firsts, self._lasts = np.zeros((2, rows), np.int64)
        self._rewards = zeros(rows, getattr(buffer, "n_steps", 1))
        normalized = parts_of(normalizer.obs_rms) if normalizer and normalizer.norm_obs else {}
        self._moments = {key: np.zeros((2, *moments.mean.shape)) for key, moments in normalized.items()}

    def settings(self) -> dict[str, float]:
        buffer, normalizer = self._buffer, self._normalizer
        if not buffer.size():
            raise ValueError("the replay buffer is empty")
        settings = {
            "filled": buffer.size() * buffer.n_envs,
            "position": buffer.pos,
            "gamma": (buffer if type(buffer) is NStepReplayBuffer else self._model).gamma,
            "reward_scale": 1.0,
            "clip_reward": math.inf,
        }
        if normalizer:
            settings["epsilon"], settings["clip_obs"] = normalizer.epsilon, normalizer.clip_obs
            for key, own in self._moments.items():
                moments = normalizer.obs_rms if key is None else normalizer.obs_rms[key]
                own[0], own[1] = moments.mean, moments.var
            if normalizer.norm_reward:
                settings["reward_scale"] = math.sqrt(normalizer.ret_rms.var + normalizer.epsilon)
                settings["clip_reward"] = normalizer.clip_reward
        return settings

    def draw(self, program: Program, stream: Slot) -> None:
        buffer, factors = self._buffer, zeros(*self._rewards.shape)
        self._pick(program, stream)
        program.call(
            replay.follow_transitions,
            *(self._firsts, buffer.rewards, buffer.dones, buffer.timeouts, "position", "gamma"),
            *(self._lasts, self._rewards, factors, self.discounts),
        )
        program.gather(_transitions(buffer.actions), self._firsts, self.actions)
        before = self._gather(program, self.features, buffer.observations, self._firsts)
        after = self._gather(program, self.next_features, buffer.next_observations, self._lasts)
        self._relabel(program, stream, before, after)
        for features, observations in ((self.features, before), (self.next_features, after)):
            features.encode(program, self._normalized(program, observations))
        program.call(
            replay.discounted_sums, self._rewards, factors, "reward_scale", "clip_reward", self.returns
        )

    def _pick(self, program: Program, stream: Slot) -> None:
        program.call(replay.pick_uniformly, stream, "filled", self._firsts)

    def _relabel(self, program: Program, stream: Slot, before: Parts, after: Parts) -> None:
        """Change the raw observations and rewards."""

    @staticmethod
    def _gather(program: Program, features: Features, stored: Any, samples: np.ndarray) -> Parts:
        return features.gather(
            program, {key: _transitions(part) for key, part in parts_of(stored).items()}, samples
        )

    def _normalized(self, program: Program, observations: Parts) -> Parts:
        for key, (mean, var) in self._moments.items():
            raw = observations[key]
            wide, observations[key] = np.zeros(raw.shape), zeros(*raw.shape)
            program.copy(raw, wide)
            program.call(
                standardize, wide, mean.ravel(), var.ravel(), "epsilon", "clip_obs", observations[key]
            )
        return observations


class _HindsightBatch(_UniformBatch):
    """HER gives the last rows other goals. Only the env knows their rewards, so that step is in Python."""

    def _pick(self, program: Program, stream: Slot) -> None:
        program.require(
            program.call(
                replay.pick_from_whole_episodes, stream, self._buffer.ep_length, "filled", self._firsts
            ),
            lambda: RuntimeError(
                "HER samples only episodes that have ended, and none has: raise learning_starts"
            ),
        )

    def _relabel(self, program: Program, stream: Slot, before: Parts, after: Parts) -> None:
        buffer, rows = self._buffer, len(self._firsts)
        virtual = slice(rows - int(buffer.her_ratio * rows), rows)
        if virtual.start == rows:
            return
        reached, episodes = np.zeros_like(self._firsts[virtual]), (buffer.ep_start, buffer.ep_length)
        strategy = buffer.goal_selection_strategy.value
        program.call(replay.pick_goals, stream, *episodes, strategy, self._firsts[virtual], reached)
        outcomes = buffer.next_observations["achieved_goal"]
        achieved, desired = np.zeros((2, len(reached), *outcomes.shape[2:]), outcomes.dtype)
        program.copy(after["achieved_goal"][virtual], achieved.reshape(len(reached), -1))
        program.gather(_transitions(outcomes), reached, desired)
        for observations in (before, after):
            program.copy(desired, observations["desired_goal"][virtual])
        program.call_python(self._compute_rewards, virtual, achieved, desired)

    def _compute_rewards(self, virtual: slice, achieved: np.ndarray, desired: np.ndarray) -> None:
        buffer = self._buffer
        infos: Any = [{} for _ in range(len(achieved))]
        if buffer.copy_info_dict:
            infos = copy.deepcopy(buffer.infos.reshape(-1)[self._firsts[virtual]])
        (rewards,) = buffer.env.env_method(
            "compute_reward", achieved.copy(), desired.copy(), infos, indices=[0]
        )
        self._rewards[virtual] = np.reshape(rewards, (len(achieved), 1))
