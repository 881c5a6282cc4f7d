"""The first configs of a study: few, and unlike in algorithm, discount and kind of exploration."""

from tune.core.trainer import Document
from tune.trainers.sb3.auto.facts import EnvFacts
from tune.trainers.sb3.auto.spaces import ON_POLICY, steps_per_env

SLOW_STEP_SECONDS = 1e-3  # Beyond this, steps cost more than updates, so it pays to reuse them.

_SHARED: Document = {"learning_rate": 1e-3, "lr_schedule": "linear", "gamma": 0.99, "batch_size": 128}
_SHARED |= {"policy_kwargs.net_arch": "small", "env.normalize": "auto", "env.frame_stack": 1}
# For on-policy algorithms `n_steps` is here the whole rollout, over all envs.
_PPO: Document = {"algo": "ppo", "env.normalize": True, "n_steps": 2048, "n_epochs": 10, "gae_lambda": 0.95}
_PPO |= {"ent_coef": 1e-3, "batch_size": 256, "policy_kwargs.activation_fn": "tanh"}
_PPO |= {"use_sde": False, "sde_sample_freq": 4, "policy_kwargs.log_std_init": -0.5}
_OFF_POLICY: Document = {"gradient_steps": 8, "n_steps": 1, "tau": 0.01, "use_sde": False}
_DQN = _OFF_POLICY | {"algo": "dqn", "learning_rate": 2e-3, "target_update_interval": 250}
_DQN |= {"exploration_fraction": 0.2, "exploration_final_eps": 0.05}
_SAC = _OFF_POLICY | {"algo": "sac", "learning_rate": 2e-3}
_TD3 = _OFF_POLICY | {"algo": "td3", "noise_type": "ornstein-uhlenbeck", "noise_std": 0.5}

_USUAL = _PPO
_SHORT_SIGHTED = _PPO | {"gamma": 0.95, "gae_lambda": 0.9, "n_steps": 512, "learning_rate": 2e-3}
_FAR_SIGHTED = _PPO | {
    "gamma": 0.999,
    "gae_lambda": 0.98,
    "n_steps": 4096,
    "ent_coef": 0.01,
    "batch_size": 128,
}
_PATIENT = _PPO | {"gamma": 0.997, "gae_lambda": 0.97, "ent_coef": 3e-3}
_CURIOUS = _PPO | {
    "env.normalize": "auto",
    "ent_coef": 0.03,
    "n_steps": 1024,
    "policy_kwargs.activation_fn": "relu",
}
_CURIOUS |= {"policy_kwargs.log_std_init": 0.0}
_PRECISE = _PPO | {"learning_rate": 5e-4, "n_steps": 1024, "n_epochs": 5, "ent_coef": 1e-4}
_PRECISE |= {
    "policy_kwargs.activation_fn": "relu",
    "policy_kwargs.net_arch": "medium",
    "policy_kwargs.log_std_init": -1.5,
}
_EAGER = _PPO | {"gae_lambda": 0.98, "n_steps": 256, "n_epochs": 4, "batch_size": 64, "ent_coef": 1e-5}
_SMOOTH_NOISE = _PPO | {"use_sde": True, "sde_sample_freq": 64, "policy_kwargs.log_std_init": -1.5}
_RECURRENT = _PPO | {
    "algo": "ppo_lstm",
    "gamma": 0.98,
    "gae_lambda": 0.9,
    "n_steps": 512,
    "learning_rate": 3e-3,
}
_REPLAYING = [
    _SAC | {"gamma": 0.98},
    _DQN | {"n_steps": 4, "gradient_steps": 4},
    _TD3 | {"n_steps": 3, "gamma": 0.995},
    _DQN | {"gamma": 0.98, "policy_kwargs.net_arch": "medium"},
    _SAC | {"n_steps": 3, "use_sde": True, "gamma": 0.995},
    _SAC | {"n_steps": 3, "gradient_steps": 4, "learning_rate": 1e-3},
]
_FOR_IMAGES = {"learning_rate": 3e-4, "n_epochs": 4, "policy_kwargs.activation_fn": "relu"}


def starters_for(facts: EnvFacts, n_envs: int) -> list[Document]:
    """The likeliest come first, since a short study tries few. Names are those that `algo` and `params` have."""
    exploring = _SMOOTH_NOISE if facts.actions == "Box" else _EAGER
    bold, careful = [exploring, _CURIOUS], [_PATIENT, _FAR_SIGHTED]
    on_policy = [*bold, *careful, _PRECISE] if facts.sparse else [*careful, _PRECISE, *bold]
    is_slow = facts.step_seconds > SLOW_STEP_SECONDS
    replaying = [each | ({"gradient_steps": 16} if is_slow else {}) for each in _REPLAYING]
    if facts.goals or is_slow:
        starters = [*replaying, _SHORT_SIGHTED, _USUAL, *on_policy]
    else:
        starters = [_USUAL, *replaying[:2], _SHORT_SIGHTED, *on_policy, *replaying[2:]]
    if facts.hidden_state:
        stacked = [each | {"env.frame_stack": 4} for each in starters]
        starters = [stacked[0], _RECURRENT, *stacked[1:], starters[0]]
    else:
        starters.append(_RECURRENT)  # Random play cannot show that a cue must be remembered.
    starters = [_SHARED | each | (_FOR_IMAGES if facts.images else {}) for each in starters]
    return [
        each | {"n_steps": steps_per_env(each["n_steps"], n_envs)} if each["algo"] in ON_POLICY else each
        for each in starters
    ]
