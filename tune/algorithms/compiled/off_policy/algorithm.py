"""What the compiled off-policy algorithms share: acting, filling the replay buffer, and running updates."""

from abc import abstractmethod
from collections.abc import Hashable
from copy import copy
from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecEnv

from tune.algorithms import vec_env  # as a module, since it imports this package
from tune.algorithms.compiled.coverage import require_covered
from tune.algorithms.compiled.distributions import noise_is_due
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


class CompiledOffPolicy(OwnGenerators, OffPolicyAlgorithm):
    """Put this before the algorithm."""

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

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        """SB3's steps in SB3's order. Callbacks see the locals, so those have SB3's names."""
        n_envs, (frequency, unit) = env.num_envs, train_freq
        counts_steps = unit is TrainFrequencyUnit.STEP
        if frequency < 1 or not (counts_steps or n_envs == 1):
            raise ValueError(
                f"train_freq must be at least 1, and in steps if there are several envs: {train_freq}"
            )
        num_collected_steps = num_collected_episodes = 0
        callback.on_rollout_start()
        continue_training = True
        while (num_collected_steps if counts_steps else num_collected_episodes) < frequency:
            if self.use_sde and noise_is_due(num_collected_steps, self.sde_sample_freq):
                self._acting(n_envs, "rollout").reset_noise()
            actions, buffer_actions = self._sample_action(learning_starts, action_noise, n_envs)
            new_obs, rewards, dones, infos = env.step(actions)
            self.num_timesteps += n_envs
            num_collected_steps += 1
            callback.update_locals(locals())
            if not (continue_training := callback.on_step()):
                break
            self._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones, infos)
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            self._on_step()
            for idx, done in enumerate(dones.tolist()):
                if done:
                    num_collected_episodes += 1
                    self._end_episode(idx, infos[idx], action_noise, log_interval)
        else:
            callback.on_rollout_end()
        return RolloutReturn(num_collected_steps * n_envs, num_collected_episodes, bool(continue_training))

    def _end_episode(
        self, env: int, info: dict[str, Any], action_noise: Any, log_interval: int | None
    ) -> None:
        self._update_info_buffer([info], np.ones(1, bool))
        self._episode_num += 1
        if action_noise is not None:
            action_noise.reset(**{"indices": [env]} if self.n_envs > 1 else {})
        if log_interval is not None and self._episode_num % log_interval == 0:
            self.dump_logs()

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        acting = self._acting(n_envs, "rollout")
        warming_up = self.num_timesteps < learning_starts and not (self.use_sde and self.use_sde_at_warmup)
        way = "at random" if warming_up else self._way(deterministic=False)
        if acting.choices:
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
            next_obs, reward = vec_env.snapshot(normalizer.old_obs), normalizer.old_reward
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
