"""PPO, PPO-LSTM and MaskablePPO on the compiled engine."""

import math
from functools import partial
from typing import Any

from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from tune.algorithms.compiled.kernels.losses import clipped_surrogate
from tune.algorithms.compiled.kernels.programs import is_within
from tune.algorithms.compiled.minibatches import Rollout, backpropagate
from tune.algorithms.compiled.optimizer import FlatOptimizer
from tune.algorithms.compiled.program import Means, Number, Program
from tune.algorithms.compiled.training import CompiledTraining, UpdateStopped
from tune.algorithms.masks import TakesMasks


class _ClippedUpdates(CompiledTraining):
    """The update of all three. They differ only in how the buffer is cut into minibatches."""

    batch_size: Any
    clip_range: Any
    clip_range_vf: Any
    n_epochs: int
    target_kl: float | None

    def _write_update(
        self, program: Program, means: Means, rollout: Rollout, optimizer: FlatOptimizer
    ) -> None:
        stream = self._compiled_policy().stream
        with program.repeat("n_epochs") as epoch:
            # SB3 logs the KL divergence of the last epoch, and the loss of the last minibatch.
            means.restart(epoch, "approx_kl")
            order = rollout.shuffled(epoch, stream)
            for batch in rollout.minibatches(epoch, order, int(self.batch_size or rollout.size)):
                step, distribution = batch.program, batch.network.distribution
                policy_loss, kl, clip_fraction = step.call(
                    clipped_surrogate,
                    *(batch.samples, rollout.advantages, rollout.log_probs, distribution.log_prob),
                    *("normalize_advantage", "clip_range", distribution.d_log_prob),
                )
                losses = rollout.add_losses(batch, policy_loss, "clip_range_vf")
                means.restart(step, "loss")
                means.add(step, policy_gradient_loss=policy_loss, clip_fraction=clip_fraction, approx_kl=kl)
                means.add(step, **losses)
                step.require(step.call(is_within, kl, "kl_limit"), partial(self._stop, epoch.turn, kl))
                backpropagate(batch, losses["loss"])
                optimizer.step(step, "max_grad_norm")

    def _stop(self, epoch: Number, kl: Number) -> UpdateStopped:
        self._n_updates -= self.n_epochs - 1 - int(epoch)
        if self.verbose >= 1:
            print(f"Stopped the update in epoch {epoch}: the KL divergence reached {kl:.2f}")
        return UpdateStopped()

    def train(self) -> None:
        progress = self._current_progress_remaining
        ranges = {"clip_range": self.clip_range(progress)}
        if self.clip_range_vf is not None:
            ranges["clip_range_vf"] = self.clip_range_vf(progress)
        logs = self._update(
            self.batch_size,
            n_epochs=self.n_epochs,
            kl_limit=math.inf if self.target_kl is None else 1.5 * self.target_kl,
            **{"clip_range_vf": math.inf} | ranges,
        )
        self._n_updates += self.n_epochs
        self._log_update(logs | ranges)


class CompiledPPO(_ClippedUpdates, TakesMasks, PPO):
    """SB3's PPO, with the same arguments, maths and saved files."""

    algo = "ppo"


class CompiledRecurrentPPO(_ClippedUpdates, TakesMasks, RecurrentPPO):
    """sb3-contrib's RecurrentPPO, with the same arguments, maths and saved files."""

    algo = "ppo_lstm"


class CompiledMaskablePPO(_ClippedUpdates, MaskablePPO):
    """sb3-contrib's MaskablePPO, with the same arguments, maths and saved files."""

    algo = "ppo_mask"

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        rollout_buffer: RolloutBuffer,
        n_rollout_steps: int,
        use_masking: bool = True,
    ) -> bool:
        if use_masking and not env.has_attr("action_masks"):
            raise ValueError("MaskablePPO needs an env with an action_masks() method")
        self.masks = use_masking
        return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
