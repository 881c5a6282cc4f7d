"""What the compiled off-policy algorithms share: acting, filling the replay buffer, and running updates."""

from abc import abstractmethod
from collections.abc import Hashable
from copy import copy
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import RolloutReturn

from tune.algorithms.compiled.coverage import require_covered
from tune.algorithms.compiled.families import warm_up
from tune.algorithms.compiled.layers import Use
from tune.algorithms.compiled.observations import batch_size_of
from tune.algorithms.compiled.off_policy.acting import Acting, Way
from tune.algorithms.compiled.off_policy.actors import Actor
from tune.algorithms.compiled.off_policy.batches import Batch, make_batch, source_of
from tune.algorithms.compiled.off_policy.parts import CompiledParts
from tune.algorithms.compiled.optimizer import FlatOptimizer
from tune.algorithms.compiled.program import Means, Program
from tune.algorithms.generators import OwnGenerators
from tune.algorithms.overriding import replaced
from tune.algorithms.vec_env import snapshot


def _ignore(_: object) -> None:
    """Stands in for `set_training_mode`, which is slow, and which no layer that we cover heeds."""


class CompiledOffPolicy(OwnGenerators, OffPolicyAlgorithm):
    """SB3's own loop collects the steps. Put this before the algorithm."""

    algo: ClassVar[str]
    _compiled: CompiledParts | None = None

    @abstractmethod
    def _actor(self) -> tuple[type[Actor], Any]:
        """The kind of actor, and the torch module that it stands for."""

    @abstractmethod
    def _optimizers(self) -> dict[Any, torch.optim.Optimizer]:
        """By the network or tensor that each one trains."""

    @abstractmethod
    def _write_step(self, program: Program, batch: Batch, means: Means, *optimizers: FlatOptimizer) -> None:
        """Add one gradient step on the batch, with `_optimizers` in their order. The `means` are logged."""

    def _loose_tensors(self) -> list[torch.Tensor]:
        """What is learnt outside the policy."""
        return []

    def _explores_at_random(self) -> bool:
        return False

    def _setup_model(self) -> None:
        require_covered(self.algo, self)
        warm_up(self.algo)
        super()._setup_model()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_compiled"]

    def _parts(self) -> CompiledParts:
        parts = self._compiled
        if parts is None or parts.policy is not self.policy or not parts.still_shared():
            warm_up(self.algo)
            parts = self._compiled = CompiledParts(self.policy, self._loose_tensors())
        parts.stream.bind(self.generators.stream)
        return parts

    def _new_acting(self, rows: int, use: Use) -> Acting:
        return Acting(*self._actor(), self._parts(), rows, use)

    def _acting(self, rows: int, use: Use) -> Acting:
        """This runs at every step, so it checks only the weights that it reads."""
        parts = self._compiled
        if parts is not None and parts.policy is self.policy:
            acting = parts.acting.get((rows, use), self._new_acting, rows, use)
            if acting.weights.still_shared():
                parts.stream.bind(self.generators.stream)
                return acting
        return self._parts().acting.get((rows, use), self._new_acting, rows, use)

    def _way(self, deterministic: bool) -> Way:
        return "mode" if deterministic else "at random" if self._explores_at_random() else "sample"

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        count = batch_size_of(observation, self.observation_space)
        acting = self._acting(1 if count is None else count, "predict")
        acting.choose(observation, self._way(deterministic))
        actions = acting.env_actions.make(unsquash=True)
        return actions.squeeze(0) if count is None else actions, state

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        with replaced(self.policy, "set_training_mode", _ignore):
            return super().collect_rollouts(*args, **kwargs)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        acting = self._acting(n_envs, "rollout")
        warming_up = self.num_timesteps < learning_starts and not (self.use_sde and self.use_sde_at_warmup)
        way = "at random" if warming_up else self._way(deterministic=False)
        if isinstance(self.action_space, spaces.Discrete):
            acting.choose(self._last_obs, way)
            actions = acting.env_actions.make(unsquash=False)
            return actions, actions
        noises = None if action_noise is None else acting.stock_noises(action_noise)
        acting.choose(self._last_obs, way, noises)
        scaled = acting.env_actions.shaped
        if action_noise is not None and not noises:
            with self.generators.as_global_numpy():
                scaled[:] = np.minimum(np.maximum(scaled + action_noise(), -1), 1)
        return acting.env_actions.make(unsquash=True), scaled.copy()

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        """The usual step, within an episode, without SB3's copies."""
        buffer, normalizer = replay_buffer, self._vec_normalize_env
        if True in dones.tolist():
            super()._store_transition(buffer, buffer_action, new_obs, reward, dones, infos)
            return
        if normalizer is None:
            self._last_original_obs, next_obs = self._last_obs, new_obs
        else:
            next_obs, reward = snapshot(normalizer.old_obs), normalizer.old_reward
        last_obs: Any = self._last_original_obs
        plain = type(buffer) in (ReplayBuffer, NStepReplayBuffer) and not buffer.optimize_memory_usage
        if plain and next_obs.ndim > 1:
            position = buffer.pos
            buffer.observations[position], buffer.next_observations[position] = last_obs, next_obs
            buffer.actions[position] = buffer_action.reshape(len(dones), -1)
            buffer.rewards[position] = reward
            buffer.dones[position] = buffer.timeouts[position] = 0
            buffer.pos = (position + 1) % buffer.buffer_size
            buffer.full = buffer.full or not buffer.pos
        else:  # a Dict buffer reshapes the parts of what it is given in place
            buffer.add(last_obs, copy(next_obs), buffer_action, reward, dones, infos)
        self._last_obs = new_obs
        if normalizer is not None:
            self._last_original_obs = next_obs

    def _new_update(self, rows: int, optimizers: list[FlatOptimizer]) -> tuple[Program, Batch, Means]:
        program, batch = Program(), make_batch(self, self._actor()[1], int(rows))
        means = Means(program)
        with program.repeat("gradient_steps") as step:
            step.let_python_run()
            batch.draw(step, self._parts().stream)
            self._write_step(step, batch, means, *optimizers)
        return program, batch, means

    def _update(
        self, gradient_steps: int, batch_size: int, shape: Hashable = None, **settings: float
    ) -> None:
        """Take all the gradient steps in one run. `shape` is whatever else decides the program's steps."""
        parts, record, optimizers = self._parts(), self.logger.record, []
        # SB3's `_update_learning_rate` would ask the schedule again for each optimiser.
        rate = self.lr_schedule(self._current_progress_remaining)
        record("train/learning_rate", rate)
        for owner, optimizer in self._optimizers().items():
            optimizer.param_groups[0]["lr"] = rate
            optimizers.append(parts.optimizer(owner, optimizer))
        key = batch_size, shape, source_of(self), *optimizers
        program, batch, means = parts.update.get(key, self._new_update, batch_size, optimizers)
        program.run(gradient_steps=gradient_steps, tau=self.tau, **settings, **batch.settings())
        self._n_updates += gradient_steps
        record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, mean in means.read().items():
            record("train/" + name, mean)
