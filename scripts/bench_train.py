"""Time whole training, env included, on the compiled engine and on unmodified SB3.

    python scripts/bench_train.py [--only TEXT] [--repeats N] [--first-compile]

Times are CPU time on one thread. The engines take turns, on the same number of steps and the same seed.
SBX joins the PPO rows when it is installed.
"""

import os

# Before numpy, torch and JAX start their thread pools.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", JAX_PLATFORMS="cpu")

import argparse
import copy
import importlib
import importlib.util
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize
from torch import nn

import tune.envs  # noqa: F401  (registers the NoVel envs)
from tune.algorithms.schedules import Schedule
from tune.algorithms.vec_env import FastVecEnv, FastVecNormalize

ALGORITHMS = {
    ("sb3", "ppo"): "stable_baselines3.PPO",
    ("sb3", "a2c"): "stable_baselines3.A2C",
    ("sb3", "ppo_lstm"): "sb3_contrib.RecurrentPPO",
    ("fused", "ppo_lstm"): "tune.algorithms.recurrent.FusedRecurrentPPO",
    ("compiled", "ppo"): "tune.algorithms.compiled.CompiledPPO",
    ("compiled", "a2c"): "tune.algorithms.compiled.CompiledA2C",
    ("compiled", "ppo_lstm"): "tune.algorithms.compiled.CompiledRecurrentPPO",
    ("sbx", "ppo"): "sbx.PPO",
}

# The entries of these two envs in rl_zoo3/hyperparams/ppo_lstm.yml. Both normalise.
ZOO_LSTM_POLICY = {
    "ortho_init": False,
    "activation_fn": nn.ReLU,
    "lstm_hidden_size": 64,
    "enable_critic_lstm": True,
    "net_arch": {"pi": [64], "vf": [64]},
}
ZOO_CARTPOLE = {
    "n_steps": 32,
    "batch_size": 256,
    "gae_lambda": 0.8,
    "gamma": 0.98,
    "n_epochs": 20,
    "learning_rate": Schedule("linear", 1e-3),
    "clip_range": Schedule("linear", 0.2),
    "policy_kwargs": ZOO_LSTM_POLICY,
}
ZOO_PENDULUM = {
    "n_steps": 1024,
    "gamma": 0.9,
    "learning_rate": 1e-3,
    "use_sde": True,
    "sde_sample_freq": 4,
    "policy_kwargs": ZOO_LSTM_POLICY,
}


@dataclass(frozen=True)
class Workload:
    name: str
    algo: str
    env_id: str
    n_envs: int
    steps: int
    params: dict[str, Any] = field(default_factory=dict)
    normalize: bool = False
    target: float | None = None

    def make_env(self, engine: str, n_envs: int, seed: int) -> VecEnv:
        fast = engine == "compiled"
        env = make_vec_env(self.env_id, n_envs, seed, vec_env_cls=FastVecEnv if fast else DummyVecEnv)
        if self.normalize:
            return (FastVecNormalize if fast else VecNormalize)(env, gamma=self.params.get("gamma", 0.99))
        return env

    def make_model(self, engine: str, seed: int) -> BaseAlgorithm:
        module, name = ALGORITHMS[engine, self.algo].rsplit(".", 1)
        algorithm = getattr(importlib.import_module(module), name)
        policy = "MlpLstmPolicy" if self.algo == "ppo_lstm" else "MlpPolicy"
        env = self.make_env(engine, self.n_envs, seed)
        return algorithm(policy, env, seed=seed, device="cpu", **copy.deepcopy(self.params))


WIDE = {"policy_kwargs": {"net_arch": [256, 256]}}
WORKLOADS = [
    Workload("PPO-LSTM, CartPoleNoVel, Zoo", "ppo_lstm", "CartPoleNoVel-v1", 8, 4096, ZOO_CARTPOLE, True, 15),
    Workload("PPO-LSTM, PendulumNoVel, Zoo", "ppo_lstm", "PendulumNoVel-v1", 4, 4096, ZOO_PENDULUM, True, 25),
    Workload("PPO-LSTM, CartPoleNoVel, defaults, 8 envs", "ppo_lstm", "CartPoleNoVel-v1", 8, 2048, target=8),
    Workload("PPO, CartPole, defaults, 8 envs", "ppo", "CartPole-v1", 8, 16384, target=12),
    Workload("PPO, Pendulum, defaults, 1 env", "ppo", "Pendulum-v1", 1, 8192, target=12),
    Workload("A2C, CartPole, defaults, 8 envs", "a2c", "CartPole-v1", 8, 32000, target=5),
    Workload("PPO, Acrobot, defaults, 8 envs", "ppo", "Acrobot-v1", 8, 16384),
    Workload("PPO, CartPole, 256-256 network, 8 envs", "ppo", "CartPole-v1", 8, 16384, WIDE),
]


def steps_per_second(workload: Workload, engine: str, seed: int) -> float:
    model = workload.make_model(engine, seed)
    if engine == "sbx":
        # JAX compiles during a model's first updates, and no engine is charged for compiling.
        model.learn(1).learn(1)
    start = time.process_time()
    model.learn(workload.steps)
    return model.num_timesteps / (time.process_time() - start)


def race(workload: Workload, seed: int) -> dict[str, float]:
    """Each engine's speed. The short compiled run is timed on both sides of SB3's, to even out drift."""
    before = steps_per_second(workload, "compiled", seed)
    speeds = {"sb3": steps_per_second(workload, "sb3", seed)}
    speeds["compiled"] = statistics.harmonic_mean([before, steps_per_second(workload, "compiled", seed)])
    if workload.algo == "ppo" and importlib.util.find_spec("sbx"):
        speeds["sbx"] = steps_per_second(workload, "sbx", seed)
    return speeds


def table_row(workload: Workload, repeats: int) -> str:
    runs = [race(workload, seed) for seed in range(repeats)]
    engines = list(runs[0])
    speed = {engine: statistics.median(run[engine] for run in runs) for engine in engines}
    ratios = {engine: [run[engine] / run["sb3"] for run in runs] for engine in engines}
    gain = ratios["compiled"]
    cells = [
        workload.name,
        f"{speed['sb3']:,.0f}",
        f"{speed['compiled']:,.0f}",
        f"{statistics.median(gain):.1f} ({min(gain):.1f} to {max(gain):.1f})",
        str(workload.target or ""),
        f"{statistics.median(ratios['sbx']):.1f}" if "sbx" in engines else "",
    ]
    return f"| {' | '.join(cells)} |"


WARM_UP = """
import time, psutil
from tune.algorithms.compiled import warm_up
start, before = time.process_time(), psutil.Process().memory_info().rss
warm_up()
print(f"{time.process_time() - start:.1f} s, {(psutil.Process().memory_info().rss - before) / 1e6:.0f} MB")
"""


def print_warm_up_times() -> None:
    with tempfile.TemporaryDirectory() as cache:
        for label in ("First compile:", "Load from the cache:"):
            print(label, end=" ", flush=True)
            subprocess.run(
                [sys.executable, "-c", WARM_UP], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="run the workloads whose name holds this text")
    parser.add_argument("--repeats", type=int, default=3, help="seeds for each workload; medians are shown")
    parser.add_argument("--first-compile", action="store_true", help="also time compiling the kernels")
    arguments = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):  # JAX has no setting for its thread count.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    importlib.import_module("tune.algorithms.compiled").warm_up()
    print("| Workload | SB3 steps/s | Compiled steps/s | Ratio (range) | Target | SBX ratio |")
    print("| --- | --- | --- | --- | --- | --- |")
    for workload in WORKLOADS:
        if arguments.only in workload.name:
            print(table_row(workload, arguments.repeats), flush=True)
    if arguments.first_compile:
        print_warm_up_times()


if __name__ == "__main__":
    main()
