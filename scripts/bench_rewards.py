"""Compare the final rewards of the compiled engine and SB3 over several seeds.

    python scripts/bench_rewards.py [--only TEXT] [--seeds 10] [--results FILE] [--side reference|compiled]

FusedRecurrentPPO stands for sb3-contrib's RecurrentPPO: it gives the same gradients in less time.
ACKTR's reference is its torch update.
"""

import argparse
import json
from pathlib import Path

from bench_train import ZOO_CARTPOLE, ZOO_DQN, Workload, sized  # isort: skip  (it limits threads before numpy loads)

import numpy as np
from scipy import stats
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import sync_envs_normalization, unwrap_vec_normalize

TEST_EPISODES = 20
TEST_SEED = 1_000_000
SIDES = ["reference", "compiled"]
PENDULUM = {
    "n_steps": 256,
    "batch_size": 256,
    "gamma": 0.9,
    "learning_rate": 2e-3,
    "use_sde": True,
    "sde_sample_freq": 4,
}
TASKS = [
    Workload("A2C, CartPole", "a2c", "CartPole-v1", 8, 60_000),
    Workload("PPO with gSDE, Pendulum", "ppo", "Pendulum-v1", 8, 61_440, PENDULUM, normalize=True),
    Workload("PPO-LSTM, CartPoleNoVel", "ppo_lstm", "CartPoleNoVel-v1", 8, 30_720, ZOO_CARTPOLE, True),
    Workload("SAC, Pendulum", "sac", "Pendulum-v1", 1, 6000, sized(64, 128) | {"learning_rate": 1e-3}),
    Workload(
        "DQN, CartPole", "dqn", "CartPole-v1", 1, 50_000, ZOO_DQN | {"policy_kwargs": {"net_arch": [64, 64]}}
    ),
    Workload("ACKTR, CartPole", "acktr", "CartPole-v1", 8, 100_000),
]


def mean_test_reward(task: Workload, model: BaseAlgorithm) -> float:
    """Both sides are scored by SB3's own policy code, on the same episodes."""
    env = task.make_env("sb3", TEST_EPISODES, TEST_SEED)
    if normalizer := unwrap_vec_normalize(env):
        assert model.env is not None
        sync_envs_normalization(model.env, env)
        normalizer.training = False
    rewards, _ = evaluate_policy(model.policy, env, TEST_EPISODES, return_episode_rewards=True)
    return float(np.mean(rewards))


def rewards_before_and_after(task: Workload, side: str, seed: int) -> list[float]:
    reference = "fused" if task.algo == "ppo_lstm" else "sb3"
    model = task.make_model(reference if side == "reference" else "compiled", seed)
    return [mean_test_reward(task, model), mean_test_reward(task, model.learn(task.steps))]


def table_row(task: Workload, reference: np.ndarray, compiled: np.ndarray) -> str:
    """Each array is (seeds, 2): the reward before and after training."""
    low, high = stats.ttest_ind(compiled[:, 1], reference[:, 1], equal_var=False).confidence_interval()
    cells = [
        task.name,
        f"{task.steps:,}",
        f"{reference[:, 0].mean():.0f}",
        *(f"{side[:, 1].mean():.0f} ± {stats.sem(side[:, 1]):.0f}" for side in (reference, compiled)),
        f"{(low + high) / 2:+.0f} ({low:+.0f} to {high:+.0f})",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="run the tasks whose name holds this text")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument(
        "--results", type=Path, help="keep finished runs in this JSON file, and resume from it"
    )
    parser.add_argument("--side", choices=SIDES, help="run one side only, into --results")
    arguments = parser.parse_args()
    path, seeds = arguments.results, range(arguments.seeds)
    if arguments.side and not path:
        parser.error("--side needs --results")
    results = json.loads(path.read_text()) if path and path.exists() else {}
    if not arguments.side:
        print("| Task | Steps | Untrained | SB3 | Compiled | Difference (95% interval) |")
        print("| --- | --- | --- | --- | --- | --- |")
    for task in (task for task in TASKS if arguments.only in task.name):
        runs = results.setdefault(task.name, {side: {} for side in SIDES})
        for side in [arguments.side] if arguments.side else SIDES:
            for seed in seeds:
                if str(seed) not in runs[side]:
                    # Env i gets seed + i, so the seeds are spread out to keep the runs apart.
                    runs[side][str(seed)] = rewards_before_and_after(task, side, 100 * seed)
                if path:
                    path.write_text(json.dumps(results, indent=1))
        if not arguments.side:
            sides = (np.array([runs[side][str(seed)] for seed in seeds]) for side in SIDES)
            print(table_row(task, *sides), flush=True)


if __name__ == "__main__":
    main()
