"""`tune train DIR --more N`."""

import json
from pathlib import Path

import pytest
import torch
from stable_baselines3 import DQN, PPO, SAC

import tune
from tests.support.fork_server import sharing

SMALL = {"policy_kwargs": {"net_arch": [8]}}
QUICK = {"budget": {"timesteps": 256}, "evaluation": {"count": 2, "episodes": 1}}


@pytest.fixture(autouse=True)
def shared_server():
    with sharing("tune.api.training"):
        yield


def trained_on(algo, env, params, more=128, **changes):
    tune.train({"algo": algo, "env": env, "params": SMALL | params} | QUICK | changes, out="first")
    return tune.train("first", more=more, out="second")


def updates_of(optimizer):
    return {int(state["step"]) for state in optimizer.state.values()}


def test_the_optimiser_and_the_step_count_go_on_and_the_first_run_is_untouched(caplog):
    params = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "lr_schedule": "linear"}
    result = trained_on("ppo", {"id": "CartPole-v1", "n_envs": 1, "normalize": True}, params)
    evaluations = json.loads(Path("second/run.json").read_text())["evaluations"]
    assert [each["timesteps"] for each in evaluations] == [320, 384] and result.timesteps == 384
    assert updates_of(PPO.load("first/final.zip").policy.optimizer) == {8}
    assert updates_of(PPO.load("second/final.zip").policy.optimizer) == {12}
    assert "lr_schedule (linear) now spans all 384 steps, and goes on from 67%" in caplog.text
    assert not Path("second/checkpoint.bin").exists()
    assert tune.train("second", more=64).timesteps == 448


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["compiled", "sb3"])
def test_sac_keeps_its_entropy_coefficient_and_refills_its_buffer_before_it_updates(engine, caplog):
    params = {"learning_starts": 16, "batch_size": 16, "learning_rate": 0.01}
    trained_on("sac", "Pendulum-v1", params, more=4, engine=engine)
    first, second = (SAC.load(f"{folder}/final.zip") for folder in ("first", "second"))
    assert first.log_ent_coef < -1 and torch.allclose(first.log_ent_coef, second.log_ent_coef, atol=0.1)
    assert (second.num_timesteps, second._n_updates - first._n_updates) == (260, 4)
    assert "first plays 16 extra steps" in caplog.text


@pytest.mark.slow
def test_the_exploration_rate_falls_on_from_where_it_was():
    params = {"learning_starts": 16, "exploration_fraction": 0.9, "exploration_final_eps": 0.1}
    trained_on("dqn", "CartPole-v1", params, more=768)
    assert DQN.load("second/final.zip").exploration_schedule(1 - 260 / 1024) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("summary", "options", "cause"),
    [
        ({"finished": False}, {}, "has not finished"),
        ({"finished": True}, {}, "has no final.zip"),
        ({"finished": True}, {"overrides": ["params.gamma=0.5"]}, "takes no --set"),
        ({"finished": True}, {"more": 0}, "more"),
    ],
)
def test_what_cannot_go_on_is_refused_with_the_cause(summary, options, cause):
    Path("first").mkdir()
    Path("first/config.yaml").touch()
    Path("first/run.json").write_text(json.dumps({"format": 1} | summary))
    with pytest.raises(tune.InputError, match=cause):
        tune.train("first", **{"more": 5, "out": "second"} | options)
    assert not Path("second").exists()
