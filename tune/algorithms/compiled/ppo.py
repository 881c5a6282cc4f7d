"""PPO, PPO-LSTM and MaskablePPO on the compiled engine."""

import math
from typing import Any

import numpy as np
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from tune.algorithms.compiled.kernels.losses import clipped_surrogate
from tune.algorithms.compiled.training import CompiledTraining
from tune.algorithms.masks import TakesMasks


class _ClippedUpdates(CompiledTraining):
    """The update of all three. They differ only in how the buffer is cut into minibatches."""

    batch_size: Any
    clip_range: Any
    clip_range_vf: Any
    n_epochs: int
    normalize_advantage: bool
    target_kl: float | None

    def train(self) -> None:
        batches = self._start_update()
        progress = self._current_progress_remaining
        clip_range = self.clip_range(progress)
        clip_range_vf = math.inf if self.clip_range_vf is None else self.clip_range_vf(progress)
        kl_limit = math.inf if self.target_kl is None else 1.5 * self.target_kl
        history = []

        for epoch in range(self.n_epochs):
            kls = []
            for samples, network in batches.epoch(self.batch_size, self.generators.numpy):
                policy_loss, kl, clip_fraction = clipped_surrogate(
                    samples,
                    batches.advantages,
                    batches.log_probs,
                    network.distribution.log_prob,
                    bool(self.normalize_advantage),
                    clip_range,
                    network.distribution.d_log_prob,
                )
                value_loss, entropy_loss = batches.value_and_entropy_losses(
                    samples, network, self.vf_coef, clip_range_vf
                )
                loss = policy_loss + self.ent_coef * entropy_loss + self.vf_coef * value_loss
                history.append((policy_loss, value_loss, entropy_loss, clip_fraction))
                kls.append(kl)
                if kl > kl_limit:
                    break
                self._descend(network, loss)
            self._n_updates += 1
            if kl > kl_limit:
                if self.verbose >= 1:
                    print(f"Stopped the update in epoch {epoch}: the KL divergence reached {kl:.2f}")
                break

        self._finish_update(batches)
        names = ("policy_gradient_loss", "value_loss", "entropy_loss", "clip_fraction")
        logs = dict(zip(names, np.mean(history, axis=0), strict=True))
        logs |= {"approx_kl": sum(kls) / len(kls), "loss": loss, "clip_range": clip_range}
        if self.clip_range_vf is not None:
            logs["clip_range_vf"] = clip_range_vf
        for name, value in logs.items():
            self.logger.record(f"train/{name}", value)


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
