"""Measure ACKTR's learning on four tasks. scripts/bench_train.py measures its speed.

python scripts/bench_acktr.py [cartpole] [acrobot] [mountaincar] [memory] [--seeds N]
"""

import argparse
import statistics
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

import tune.envs  # noqa: F401  (registers CartPoleNoVel-v1)
from tune.algorithms.acktr import ACKTR


class EpisodeLog(BaseCallback):
    """Keeps each training episode's raw reward under the tenth of training in which it ended."""

    def __init__(self, timesteps: int) -> None:
        super().__init__()
        self.timesteps = timesteps
        self.tenths: list[list[float]] = [[] for _ in range(10)]

    def _on_step(self) -> bool:
        tenth = self.tenths[min(9, 10 * (self.num_timesteps - 1) // self.timesteps)]
        tenth.extend(info["episode"]["r"] for info in self.locals["infos"] if "episode" in info)
        return True


def learning_curves(
    env_id: str, n_envs: int, timesteps: int, seeds: int, *, normalize: bool, **params: Any
) -> np.ndarray:
    """The mean training-episode reward in each tenth of training: (seeds, 10)."""
    params = {"policy": "MlpPolicy", "ent_coef": 0.0, **params}
    print(f"{env_id}, {params['policy']}, {n_envs} envs, {timesteps:,} steps: reward by tenth")
    curves = []
    for seed in range(seeds):
        env: VecEnv = make_vec_env(env_id, n_envs)
        log = EpisodeLog(timesteps)
        model = ACKTR(env=VecNormalize(env) if normalize else env, seed=seed, device="cpu", **params)
        model.learn(timesteps, log)
        curves.append([statistics.fmean(tenth) if tenth else np.nan for tenth in log.tenths])
        print(f"  seed {seed}:", *(f"{reward:7.1f}" for reward in curves[-1]), flush=True)
    return np.array(curves)


def cartpole(seeds: int) -> str:
    mean = learning_curves("CartPole-v1", 8, 100_000, seeds, normalize=False).mean()
    return f"Whole-run mean {mean:.1f}"


def acrobot(seeds: int) -> str:
    last = learning_curves("Acrobot-v1", 16, 200_000, seeds, normalize=True)[:, -1]
    return f"Last tenth {last.min():.1f} to {last.max():.1f}"


def mountaincar(seeds: int) -> str:
    last = learning_curves("MountainCarContinuous-v0", 16, 300_000, seeds, normalize=True)[:, -1]
    solved = int((last >= 90).sum())
    return f"Last tenth 90 or more on {solved} of {seeds} seeds"


def memory(seeds: int) -> str:
    """CartPole without velocities, with the same settings for both policies."""
    settings: dict[str, Any] = {"normalize": True, "n_steps": 32, "gae_lambda": 0.9}
    task = ("CartPoleNoVel-v1", 8, 100_000, seeds)
    sizes = {"lstm_hidden_size": 32, "net_arch": [32]}
    lstm = learning_curves(*task, policy="MlpLstmPolicy", policy_kwargs=sizes, **settings)[:, -1]
    mlp = learning_curves(*task, **settings)[:, -1]
    return f"Last tenth: LSTM median {np.median(lstm):.1f}, best MLP {mlp.max():.1f}"


def main() -> None:
    benchmarks = {run.__name__: run for run in (cartpole, acrobot, mountaincar, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(benchmarks)}; all by default")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(benchmarks):
        parser.error(f"no benchmark named {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    for name in arguments.names or benchmarks:
        print(benchmarks[name](arguments.seeds), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
