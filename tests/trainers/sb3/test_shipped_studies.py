"""Every algorithm of the catalogue, from a search to its retrained export."""

import io
import math
import zipfile
from pathlib import Path

import pytest
import torch
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.save_util import load_from_zip_file

from tests.support.studies import tiny, toy_env
from tune.core.records import Evaluation, RunResult, RunSpec
from tune.study.loading import load_study
from tune.study.shipped import shipped_studies
from tune.trainers.sb3.catalogue import ALGORITHMS

pytestmark = pytest.mark.slow

SHORT = ["budget.trials=1", "budget.timesteps=64", "evaluation={count: 2, episodes: 2}", "confirm=false"]
ON_ONE_ENV = [name for name in shipped_studies() if name != "ppo-suite"]
NO_PPO_PARAMS = {"n_steps": None, "n_epochs": None}


def retrain(fork_server, path):
    """Its rewards, and the files of its run folder."""
    file = load_study(path)
    child = fork_server.launch(
        RunSpec(file.space.fixed_config(), file.workdir, Path.cwd(), keep_below_cost=math.inf)
    )
    rewards = []
    while not isinstance(message := child.receive(1), RunResult):
        rewards += [message.score] if isinstance(message, Evaluation) else []
    with zipfile.ZipFile(message.agent) as agent:
        return rewards, {name: agent.read(name) for name in agent.namelist()}


def weights_in(model):
    return torch.cat(
        [values.flatten() for values in load_from_zip_file(model, load_data=False)[1]["policy"].values()]
    )


def test_every_algorithm_has_a_shipped_study():
    assert {algorithm.space for algorithm in ALGORITHMS.values()} <= set(shipped_studies())


@pytest.mark.parametrize("name", ON_ONE_ENV)
def test_a_trial_exports_and_retrains_to_the_same_weights(search, fork_server, name):
    study = search(name, overrides=SHORT)
    (trial,) = study.trials()
    assert trial.outcome == "completed", trial.reason
    study.export("best.yaml")
    study.export_model("agent")
    rewards, files = retrain(fork_server, "best.yaml")
    assert rewards == trial.rewards
    assert torch.equal(weights_in(io.BytesIO(files["final.zip"])), weights_in("agent/final.zip"))
    assert study.load_agent().model._n_updates > 0


def test_each_task_of_the_suite_retrains_to_the_same_weights(search, fork_server):
    lengths = [f"tasks.{task}.budget.timesteps=128" for task in ("cartpole", "pendulum")]
    study = search("ppo-suite", overrides=[*SHORT, *lengths])
    study.export_model("agents")
    for run in study.runs():
        study.export("best.yaml", task=run.task)
        rewards, files = retrain(fork_server, "best.yaml")
        assert rewards == run.rewards
        assert torch.equal(
            weights_in(io.BytesIO(files["final.zip"])), weights_in(f"agents/{run.task}/final.zip")
        )
    assert list(study.trials()[0].tasks) == ["cartpole", "acrobot", "pendulum"]


def test_the_algorithm_is_searched_with_its_own_space(search):
    queue = "enqueue=[{algo: ppo}, {algo: acktr}]"
    ppo, acktr = search("ppo-vs-acktr", overrides=[*SHORT, "budget.trials=2", queue]).trials()
    assert (ppo.config["algo"], acktr.config["algo"]) == ("ppo", "acktr")
    assert {"gamma", "ppo.n_epochs"} <= ppo.params.keys()
    assert not any(name.startswith("ppo.") for name in acktr.params)
    assert acktr.config["params"]["kfac_clip"] == acktr.params["acktr.kfac_clip"]


@pytest.mark.parametrize(
    ("kind", "noise_class"),
    [("normal", NormalActionNoise), ("ornstein-uhlenbeck", OrnsteinUhlenbeckActionNoise)],
)
def test_action_noise_reaches_the_model(search, kind, noise_class):
    study = search("td3", overrides=[*SHORT, f"params.noise_type={kind}", "params.noise_std=0.3"])
    noise = study.load_agent().model.action_noise
    assert (type(noise), noise._sigma.tolist()) == (noise_class, [0.3])


def test_masks_apply_in_evaluation(search):
    evaluation = "evaluation={count: 2, episodes: 20, deterministic: false, record: [{info: invalid}]}"
    assert search("ppo-mask", overrides=[*SHORT, evaluation]).trials()[0].metrics["invalid"] == [0, 0]


def test_algo_can_be_an_import_path(search):
    study = search(tiny(algo="stable_baselines3:A2C", params={"n_epochs": None}, budget={"trials": 1}))
    assert type(study.load_agent().model).__name__ == "A2C"


def test_ppo2_settings_build_the_matching_model(search, caplog):
    params = NO_PPO_PARAMS | {"policy": "MlpLnLstmPolicy", "noptepochs": 2, "nminibatches": 2, "nprocs": 4}
    params["policy_kwargs"] = {"n_lstm": 8, "act_fun": "tf.nn.relu", "net_arch": [16, "lstm", {"vf": [4]}]}
    model = search(tiny(algo="ppo2", params=params, budget={"trials": 1})).load_agent().model
    assert (model.n_steps, model.batch_size, model.n_epochs, model.vf_coef) == (128, 128, 2, 0.25)
    assert (type(model.policy).__name__, model.policy.lstm_output_dim) == ("MlpLnLstmPolicy", 8)
    assert model.policy.net_arch == {"pi": [16], "vf": [16, 4]}
    assert "nprocs no longer means anything" in caplog.text


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
def test_a_numerical_failure_in_acktr_ends_only_its_trial(search, policy):
    pays = [1e7, 1e30, 1]
    params = {"n_epochs": None, "n_steps": 4, "learning_rate": 0.25, "policy": policy}
    params["policy_kwargs"] = {"lstm_hidden_size": 8} if "Lstm" in policy else {}
    env = toy_env("Toy", pay={"choice": pays}) | {
        "wrappers": [{"tune.envs.hidden_velocity:HideColumns": {"columns": [0]}}]
    }
    study = search(
        tiny(algo="acktr", env=env, params=params, enqueue=[{"env.kwargs.pay": pay} for pay in pays])
    )
    assert [trial.outcome for trial in study.trials()] == ["completed", "diverged", "completed"]
