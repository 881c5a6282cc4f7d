"""Measure ACKTR's learning and speed against its targets. Exits 1 if one is missed.

python scripts/bench_acktr.py [cartpole] [acrobot] [mountaincar] [memory] [speed] [--seeds N]
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from stable_baselines3 import A2C
from stable_baselines3.common.base_class import BaseAlgorithm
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


def verdict(met: bool, text: str) -> bool:
    print(f"{'met' if met else 'MISSED'}: {text}\n", flush=True)
    return bool(met)


def cartpole(seeds: int) -> bool:
    mean = learning_curves("CartPole-v1", 8, 100_000, seeds, normalize=False).mean()
    return verdict(mean >= 220, f"whole-run mean {mean:.1f}; target 220")


def acrobot(seeds: int) -> bool:
    last = learning_curves("Acrobot-v1", 16, 200_000, seeds, normalize=True)[:, -1]
    return verdict(last.min() >= -100, f"last tenth {last.min():.1f} to {last.max():.1f}; target -100 on all")


def mountaincar(seeds: int) -> bool:
    last = learning_curves("MountainCarContinuous-v0", 16, 300_000, seeds, normalize=True)[:, -1]
    solved = int((last >= 90).sum())
    return verdict(5 * solved >= 4 * seeds, f"last tenth 90 or more on {solved} of {seeds}; target 4 in 5")


def memory(seeds: int) -> bool:
    """CartPole without velocities, with the same settings for both policies."""
    settings: dict[str, Any] = {"normalize": True, "n_steps": 32, "gae_lambda": 0.9}
    task = ("CartPoleNoVel-v1", 8, 100_000, seeds)
    sizes = {"lstm_hidden_size": 32, "net_arch": [32]}
    lstm = learning_curves(*task, policy="MlpLstmPolicy", policy_kwargs=sizes, **settings)[:, -1]
    mlp = learning_curves(*task, **settings)[:, -1]
    return verdict(
        np.median(lstm) >= 475 and mlp.max() < 100,
        f"last tenth: LSTM median {np.median(lstm):.1f} (target 475), best MLP {mlp.max():.1f} (under 100)",
    )


def speed(seeds: int) -> bool:
    """All use SB3's own DummyVecEnv. They take turns, so that other load on the machine slows them alike."""
    builders: dict[str, Callable[[VecEnv], BaseAlgorithm]] = {
        "ACKTR": lambda env: ACKTR("MlpPolicy", env, seed=0, device="cpu"),
        "ACKTR, torch rollouts": lambda env: ACKTR(
            "MlpPolicy", env, compiled_rollouts=False, seed=0, device="cpu"
        ),
        "A2C": lambda env: A2C("MlpPolicy", env, seed=0, device="cpu"),
        "A2C, n_steps 20": lambda env: A2C("MlpPolicy", env, n_steps=20, seed=0, device="cpu"),
    }
    # The first 4,000 steps are not timed: they compile the kernels and pass ACKTR's cheap SGD updates.
    models = {name: build(make_vec_env("CartPole-v1", 8)).learn(4000) for name, build in builders.items()}
    seconds = dict.fromkeys(models, 0.0)
    turns, steps = 2 * seeds, 3200
    for _ in range(turns):
        for name, model in models.items():
            start = time.process_time()
            model.learn(steps, reset_num_timesteps=False)
            seconds[name] += time.process_time() - start
    print("CartPole-v1, 8 envs: steps per CPU second")
    for name in models:
        print(f"  {name:22} {turns * steps / seconds[name]:7,.0f}")
    default, matched = (seconds[name] / seconds["ACKTR"] for name in ("A2C", "A2C, n_steps 20"))
    return verdict(
        min(default, matched) >= 1.5,
        f"{default:.2f} times A2C's speed, {matched:.2f} times with ACKTR's n_steps; target 1.5",
    )


def main() -> int:
    benchmarks = {run.__name__: run for run in (cartpole, acrobot, mountaincar, memory, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(benchmarks)}; all by default")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(benchmarks):
        parser.error(f"no benchmark named {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    results = [benchmarks[name](arguments.seeds) for name in arguments.names or benchmarks]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
