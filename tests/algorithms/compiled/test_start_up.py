"""What a training process does without, in order to start sooner."""

import subprocess
import sys
from pathlib import Path

import pytest

import tune
from tune.algorithms.compiled import warm_up

PROGRAM = """
import io, sys, torch
from stable_baselines3 import A2C, PPO
from tune.algorithms import compiled
from tune.algorithms.compiled.kernels import lstm
from tune.algorithms.compiled.kernels import replay
from tune.trainers.sb3.eager_optimizers import keep_optimizers_eager

torch.set_num_threads(1)
if sys.argv[1] == "eager":
    keep_optimizers_eager()
for algorithm in (PPO, A2C, compiled.CompiledPPO):
    algorithm("MlpPolicy", "CartPole-v1", n_steps=64, seed=0).learn(64).save(file := io.BytesIO())
    print(algorithm.load(file).policy.parameters_to_vector().sum())
print("torch._dynamo" in sys.modules, "scipy.linalg" in sys.modules)
print(len(lstm.forward.signatures), len(replay.follow_transitions.signatures))
"""


@pytest.mark.slow
def test_ppo_loads_no_compiler_and_no_other_algorithms_kernels_and_trains_the_same():
    warm_up("ppo")
    root = Path(tune.__file__).parents[1]
    eager, stock = (
        subprocess.check_output([sys.executable, "-c", PROGRAM, mode], cwd=root, text=True).split()
        for mode in ("eager", "stock")
    )
    assert eager == [*stock[:3], "False", "False", "0", "0"]
