"""Tasks and richer spaces with real training, from the check to the retrained export."""

import json
import math
import re
from pathlib import Path

import pytest
from stable_baselines3 import PPO

import tune
from tests.support.agents import command, command_json
from tests.support.envs import read_log
from tests.support.studies import ENVS, tiny, toy_env
from tune import InputError
from tune.study.yaml_io import dump_yaml

pytestmark = pytest.mark.slow

SUITE = {
    "pole": {"env": "CartPole-v1", "range": [0, 500]},
    "swing up": {
        "env": {"id": "Pendulum-v1", "max_episode_steps": 20},
        "range": [-200, 0],
        "budget": {"timesteps": 40},
    },
}


@pytest.mark.parametrize(("aggregate", "score"), [("mean", 37.5), ("min", 10), ("iqm", 30)])
def test_each_aggregate_on_envs_with_a_known_answer(search, aggregate, score):
    tasks = {f"{length} steps": {"env": {"kwargs": {"length": length}}} for length in (5, 10, 20, 40)}
    study = search(
        tiny(
            env=toy_env("Toy", pay=2), tasks=tasks, aggregate=aggregate, budget={"trials": 1, "timesteps": 64}
        )
    )
    assert study.trials()[0].cost == -score


def test_the_export_retrains_every_task_and_the_agents_score_as_they_did(search, capfd):
    study = search(tiny(env={"id": None, "normalize": True}, tasks=SUITE, budget={"trials": 1}))
    searched, (trial,) = {run.task: run.rewards for run in study.runs()}, study.trials()
    study.export("best.yaml")
    trained = command_json(capfd, "train", "best.yaml", "--out", "runs")
    assert {result["task"]: result["rewards"] for result in trained} == searched
    assert [result["out"] for result in trained] == ["runs/pole", "runs/swing_up"]

    study.export_model("agents")
    for folder in ("runs", "agents"):
        scores = command_json(capfd, "evaluate", folder)
        assert {score["task"]: score["mean_reward"] for score in scores} == pytest.approx(trial.tasks)
    for arguments in (["evaluate", "agents"], ["train", "runs", "--resume"], ["train", "agents", "--resume"]):
        command(*arguments)
        assert f"mean scaled reward {-trial.cost:.4g} over 2 tasks" in capfd.readouterr().out
    assert study.load_agent(task="swing up").make_env().action_space.shape == (1,)
    for load in (study.load_agent, lambda: tune.load_agent("agents")):
        with pytest.raises(InputError, match="an agent for each task"):
            load()


def test_a_file_whose_tasks_cannot_be_trained_leaves_nothing_behind():
    Path("config.yaml").write_text(
        dump_yaml(tiny(env="Nowhere-v0", params={"learning_rate": 0.1}, tasks={"a": {}}))
    )
    with pytest.raises(InputError, match=r"config\.yaml, line \d+: tasks\.a: env\.id: no env is registered"):
        command("train", "config.yaml", "--out", "runs")
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("changes", "line_holds", "message"),
    [
        (
            {"algo": "dqn", "params": {"n_steps": None, "n_epochs": None}},
            "swing up",
            "it needs Discrete actions",
        ),
        ({"tasks": {"swing up": {"env": "Pendlum-v1"}}}, "Pendlum", "Did you mean 'Pendulum-v1'"),
        ({"tasks": {"swing up": {"env": {"kwargs": {"gg": 1}}}}}, "swing up", "It fails in its first steps"),
        ({"confirm": {"baseline": {"algo": "dqn"}}}, "algo: dqn", "That is on the task swing up"),
        ({"evaluation": {"constraints": [{"info": "risk", "max": 1}]}}, "info: risk", "has the key 'risk'"),
        ({"params": {"lr_schedule": f"{ENVS}:cosin"}}, "lr_schedule", "Did you mean 'cosine'"),
        (
            {"params": {"lr_schedule": "math:sin", "clip_range_schedule": "operator:neg"}},
            "clip_range_s",
            "gave -0.5",
        ),
    ],
)
def test_refused_before_any_trial_with_the_line(search, changes, line_holds, message):
    tasks = {name: SUITE[name] | changes.get("tasks", {}).get(name, {}) for name in SUITE}
    tasks["swing up"]["env"] = (
        SUITE["swing up"]["env"] | changed
        if isinstance(changed := tasks["swing up"]["env"], dict)
        else changed
    )
    text = dump_yaml(tiny(**changes | {"tasks": tasks}))
    Path("s.yaml").write_text(text)
    with pytest.raises(InputError, match=re.escape(message)) as refusal:
        search.submit("s.yaml")
    line = int(re.match(r"s\.yaml, line (\d+):", str(refusal.value))[1])
    assert line_holds in text.splitlines()[line - 1]


def test_a_space_whose_corners_are_invalid_is_accepted_and_require_spares_its_budget(search):
    source = tiny(
        env=toy_env("Averages", short={"int": [2, 30]}, long={"int": [2, 30]}),
        budget={"trials": 4, "timesteps": 64},
    )
    (warning,) = search.submit(source, "unruled").status().warnings
    assert re.search("short must be below long.*`require` can rule them out", warning["message"])
    study = search(source | {"require": ["env.kwargs.short < env.kwargs.long"]})
    assert [trial.outcome for trial in study.trials()] == ["completed"] * 4
    assert study.status().warnings == []


@pytest.mark.parametrize(("algo", "engine"), [("ppo", "compiled"), ("ppo", "sb3"), ("acktr", "auto")])
def test_a_function_of_the_users_schedules_the_rate(search, tmp_path, algo, engine):
    log = tmp_path / "log"
    params = {"learning_rate": 0.01, "lr_schedule": f"{ENVS}:cosine", "n_epochs": None}
    changes = {"params": params, "callbacks": [{f"{ENVS}:Spy": {"log": str(log)}}], "budget": {"trials": 1}}
    study = search(tiny(algo=algo, engine=engine, **changes))
    expected = [0.01 * (1 + math.cos(math.pi * done / 4)) / 2 for done in range(4)]
    assert [seen["rate"] for seen in read_log(log)[-4:]] == pytest.approx(expected)
    assert study.load_agent().model.lr_schedule(0.5) == pytest.approx(expected[1])
    if algo == "ppo":
        study.export_model("agent")
        assert "cosine" not in json.dumps(PPO.load("agent/final.zip").lr_schedule, default=repr)
