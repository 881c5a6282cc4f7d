"""The CUDA paths. They are skipped on a machine with no GPU, CI's included."""

import subprocess
import sys

import pytest
import torch

import tune
from tests.support.agents import command_json
from tests.support.studies import tiny, toy_env

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU"),
]
OFF_POLICY = {"n_steps": None, "n_epochs": None, "learning_starts": 32, "batch_size": 16, "buffer_size": 500}
CASES = {
    "ppo": {"env": {"id": "Pendulum-v1", "normalize": True}, "params": {"use_sde": True}},
    "ppo_lstm": {"params": {"policy_kwargs": {"lstm_hidden_size": 16}}},
    "a2c": {"params": {"n_epochs": None}},
    "acktr": {"params": {"n_epochs": None}},
    "dqn": {"params": OFF_POLICY},
    "sac": {"env": "Pendulum-v1", "params": OFF_POLICY},
    "ars": {"params": {"n_steps": None, "n_epochs": None, "n_delta": 2}},
}


@pytest.mark.parametrize("algo", CASES)
def test_a_study_on_the_gpu_is_confirmed_and_its_export_retrains(search, capfd, algo):
    changes = {"device": "cuda", "budget": {"trials": 1}, "confirm": {"holdout": 1}}
    study = search(tiny(algo=algo, **CASES[algo] | changes))
    (trial,) = study.trials()
    assert (trial.outcome, trial.config["device"], len(study.status().confirmed.scores)) == (
        "completed",
        "cuda",
        1,
    )
    study.export("best.yaml")
    assert command_json(capfd, "train", "best.yaml")["rewards"] == pytest.approx(trial.rewards, rel=1e-4)
    assert study.load_agent().model.device.type == "cuda"


def test_auto_takes_the_gpu_only_for_images_and_their_agent_runs_without_one(search, monkeypatch):
    assert search(tiny(budget={"trials": 1}), "small").best_config()["device"] == "cpu"
    study = search(tiny(env=toy_env("Pixels"), budget={"trials": 1}))
    assert study.best_config()["device"] == "cuda"
    study.export_model("agent")
    assert tune.onnx("agent").inputs[0].name == "observation"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = "import tune; print(tune.load_agent('agent').model.device, tune.evaluate('agent').mean_reward)"
    device, reward = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert (device, float(reward)) == ("cpu", study.status().best.reward)


def test_a_run_on_the_gpu_resumes_from_its_checkpoint(tmp_path):
    env = toy_env("FailsOnce", marker=str(tmp_path / "failed"), fault_at=100)
    source = tiny(algo="dqn", env=env, params=OFF_POLICY | {"learning_rate": 1e-3}, device="cuda")
    with pytest.raises(tune.TuneError, match="RuntimeError"):
        tune.train(source, out="run", overrides=["budget.checkpoint_seconds=1e-6"])
    assert tune.train("run", resume=True).timesteps == 256
