import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from matplotlib.image import imread
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.agents import (
    AGENT_ENVS,
    command,
    command_json,
    drift,
    recorded_rewards,
    trained,
    user_code,
    write_config,
)
from tests.support.commands import tune
from tests.support.studies import tiny, toy_env
from tune import InputError, TuneError, load_agent
from tune.storage.folders.folder_plan import planned_run
from tune.storage.folders.run_folder import pack
from tune.storage.folders.writing import write_document
from tune.study.bundling import collect_bundle
from tune.study.loading import load_study


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_run_fills_a_numbered_folder_and_prints_only_its_result(capfd):
    Path("runs/ppo_4").mkdir(parents=True)
    result = command_json(capfd, "train", write_config(env=drift(noisy=True)), "--tensorboard")
    rewards = result.pop("rewards")
    assert result.pop("train_cpu_seconds") > 0
    assert result == {"cost": -max(rewards), "timesteps": 128, "engine": "compiled", "out": "runs/ppo_5"}
    folder = Path("runs/ppo_5")
    assert {path.name for path in folder.iterdir() if path.is_file()} == {
        *("config.yaml", "run.json", "evaluations.csv", "learning_curve.png"),
        *("model.zip", "vecnormalize.pkl", "final.zip", "final_vecnormalize.pkl"),
    }
    rows = list(csv.DictReader((folder / "evaluations.csv").read_text().splitlines()))
    assert [(int(row["timesteps"]), float(row["mean_reward"])) for row in rows] == list(
        zip([32, 64, 96, 128], rewards, strict=True)
    )
    written = load_study(folder / "config.yaml").space.fixed_config()
    assert (written.engine, written.device, written.params["batch_size"]) == ("compiled", "cpu", 32)
    assert imread(folder / "learning_curve.png").std() > 0.05
    logged = EventAccumulator(str(folder / "tensorboard")).Reload()
    assert [event.value for event in logged.Scalars("eval/mean_reward")] == pytest.approx(rewards)
    assert {"rollout/ep_rew_mean", "train/value_loss"} <= set(logged.Tags()["scalars"])


@pytest.mark.slow
def test_an_export_trains_to_its_trials_rewards_with_the_trials_gamma(search, capfd):
    """Cases 7 and 8."""
    params = {
        "learning_rate": 1e-05,
        "lr_schedule": "linear",
        "gamma": {"choice": [0.9, 0.999]},
        "policy_kwargs": {"net_arch": {"choice": {"small": [8], "deep": [8, 8]}}},
    }
    study = search(tiny(env=drift() | {"normalize": True}, params=params))
    study.export("best.yaml")
    best = study.trials()[study.status().best.trial]
    result = command_json(capfd, "train", "best.yaml", "--out", "run")
    assert (result["rewards"], result["cost"]) == (best.rewards, best.cost)
    assert load_agent("run")._statistics.gamma == best.params["gamma"]


def test_several_seeds_each_train_as_they_would_alone(capfd):
    config = write_config()
    first, second = command_json(capfd, "train", config, "--seed=1", "--seed=2", "--workers=2", "--out=all")
    assert [first["out"], second["out"]] == ["all/seed_1", "all/seed_2"]
    assert first["rewards"] != second["rewards"]
    assert command_json(capfd, "train", config, "--seed=2")["rewards"] == second["rewards"]


def test_a_moved_folder_trains_again_without_the_original_code(capfd):
    Path("project").mkdir()
    shutil.copy(AGENT_ENVS, "project/my_env.py")
    config = write_config(path="project/study.yaml", env={"id": "my_env.py:Drift"})
    rewards = command_json(capfd, "train", config, "--out", "run")["rewards"]
    shutil.rmtree("project")
    Path("run").rename("moved")
    assert command_json(capfd, "train", "moved")["rewards"] == rewards


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["sac", "ppo_lstm"])
def test_resuming_after_ctrl_c_goes_on_with_everything(algo, tmp_path, capfd):
    callbacks = [
        user_code(
            "SignalAt", steps=70, once=f"{tmp_path}/once", target="group" if algo == "sac" else "parent"
        ),
        user_code("StateAtStart", folder=str(tmp_path)),
    ]
    config = write_config(algo, callbacks=callbacks, params={"learning_rate": 0.01, "lr_schedule": "linear"})
    if algo == "sac":
        sets = ["--set=env.vectorize=subprocess", "--set=env.kwargs.noisy=true"]
        stopped = tune("train", config, "--out=run", *sets, expect=130, start_new_session=True)
        assert stopped.stdout == ""
        assert "tune train run --resume" in stopped.stderr
    else:
        assert command("train", config, "--out=run") == 130
    before, saved = recorded_rewards("run"), load_agent("run/final.zip")
    # An on-policy run goes back to the start of the rollout that it had not yet learnt from.
    steps = 74 if algo == "sac" else 64
    assert (len(before), saved.model.num_timesteps) == (2, steps)
    with pytest.raises(InputError, match="holds an unfinished run"):
        command("train", config, "--out=run")

    result = command_json(capfd, "train", "run", "--resume")
    assert (result["rewards"][:2], len(result["rewards"])) == (before, 4)
    assert 128 <= result["timesteps"] < 128 + 16  # less than a rollout past the budget
    assert not Path("run/checkpoint.bin").exists()
    state = torch.load(f"state-{steps}.pt", weights_only=False)
    optimizer = "critic.optimizer" if algo == "sac" else "policy.optimizer"
    held, expected = state["parameters"], saved.model.get_parameters()
    torch.testing.assert_close(held["policy"], expected["policy"], rtol=0, atol=0)
    torch.testing.assert_close(held[optimizer]["state"], expected[optimizer]["state"], rtol=0, atol=0)
    updates = state["parameters"][optimizer]["state"][0]["step"]
    assert load_agent("run/final.zip").model.get_parameters()[optimizer]["state"][0]["step"] > updates > 0
    # A run of so few updates reads its schedule as of the rollout before.
    assert state["rate"] == pytest.approx(0.01 * (1 - (steps - (16 if algo == "sac" else 32)) / 128))
    assert state["statistics_count"] == pytest.approx(saved._statistics.obs_rms.count + 2)  # and one reset
    assert state["buffer_size"] == (36 if algo == "sac" else None)  # steps of both envs


@pytest.mark.slow
def test_a_killed_run_resumes_from_its_periodic_checkpoint(tmp_path, capfd):
    killer = user_code("SignalAt", steps=70, once=f"{tmp_path}/once", name="SIGKILL", target="self")
    config = write_config(callbacks=[killer], budget={"checkpoint_seconds": 1e-9})
    with pytest.raises(TuneError, match=r"killed by SIGKILL.*best agent so far is saved"):
        command("train", config, "--out=run", "--resume")
    before = contents("run")
    with pytest.raises(InputError, match="started with another config"):
        command("train", config, "--out=run", "--resume", "--set=params.gamma=0.5")
    written = Path("run/config.yaml")
    written.write_text(written.read_text().replace("n_epochs: 2", "n_epochs: 3"))
    with pytest.raises(InputError, match="has been edited"):
        command("train", "run", "--resume")
    written.write_bytes(before[written])
    checkpoint = Path("run/checkpoint.bin")
    whole = before[checkpoint]
    for damaged in (
        b"",
        b"torn",
        pack(Path("empty.zip"), {}).read_bytes(),
        whole[:1000] + bytes(100) + whole[1100:],
    ):
        checkpoint.write_bytes(damaged)
        with pytest.raises(TuneError, match=r"checkpoint\.bin is damaged"):
            command("train", "run", "--resume")
    checkpoint.write_bytes(before[checkpoint])

    result = command_json(capfd, "train", config, "--out=run", "--resume")
    assert result["rewards"][:2] == [
        row["reward"] for row in json.loads(before[Path("run/run.json")])["evaluations"]
    ]
    assert json.loads(Path("run/run.json").read_text())["resumed"] is True
    finished = contents("run")
    assert command_json(capfd, "train", "run", "--resume") == result
    with pytest.raises(InputError, match="already exists and is not empty"):
        command("train", config, "--out=run")
    assert contents("run") == finished


def test_a_folder_in_use_is_refused():
    study = load_study(write_config())
    with planned_run(study, study.space.fixed_config(), Path("run"), resume=False):
        with pytest.raises(TuneError, match="Another `tune train` is writing to run"):
            command("train", "config.yaml", "--out=run", "--resume")
        assert Path("run").is_dir()


def test_the_dashboards_zip_of_a_config_and_its_code_trains(capfd):
    Path("project").mkdir()
    shutil.copy(AGENT_ENVS, "project/my_env.py")
    study = load_study(write_config(path="project/study.yaml", env={"id": "my_env.py:Drift"}))
    document = study.space.fixed_config().to_document()
    write_document(Path("download/best.yaml"), document, [], collect_bundle(document, study.workdir))
    shutil.make_archive("best", "zip", "download")
    rewards = command_json(capfd, "train", "project/study.yaml")["rewards"]
    assert command_json(capfd, "train", "best.zip", "--out=run")["rewards"] == rewards
    assert command_json(capfd, "evaluate", "run")["mean_reward"] == pytest.approx(max(rewards))
    with pytest.raises(InputError, match=r"best\.zip holds a config and no agent"):
        command("evaluate", "best.zip")
    with pytest.raises(InputError, match=r"model\.zip holds no config to train"):
        command("train", "run/model.zip")


def test_a_fault_names_its_place_and_keeps_what_was_learnt():
    with pytest.raises(TuneError, match=r"market.* closed \(envs\.py, line \d+, in fail\)"):
        trained(env=toy_env("Toy", fault="exception", fault_at=40), evaluation={"deterministic": True})
    assert recorded_rewards("run") == [5, 5]
    assert load_agent("run").model.num_timesteps == 64


def test_a_run_that_fails_at_once_leaves_no_folder():
    with pytest.raises(TuneError, match="market"):
        trained(env=toy_env("Toy", fault="exception", fault_at=1))
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ppo"], "still searches"),
        (["config.yaml", "--set=env.id=CartPol-v1"], "--set env.id: .*Did you mean 'CartPole-v1'"),
        (["config.yaml", "--set=params.gama=0.9"], "Did you mean 'gamma'"),
        (
            ["config.yaml", "--set=env.kwargs.actions=discrete"],
            r"config\.yaml, line 1: algo: sac cannot work",
        ),
        (["config.yaml", "--seed=1", "--seed=1"], "same seed twice"),
        (["config.yaml", "--resume"], "needs the run folder"),
        (["config.yaml", "--out=config.yaml"], "is a file"),
        ([".", "--resume"], "holds no run to resume"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(arguments, message):
    write_config("sac")
    with pytest.raises(InputError, match=message):
        command("train", *arguments)
    assert list(contents(".")) == [Path("config.yaml")]
    assert not list(Path().glob("runs/*"))
