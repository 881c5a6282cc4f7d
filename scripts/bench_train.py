"""Time whole training, env included, on the compiled engine and on unmodified SB3.

    python scripts/bench_train.py [--only TEXT] [--repeats N] [--without-sb3] [--first-compile]

Times are CPU time on one thread. The engines take turns, on the same number of steps and the same seed.
ACKTR's reference is SB3's A2C on the same rollouts, or with an LSTM our own torch update.

Each peer joins the rows that it can run when it is installed. They pin other versions than tune does, so give them
an environment of their own. RLtools needs a C++ compiler and OpenBLAS (Debian: g++ libopenblas-dev).

    python -m venv /tmp/peers && . /tmp/peers/bin/activate
    pip install rltools rejax 'gymnax<1' sbx-rl
    pip install -c requirements.txt ale-py opencv-python-headless -e .

An OpenBLAS older than the CPU falls back on slow code. `OPENBLAS_VERBOSE=2` shows its choice, and
`OPENBLAS_CORETYPE=SkylakeX` (AVX-512) or `Haswell` (AVX2) overrides that.
"""

import os

# Before numpy, torch and JAX start their thread pools.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", JAX_PLATFORMS="cpu")
os.environ["RL_TOOLS_DISABLE_MKL"] = "1"  # its MKL clashes with torch's

import argparse
import contextlib
import copy
import functools
import gc
import importlib
import importlib.util
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import ale_py  # noqa: F401  (registers the Atari games)
import gymnasium as gym
import numpy as np
from stable_baselines3 import A2C, HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecNormalize
from torch import nn

import tune.envs  # noqa: F401  (registers the NoVel envs)
from tune.algorithms.acktr import ACKTR
from tune.algorithms.compiled import warm_up
from tune.algorithms.images import speed_up_cnns
from tune.algorithms.schedules import Schedule
from tune.algorithms.vec_env import FastVecEnv, FastVecNormalize
from tune.trainers.sb3.catalogue import ALGORITHMS
from tune.trainers.sb3.envs.own_vector import own_vector
from tune.trainers.sb3.envs.vector_views import VectorForTraining


class TorchUpdateACKTR(ACKTR):
    """Compiled rollouts, and the update in torch."""

    def _compiles_update(self) -> bool:
        return False


def algorithm_class(engine: str, algo: str) -> Any:
    """The engine "fused" is tune's `engine: sb3`, and "sb3" is unmodified."""
    if engine == "a2c":
        return functools.partial(A2C, n_steps=20)
    if algo == "acktr":
        return ACKTR if engine == "compiled" else TorchUpdateACKTR
    reference = ALGORITHMS[algo].compiled if engine == "compiled" else ALGORITHMS[algo].reference
    if engine == "sbx":
        reference = f"sbx:{algo.upper()}"
    elif algo == "ppo_mask":
        reference = (
            f"{'tune.algorithms.compiled:Compiled' if engine == 'compiled' else 'sb3_contrib:'}MaskablePPO"
        )
    elif (engine, algo) == ("sb3", "ppo_lstm"):
        reference = "sb3_contrib:RecurrentPPO"
    module, name = reference.split(":")
    return getattr(importlib.import_module(module), name)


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

# CartPole's entry in rl_zoo3/hyperparams/dqn.yml.
ZOO_DQN = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [256, 256]},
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
    rltools: dict[str, Any] | None = None  # the same settings, in its names
    rejax: bool = False
    vector_env: bool = False  # Gymnasium's own, which steps all its envs in numpy
    reference: str = "sb3"

    def make_env(self, engine: str, n_envs: int, seed: int) -> VecEnv:
        fast = engine == "compiled" or (self.algo == "acktr" and engine != "a2c")
        if self.vector_env:
            return VectorForTraining(own_vector(gym.make_vec(self.env_id, n_envs)), None)
        kind = FastVecEnv if fast else DummyVecEnv
        if "NoFrameskip" in self.env_id:
            return VecFrameStack(make_atari_env(self.env_id, n_envs, seed, vec_env_cls=kind), 4)
        env = make_vec_env(self.env_id, n_envs, seed, vec_env_cls=kind)
        if self.normalize:
            return (FastVecNormalize if fast else VecNormalize)(env, gamma=self.params.get("gamma", 0.99))
        return env

    def make_model(self, engine: str, seed: int) -> BaseAlgorithm:
        policy = "MlpLstmPolicy" if self.algo == "ppo_lstm" else "MlpPolicy"
        env = self.make_env(engine, self.n_envs, seed)
        params = {"policy": policy} | copy.deepcopy(self.params)
        has_images = engine == "compiled" and params["policy"] == "CnnPolicy"  # They train on the SB3 engine.
        kind = algorithm_class("fused" if has_images else engine, self.algo)
        model = kind(env=env, seed=seed, device="cpu", **params)
        if has_images:
            speed_up_cnns(model.policy)
        return model


def sized(width: int, batch_size: int) -> dict[str, Any]:
    return {
        "batch_size": batch_size,
        "learning_starts": batch_size,
        "policy_kwargs": {"net_arch": [width] * 2},
    }


def sac_workload(width: int, batch_size: int, steps: int) -> Workload:
    settings = {"HIDDEN_DIM": width, "BATCH_SIZE": batch_size}
    rltools = {f"{net}_{name}": value for net in ("ACTOR", "CRITIC") for name, value in settings.items()}
    name = f"SAC, Pendulum, {width}-{width}, batch {batch_size}"
    params = sized(width, batch_size)
    return Workload(name, "sac", "Pendulum-v1", 1, steps, params, rltools=rltools | {"STEP_LIMIT": steps})


def with_lstm(size: int) -> dict[str, Any]:
    return {"policy": "MlpLstmPolicy", "policy_kwargs": {"lstm_hidden_size": size}}


WIDE = {"policy_kwargs": {"net_arch": [256, 256]}}
RELU_PPO = {"n_steps": 256, "policy_kwargs": {"activation_fn": nn.ReLU}}
RLTOOLS_PPO = {"N_ENVIRONMENTS": 8, "ON_POLICY_RUNNER_STEPS_PER_ENV": 256, "TOTAL_STEP_LIMIT": 16384}
MANY_ENVS = {"n_steps": 32, "n_epochs": 2, "batch_size": 1024}
SMALL_DQN = {"policy_kwargs": {"net_arch": [64, 64]}}
# The entry for Atari in rl_zoo3/hyperparams/ppo.yml.
ZOO_ATARI = {"policy": "CnnPolicy", "n_steps": 128, "n_epochs": 4, "batch_size": 256, "ent_coef": 0.01}
HINDSIGHT = {"policy": "MultiInputPolicy", "replay_buffer_class": HerReplayBuffer} | sized(64, 128)
WORKLOADS = [
    Workload("PPO-LSTM, CartPoleNoVel, Zoo", "ppo_lstm", "CartPoleNoVel-v1", 8, 4096, ZOO_CARTPOLE, True),
    Workload("PPO-LSTM, PendulumNoVel, Zoo", "ppo_lstm", "PendulumNoVel-v1", 4, 4096, ZOO_PENDULUM, True),
    Workload("PPO-LSTM, CartPoleNoVel, defaults, 8 envs", "ppo_lstm", "CartPoleNoVel-v1", 8, 2048),
    Workload("PPO, CartPole, defaults, 8 envs", "ppo", "CartPole-v1", 8, 16384),
    Workload("PPO, Pendulum, defaults, 1 env", "ppo", "Pendulum-v1", 1, 8192),
    Workload(
        "PPO, Pendulum, ReLU, 8 envs, 256 steps", "ppo", "Pendulum-v1", 8, 16384, RELU_PPO, False, RLTOOLS_PPO
    ),
    Workload(
        "PPO, CartPole, 256 envs, 32 steps",
        "ppo",
        "CartPole-v1",
        256,
        262144,
        MANY_ENVS,
        rejax=True,
        vector_env=True,
    ),
    Workload(
        "PPO, CartPole, 8 envs, 256 steps",
        "ppo",
        "CartPole-v1",
        8,
        32768,
        {"n_steps": 256},
        rejax=True,
        vector_env=True,
    ),
    Workload("PPO, Pong, NatureCNN, Zoo", "ppo", "PongNoFrameskip-v4", 8, 2048, ZOO_ATARI),
    Workload("A2C, CartPole, defaults, 8 envs", "a2c", "CartPole-v1", 8, 32000),
    Workload("PPO, Acrobot, defaults, 8 envs", "ppo", "Acrobot-v1", 8, 16384),
    Workload("PPO, CartPole, 256-256 network, 8 envs", "ppo", "CartPole-v1", 8, 16384, WIDE),
    Workload("MaskablePPO, Knapsack, defaults, 8 envs", "ppo_mask", "Knapsack-v0", 8, 16384),
    sac_workload(64, 128, 2000),
    sac_workload(256, 256, 1000),
    Workload("SAC with HER, ReachGoal, 64-64, batch 128", "sac", "ReachGoal-v0", 1, 1000, HINDSIGHT),
    Workload("TQC, Pendulum, 64-64, batch 128", "tqc", "Pendulum-v1", 1, 1000, sized(64, 128)),
    Workload("TD3, Pendulum, 64-64, batch 128", "td3", "Pendulum-v1", 1, 2000, sized(64, 128)),
    Workload("DQN, CartPole, defaults", "dqn", "CartPole-v1", 1, 20000),
    Workload("DQN, CartPole, Zoo", "dqn", "CartPole-v1", 1, 8192, ZOO_DQN),
    Workload(
        "DQN, MountainCar, 64-64, 2 normalised envs", "dqn", "MountainCar-v0", 2, 20000, SMALL_DQN, True
    ),
    Workload("QR-DQN, CartPole, defaults", "qrdqn", "CartPole-v1", 1, 2000),
    Workload("ACKTR, CartPole, 8 envs, MLP", "acktr", "CartPole-v1", 8, 48000, reference="a2c"),
    Workload("ACKTR, CartPole, 8 envs, LSTM of 32", "acktr", "CartPole-v1", 8, 24000, with_lstm(32)),
    Workload("ACKTR, CartPole, 8 envs, LSTM of 256", "acktr", "CartPole-v1", 8, 8000, with_lstm(256)),
]


class UnitActions(gym.Wrapper):
    """RLtools takes only actions from -1 to 1. Gymnasium's RescaleAction would cost it more time than this."""

    def __init__(self, env_id: str) -> None:
        super().__init__(gym.make(env_id))
        self.bound = self.env.action_space.high
        self.action_space = gym.spaces.Box(-1, 1, self.bound.shape, np.float32)

    def step(self, action: np.ndarray) -> Any:
        return self.env.step(action * self.bound)


@contextlib.contextmanager
def output_to_stderr() -> Iterator[None]:
    """RLtools prints from C++."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


@functools.cache
def compiled_rltools(index: int) -> Any:
    workload = WORKLOADS[index]
    build = getattr(importlib.import_module("rltools"), workload.algo.upper())
    make_env = functools.partial(UnitActions, workload.env_id)
    return build(make_env, interface_name=f"tune_{index}", enable_evaluation=False, **workload.rltools)


def rltools_steps_per_second(workload: Workload, seed: int) -> float:
    with output_to_stderr():
        state = compiled_rltools(WORKLOADS.index(workload)).State(seed)
        start = time.process_time()
        while not state.step():
            pass
        return workload.steps / (time.process_time() - start)


@functools.cache
def compiled_rejax(index: int) -> Callable[[int], None]:
    """SB3's network and settings on gymnax's form of the env, which is compiled too. Nothing is evaluated."""
    jax, rejax = map(importlib.import_module, ("jax", "rejax"))
    workload = WORKLOADS[index]
    settings = {"n_epochs": 10, "batch_size": 64} | workload.params
    algorithm = rejax.PPO.create(
        env=workload.env_id,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
        num_envs=workload.n_envs,
        num_steps=settings["n_steps"],
        num_epochs=settings["n_epochs"],
        num_minibatches=workload.n_envs * settings["n_steps"] // settings["batch_size"],
        total_timesteps=workload.steps,
        eval_freq=workload.steps,
        skip_initial_evaluation=True,
        ent_coef=0.0,
        max_grad_norm=0.5,
    ).replace(eval_callback=lambda *_: ())
    train = jax.jit(algorithm.train).lower(jax.random.PRNGKey(0)).compile()
    return lambda seed: jax.block_until_ready(train(jax.random.PRNGKey(seed)))


def rejax_steps_per_second(workload: Workload, seed: int) -> float:
    train = compiled_rejax(WORKLOADS.index(workload))
    start = time.process_time()
    train(seed)
    return workload.steps / (time.process_time() - start)


def steps_per_second(workload: Workload, engine: str, seed: int) -> float:
    model = workload.make_model(engine, seed)
    if engine == "sbx":
        # JAX compiles during a model's first updates, and no engine is charged for compiling.
        model.learn(1).learn(1)
    gc.collect()
    start = time.process_time()
    model.learn(workload.steps)
    return model.num_timesteps / (time.process_time() - start)


def race(workload: Workload, seed: int, with_sb3: bool) -> dict[str, float]:
    """Each engine's speed. The short runs are timed on both sides of SB3's, to even out drift."""
    quick = {"compiled": lambda: steps_per_second(workload, "compiled", seed)}
    if workload.rltools and importlib.util.find_spec("rltools"):
        quick["RLtools"] = lambda: rltools_steps_per_second(workload, seed)
    if workload.rejax and importlib.util.find_spec("rejax"):
        quick["rejax"] = lambda: rejax_steps_per_second(workload, seed)
    before = {engine: run() for engine, run in quick.items()}
    speeds = {"SB3": steps_per_second(workload, workload.reference, seed)} if with_sb3 else {}
    speeds |= {engine: statistics.harmonic_mean([before[engine], run()]) for engine, run in quick.items()}
    if workload.algo == "ppo" and "policy" not in workload.params and importlib.util.find_spec("sbx"):
        speeds["SBX"] = steps_per_second(workload, "sbx", seed)
    return speeds


def table_row(workload: Workload, repeats: int, with_sb3: bool) -> str:
    runs = [race(workload, seed, with_sb3) for seed in range(repeats)]

    def times_as_fast_as(engine: str) -> str:
        ratios = [run["compiled"] / run[engine] for run in runs]
        return f"{statistics.median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g})"

    speed = statistics.median(run["compiled"] for run in runs)
    peers = ", ".join(
        f"{peer} {times_as_fast_as(peer)}" for peer in runs[0] if peer not in ("compiled", "SB3")
    )
    return f"| {workload.name} | {speed:,.0f} | {times_as_fast_as('SB3') if with_sb3 else ''} | {peers} |"


WARM_UP = """
import sys, time, psutil
from tune.algorithms.compiled import warm_up
start, before = time.process_time(), psutil.Process().memory_info().rss
warm_up(*sys.argv[1:])
print(f"{time.process_time() - start:.1f} s, {(psutil.Process().memory_info().rss - before) / 1e6:.0f} MB")
"""


def print_warm_up_times() -> None:
    for algo in (["ppo"], ["sac"], []):
        with tempfile.TemporaryDirectory() as cache:
            for label in ("first compile:", "load from the cache:"):
                print(*algo or ["all"], label, end=" ", flush=True)
                environment = os.environ | {"NUMBA_CACHE_DIR": cache}
                subprocess.run([sys.executable, "-c", WARM_UP, *algo], env=environment, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="run the workloads whose name holds this text")
    parser.add_argument("--repeats", type=int, default=3, help="seeds for each workload; medians are shown")
    parser.add_argument(
        "--without-sb3", action="store_true", help="leave out SB3, which takes most of the time"
    )
    parser.add_argument("--first-compile", action="store_true", help="also time compiling the kernels")
    arguments = parser.parse_args()
    if importlib.util.find_spec("jax") and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # JAX has no setting for its thread count
    warm_up()
    print("| Workload | Steps/s | Times SB3 | Times a peer |\n| --- | --- | --- | --- |", flush=True)
    for workload in WORKLOADS:
        if arguments.only in workload.name:
            print(table_row(workload, arguments.repeats, not arguments.without_sb3), flush=True)
    if arguments.first_compile:
        print_warm_up_times()


if __name__ == "__main__":
    main()
