"""Rollout collection and `predict` on the compiled engine, as a mixin for any on-policy algorithm."""

from typing import Any

import numpy as np
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from tune.algorithms.compiled.actors import Actor, RecurrentActor
from tune.algorithms.compiled.compiled_policy import CompiledPolicy
from tune.algorithms.compiled.coverage import why_policy_not_covered
from tune.algorithms.compiled.distributions import noise_is_due
from tune.algorithms.compiled.kernels.advantages import generalized_advantages
from tune.algorithms.generators import OwnGenerators
from tune.algorithms.masks import record_masks


class CompiledRollouts(OwnGenerators, OnPolicyAlgorithm):
    """Replaces `collect_rollouts` and `predict`, and leaves `train` and the optimiser alone.

    Put it before the algorithm: `class Mine(CompiledRollouts, A2C)`. It fills SB3's ordinary buffers, so
    `train` may call `rollout_buffer.get()` and update the weights in torch: the kernels read the same
    memory. Modules' forward hooks do not fire during a rollout.

    A recurrent policy needs what RecurrentPPO has: a RecurrentRolloutBuffer or its Dict form, and
    `_last_lstm_states`. `why_policy_not_covered` tells in advance whether a policy will be refused.
    """

    masks = False
    _compiled: CompiledPolicy | None = None
    _last_lstm_states: Any

    def _compiled_policy(self) -> CompiledPolicy:
        compiled = self._compiled
        if compiled is None or compiled.policy is not self.policy or not compiled.weights.still_shared():
            reason = why_policy_not_covered(
                type(self.policy), self.policy_kwargs, self.observation_space, self.action_space, self.device
            )
            if reason:
                raise ValueError(f"the compiled engine does not cover {reason}")
            compiled = self._compiled = CompiledPolicy(self.policy)
        compiled.stream.bind(self.generators.stream)
        return compiled

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_compiled"]

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[np.ndarray, Any]:
        return self._compiled_policy().predict(observation, state, episode_start, deterministic, action_masks)

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        if n_rollout_steps != rollout_buffer.buffer_size or env.num_envs != rollout_buffer.n_envs:
            raise ValueError("a rollout must fill the rollout buffer exactly")
        rollout_buffer.reset()
        callback.on_rollout_start()
        compiled, shape = self._compiled_policy(), (env.num_envs, bool(self.masks))
        kind = RecurrentActor if isinstance(self.policy, RecurrentActorCriticPolicy) else Actor
        actor = compiled.kept.get(shape, kind, compiled, *shape)
        actor.begin(rollout_buffer)
        if isinstance(actor, RecurrentActor):
            self._last_lstm_states = actor.carry(self._last_lstm_states)
        matrices = actor.network.distribution.matrices

        for step in range(n_rollout_steps):
            compiled.stream.bind(
                self.generators.stream
            )  # a callback may have predicted with other generators
            if matrices and noise_is_due(step, self.sde_sample_freq):
                matrices.redraw(compiled.stream)
            if self.masks:
                actor.network.masks[:] = record_masks(env, rollout_buffer)
            clipped_actions = actor.act(step, self._last_obs, self._last_episode_starts)
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            self.num_timesteps += env.num_envs

            # SB3's names, less `values` and `log_probs`: those are in the buffer when the rollout ends.
            callback.update_locals(
                {
                    "env": env,
                    "rollout_buffer": rollout_buffer,
                    "n_steps": step,
                    "actions": actor.network.env_actions.shaped.copy(),
                    "clipped_actions": clipped_actions,
                    "new_obs": new_obs,
                    "rewards": rewards,
                    "dones": dones,
                    "infos": infos,
                }
            )
            if not callback.on_step():
                actor.take_back(step)
                return False

            rollout_buffer.rewards[step] = rewards
            for index in dones.nonzero()[0].tolist():
                self._update_info_buffer([infos[index]], dones[index : index + 1])
                # A time limit is not the end of the task, so the return goes on with the critic's estimate.
                last_seen = infos[index].get("terminal_observation")
                if last_seen is not None and infos[index].get("TimeLimit.truncated", False):
                    rollout_buffer.rewards[step, index] += self.gamma * actor.final_value(index, last_seen)
            rollout_buffer.pos = step + 1
            self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]

        actor.finish()
        last_dones = dones.astype(np.float32)
        _add_advantages(rollout_buffer, actor.next_values(new_obs, last_dones), last_dones)
        callback.on_rollout_end()
        return True


def _add_advantages(buffer: RolloutBuffer, last_values: np.ndarray, last_dones: np.ndarray) -> None:
    buffer.full = True
    if not generalized_advantages(
        buffer.rewards,
        buffer.values,
        buffer.episode_starts,
        last_values,
        last_dones,
        buffer.gamma,
        buffer.gae_lambda,
        buffer.advantages,
        buffer.returns,
    ):
        raise FloatingPointError("a rollout's rewards or values hold NaN or infinity")
