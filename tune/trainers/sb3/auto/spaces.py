"""The algorithms that can learn an env, and what is searched for each."""

import math

from tune.core.trainer import Document
from tune.trainers.sb3.auto.facts import EnvFacts

ON_POLICY = ("ppo", "ppo_lstm")
STEPS_BETWEEN_UPDATES = 16  # An off-policy algorithm takes this many, over all its envs.
NETWORKS = {"small": [64, 64], "medium": [128, 128], "large": [256, 256]}


def algorithms_for(facts: EnvFacts) -> list[str]:
    """Only on-policy algorithms obey masks, and a replay buffer of images would not fit in memory."""
    if facts.images:
        return ["ppo"]
    off_policy = {"Box": ["sac", "td3"], "Discrete": ["dqn"]}.get(facts.actions, [])
    return [*ON_POLICY, *([] if facts.masks else off_policy)]


def env_space(facts: EnvFacts) -> Document:
    searched: Document = {} if facts.images else {"normalize": {"choice": [True, "auto"]}}
    # Hindsight replay needs each goal as the env gave it.
    return searched | ({"frame_stack": {"choice": [1, 4]}} if facts.hidden_state and not facts.goals else {})


def shared_space(facts: EnvFacts) -> Document:
    space: Document = {
        "learning_rate": {"log_uniform": [1e-4, 1e-3 if facts.images else 5e-3]},
        "lr_schedule": {"choice": ["constant", "linear"]},
        "gamma": {"near_one": [0.9, 0.9999]},
        "batch_size": {"pow2": [64, 512]},
    }
    return space if facts.images else space | {"policy_kwargs": {"net_arch": {"choice": NETWORKS}}}


def steps_per_env(rollout: int, n_envs: int) -> int:
    """The power of two that comes nearest to a rollout of that size."""
    return int(2 ** max(round(math.log2(rollout / n_envs)), 2))


def space_of(algo: str, facts: EnvFacts, n_envs: int) -> Document:
    return (_on_policy if algo in ON_POLICY else _off_policy)(algo, facts, n_envs)


def _on_policy(algo: str, facts: EnvFacts, n_envs: int) -> Document:
    space: Document = {
        "n_steps": {"pow2": [steps_per_env(128, n_envs), steps_per_env(8192, n_envs)]},
        "n_epochs": {"int": [2, 20]},
        "gae_lambda": {"near_one": [0.8, 0.99]},
        "ent_coef": {"log_uniform": [1e-5, 0.05]},
    }
    if facts.sparse:
        # Until a reward is found, advantages are only the critic's errors. Scaled up, they end exploration.
        space["normalize_advantage"] = False
    if algo == "ppo_lstm":
        return space | {"policy_kwargs": {"lstm_hidden_size": 32, "ortho_init": False}}
    policy: Document = {"activation_fn": {"choice": ["tanh", "relu"]}}
    if facts.actions == "Box":
        space |= {"use_sde": {"choice": [False, True]}, "sde_sample_freq": {"pow2": [4, 256]}}
        policy |= {"log_std_init": {"uniform": [-3, 0]}}
    return space | {"policy_kwargs": policy}


def _off_policy(algo: str, facts: EnvFacts, n_envs: int) -> Document:
    space: Document = {
        "buffer_size": 300_000,
        "learning_starts": 500,
        "train_freq": max(STEPS_BETWEEN_UPDATES // n_envs, 1),
        "gradient_steps": {"pow2": [2, 32]},
    }
    if facts.goals:  # Hindsight replay samples only episodes that have ended.
        space |= {
            "replay_buffer_class": "HerReplayBuffer",
            "learning_starts": max(500, 2 * facts.test_steps * n_envs),
        }
    elif not facts.dictionary:  # SB3 has no n-step returns for such observations.
        space["n_steps"] = {"int": [1, 5]}
    if algo == "dqn":
        return space | {
            "target_update_interval": {"log_int": [50, 2000]},
            "exploration_fraction": {"uniform": [0.05, 0.5]},
            "exploration_final_eps": {"uniform": [0.01, 0.15]},
        }
    space["tau"] = {"log_uniform": [0.003, 0.05]}
    if algo == "sac":
        return space | {"use_sde": {"choice": [False, True]}, "ent_coef": "auto_0.1"}
    noise = {"choice": ["normal", "ornstein-uhlenbeck"]}
    return space | {"noise_type": noise, "noise_std": {"log_uniform": [0.05, 1]}}
