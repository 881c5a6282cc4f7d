"""ACKTR (Wu et al. 2017, arXiv 1708.05144) with Stable-Baselines3's interface."""

from contextlib import nullcontext
from typing import Any, ClassVar, Self, cast

import torch
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import explained_variance

from tune.algorithms import schedules
from tune.algorithms.acktr.batch import whole_rollout
from tune.algorithms.acktr.compiled_gradients import CompiledGradients
from tune.algorithms.acktr.compiled_kfac import CompiledKFAC
from tune.algorithms.acktr.kfac import KFAC
from tune.algorithms.acktr.losses import ActorCriticLosses, actor_critic_losses, fisher_loss, standardise
from tune.algorithms.acktr.rollouts import AnyPolicyRollouts, overflow_as_numerical_failure
from tune.algorithms.compiled import warm_up, why_policy_not_covered
from tune.algorithms.layer_norm_lstm import CnnLnLstmPolicy, MlpLnLstmPolicy, MultiInputLnLstmPolicy
from tune.algorithms.masks import masking


class ACKTR(AnyPolicyRollouts):
    """Advantage actor-critic, optimised by K-FAC within a trust region.

    The hyperparameters mean what they do in Stable-Baselines 2. Those not listed are as in SB3's A2C.
    A numerical failure in `learn` raises `FloatingPointError`.

    :param vf_fisher_coef: The weight of the value function in the loss that measures curvature.
    :param learning_rate: The initial rate. A function of the progress remaining replaces `lr_schedule`.
    :param max_grad_norm: Clips the gradient in the first 11 updates, which are plain SGD.
    :param kfac_clip: The trust region: the most that a step's squared Fisher length may be.
    :param lr_schedule: A name in `tune.algorithms.schedules.FACTORS`.
    :param kfac_update: Updates from one eigendecomposition of the factors to the next.
    :param gae_lambda: None gives n-step returns.
    :param compiled_rollouts: Whether the compiled engine runs the rollouts and updates. None: where it can.
    :param masks: Whether to obey the envs' `action_masks()`.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        **A2C.policy_aliases,
        **RecurrentPPO.policy_aliases,
        "MlpLnLstmPolicy": MlpLnLstmPolicy,
        "CnnLnLstmPolicy": CnnLnLstmPolicy,
        "MultiInputLnLstmPolicy": MultiInputLnLstmPolicy,
    }
    _compiled_kfac: CompiledKFAC | None = None

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str,
        gamma: float = 0.99,
        n_steps: int = 20,
        ent_coef: float = 0.01,
        vf_coef: float = 0.25,
        vf_fisher_coef: float = 1.0,
        learning_rate: float | Schedule = 0.25,
        max_grad_norm: float | None = 0.5,
        kfac_clip: float = 0.001,
        lr_schedule: str = "linear",
        kfac_update: int = 1,
        gae_lambda: float | None = None,
        compiled_rollouts: bool | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
        masks: bool = False,
    ) -> None:
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            n_steps=n_steps,
            gamma=gamma,
            # GAE with λ = 1 is the n-step return.
            gae_lambda=1.0 if gae_lambda is None else gae_lambda,
            ent_coef=ent_coef,
            vf_coef=vf_coef,
            max_grad_norm=cast(float, max_grad_norm),
            use_sde=False,
            sde_sample_freq=-1,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
            _init_setup_model=False,
            masks=masks,
            supported_action_spaces=(spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary),
        )
        self.vf_fisher_coef = vf_fisher_coef
        self.kfac_clip = kfac_clip
        self.kfac_update = kfac_update
        self.compiled_rollouts = compiled_rollouts
        # SB3 keeps the schedule itself, a function, in `self.lr_schedule`.
        self.lr_schedule_name = lr_schedule
        if _init_setup_model:
            # Not checked on loading, so that a saved model also opens on a GPU.
            if compiled_rollouts and (reason := self._why_not_compiled()):
                raise ValueError(f"compiled_rollouts=True, but the compiled engine does not cover {reason}")
            self._setup_model()

    def _check_arguments(self) -> None:
        for name in ("n_steps", "kfac_update"):
            if getattr(self, name) < 1 or getattr(self, name) % 1:
                raise ValueError(f"{name} must be a whole number of at least 1, not {getattr(self, name)}")
        if not self.kfac_clip > 0:
            raise ValueError(f"kfac_clip must be above 0, not {self.kfac_clip}")
        for name in ("optimizer_class", "optimizer_kwargs"):
            if name in self.policy_kwargs:
                raise ValueError(f"ACKTR always optimises with K-FAC: remove {name} from policy_kwargs")

    def _setup_lr_schedule(self) -> None:
        given: object = getattr(self, "lr_schedule", None)
        if isinstance(given, str):  # From `load(..., lr_schedule=name)`.
            self.lr_schedule_name = given
        if self.lr_schedule_name not in schedules.FACTORS:
            names = ", ".join(schedules.FACTORS)
            raise ValueError(f"lr_schedule must be one of {names}, not {self.lr_schedule_name!r}")
        if callable(self.learning_rate):
            super()._setup_lr_schedule()
        else:
            self.lr_schedule = schedules.Schedule(self.lr_schedule_name, self.learning_rate)

    def _setup_model(self) -> None:
        self._check_arguments()
        super()._setup_model()
        if self.uses_compiled_rollouts:
            warm_up("acktr")
        self.policy.optimizer = KFAC(
            self.policy,
            self.lr_schedule(1),
            kl_clip=self.kfac_clip,
            decompose_every=self.kfac_update,
            max_grad_norm=self.max_grad_norm,
        )

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_compiled_kfac"]

    def train(self) -> None:
        """Take one K-FAC step on the whole rollout."""
        optimizer = cast(KFAC, self.policy.optimizer)
        self._update_learning_rate(optimizer)
        losses = (
            self._update_in_kernels(optimizer)
            if self._compiles_update()
            else self._update_in_torch(optimizer)
        )
        self._n_updates += 1

        buffer = self.rollout_buffer
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", losses.total(self.vf_coef, self.ent_coef))
        for name, term in losses._asdict().items():
            self.logger.record(f"train/{name}", term)
        self.logger.record("train/step_scale", optimizer.step_scale)
        self.logger.record(
            "train/explained_variance", explained_variance(buffer.values.ravel(), buffer.returns.ravel())
        )
        if isinstance(self.action_space, spaces.Box):
            self.logger.record("train/std", self.policy.log_std.exp().mean().item())

    def _compiles_update(self) -> bool:
        """Frozen weights are left to torch."""
        return self.uses_compiled_rollouts and all(
            parameter.requires_grad for parameter in self._compiled_policy().weights.parameters
        )

    def _update_in_torch(self, optimizer: KFAC) -> ActorCriticLosses:
        self.policy.set_training_mode(True)
        batch = whole_rollout(self.rollout_buffer)
        is_continuous = isinstance(self.action_space, spaces.Box)
        advantages = standardise(batch.advantages) if is_continuous else batch.advantages

        with (
            optimizer.recording(),
            nullcontext() if batch.masks is None else masking(self.policy, lambda: batch.masks),
            overflow_as_numerical_failure(),
            self.generators.as_global_torch(),
        ):
            values, log_probs, entropies = self.policy.evaluate_actions(*batch.policy_inputs)
            values = values.flatten()
            curvature_loss = fisher_loss(values, log_probs, self.vf_fisher_coef)
        losses = actor_critic_losses(values, log_probs, entropies, advantages, batch.returns)
        loss = losses.total(self.vf_coef, self.ent_coef)
        if not loss.isfinite():
            raise FloatingPointError(f"the loss is {loss.item()}")

        optimizer.update_curvature(curvature_loss, len(values))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return ActorCriticLosses(*(term.item() for term in losses))

    def _update_in_kernels(self, optimizer: KFAC) -> ActorCriticLosses:
        compiled, buffer = self._compiled_policy(), self.rollout_buffer
        if self._compiled_kfac is None or not self._compiled_kfac.serves(optimizer, compiled.weights):
            warm_up("acktr")
            self._compiled_kfac = CompiledKFAC(optimizer, compiled.weights)
        rollout = compiled.full_rollout(buffer)
        if isinstance(self.action_space, spaces.Box):
            rollout.advantages.bind(standardise(torch.from_numpy(buffer.advantages)).numpy())
        gradients = rollout.kept.get(self._compiled_kfac, CompiledGradients, rollout, self._compiled_kfac)
        noise = torch.randn(rollout.size, generator=self.generators.torch).numpy()
        losses = gradients.find(2 * self.vf_fisher_coef / rollout.size * noise, self.vf_coef, self.ent_coef)
        self._compiled_kfac.step()
        return losses

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 100,
        tb_log_name: str = "ACKTR",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        return super().learn(
            total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar
        )


def why_not_covered(
    params: dict[str, Any], observation_space: spaces.Space, action_space: spaces.Space
) -> str | None:
    """Why `ACKTR(**params)` cannot use the compiled engine, or None if it can.

    The reason completes the sentence "the compiled engine does not cover ...".
    """
    policy = params.get("policy", "MlpPolicy")
    return why_policy_not_covered(
        ACKTR.policy_aliases.get(policy, policy),
        params.get("policy_kwargs") or {},
        observation_space,
        action_space,
        params.get("device", "auto"),
    )
