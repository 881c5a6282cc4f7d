"""What the compiled off-policy algorithms share: acting, and filling the replay buffer."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import RolloutReturn

from tune.algorithms.compiled.coverage import require_covered
from tune.algorithms.compiled.env_actions import EnvActions
from tune.algorithms.compiled.families import warm_up
from tune.algorithms.compiled.observations import Features, batch_size_of
from tune.algorithms.compiled.off_policy.actors import Actor
from tune.algorithms.compiled.off_policy.batches import Batch
from tune.algorithms.compiled.off_policy.parts import CompiledParts
from tune.algorithms.generators import OwnGenerators
from tune.algorithms.overriding import replaced


class Acting:
    """From a batch of observations to actions for the envs."""

    def __init__(self, kind: type[Actor], network: Any, parts: CompiledParts, rows: int) -> None:
        self.features, self.weights = Features(network, rows), parts.weights[network]
        self.actor = kind(network, self.weights, self.features.values, False)
        self.env_actions = EnvActions(network.action_space, self.actor.actions)

    def choose(self, observations: Any, random: np.random.RandomState | None) -> None:
        self.features.write(observations)
        if not self.actor.choose(random):
            raise FloatingPointError("the policy's output holds NaN or infinity")

    def choose_at_random(self, space: spaces.Space, random: np.random.RandomState) -> None:
        noise = random.random_sample(self.actor.actions.shape)
        self.actor.actions[:] = (
            np.floor(noise * int(space.n)) if isinstance(space, spaces.Discrete) else 2 * noise - 1
        )


def _ignore(_: object) -> None:
    """Stands in for `set_training_mode`, which is slow, and which no layer that we cover heeds."""


class CompiledOffPolicy(OwnGenerators, OffPolicyAlgorithm):
    """SB3's own loop collects the steps. Put this before the algorithm, and give it a `train`."""

    algo: ClassVar[str]
    _compiled: CompiledParts | None = None

    @abstractmethod
    def _actor(self) -> tuple[type[Actor], Any]:
        """The kind of actor, and the torch module that it stands for."""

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
        return parts

    def _new_acting(self, rows: int) -> Acting:
        return Acting(*self._actor(), self._parts(), rows)

    def _rollout_acting(self, rows: int) -> Acting:
        """This runs at every step, so it checks only the weights that it reads."""
        parts = self._compiled
        if parts is not None and parts.policy is self.policy:
            acting = parts.built("rollout", self._new_acting, rows)
            if acting.weights.still_shared():
                return acting
        return self._parts().built("rollout", self._new_acting, rows)

    def _draw(self, batch: Batch) -> None:
        batch.draw(self.replay_buffer, self._vec_normalize_env, self.gamma, self.generators)

    def _choose(self, acting: Acting, observations: Any, deterministic: bool) -> None:
        if not deterministic and self._explores_at_random():
            acting.choose_at_random(self.action_space, self.generators.numpy)
        else:
            acting.choose(observations, None if deterministic else self.generators.numpy)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        count = batch_size_of(observation, self.observation_space)
        acting = self._parts().built("predict", self._new_acting, 1 if count is None else count)
        self._choose(acting, observation, deterministic)
        actions = acting.env_actions.make(unsquash=True)
        return actions.squeeze(0) if count is None else actions, state

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        with replaced(self.policy, "set_training_mode", _ignore):
            return super().collect_rollouts(*args, **kwargs)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        acting = self._rollout_acting(n_envs)
        if self.num_timesteps < learning_starts and not (self.use_sde and self.use_sde_at_warmup):
            acting.choose_at_random(self.action_space, self.generators.numpy)
        else:
            self._choose(acting, self._last_obs, deterministic=False)
        if isinstance(self.action_space, spaces.Discrete):
            actions = acting.env_actions.make(unsquash=False)
            return actions, actions
        scaled = acting.env_actions.shaped
        if action_noise is not None:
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
        """The usual step, within an episode and into a plain buffer, without SB3's copies."""
        buffer = replay_buffer
        plain = type(buffer) in (ReplayBuffer, NStepReplayBuffer) and not buffer.optimize_memory_usage
        if not plain or True in dones.tolist() or self.observation_space.shape == ():
            super()._store_transition(buffer, buffer_action, new_obs, reward, dones, infos)
            return
        normalizer, position = self._vec_normalize_env, buffer.pos
        if normalizer is None:
            self._last_original_obs, next_obs = self._last_obs, new_obs
        else:
            next_obs, reward = normalizer.old_obs.copy(), normalizer.old_reward
        buffer.observations[position] = self._last_original_obs
        buffer.next_observations[position] = next_obs
        buffer.actions[position] = buffer_action.reshape(len(dones), -1)
        buffer.rewards[position] = reward
        buffer.dones[position] = buffer.timeouts[position] = 0
        buffer.pos = (position + 1) % buffer.buffer_size
        buffer.full = buffer.full or not buffer.pos
        self._last_obs = new_obs
        if normalizer is not None:
            self._last_original_obs = next_obs

    def _update_learning_rate(self, optimizers: Any) -> None:
        """SB3's, asking the schedule only once: this may run at every step."""
        rate = self.lr_schedule(self._current_progress_remaining)
        self.logger.record("train/learning_rate", rate)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            for group in optimizer.param_groups:
                group["lr"] = rate

    def _log_update(self, **means: float) -> None:
        record = self.logger.record
        record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, mean in means.items():
            record("train/" + name, mean)
