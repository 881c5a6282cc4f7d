"""The commands, run as a user runs them."""

import csv
import io
import os
import shlex
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest

import tune as package
from tests.support.commands import tune, tune_json, wait_for
from tests.support.envs import read_log
from tests.support.postgres import PASSWORD, free_port
from tests.support.studies import tiny, toy_env
from tune.storage.workers import workers_of
from tune.study.loading import load_study
from tune.study.yaml_io import dump_yaml
from tune.trainers.sb3.catalogue import ALGORITHMS
from tune.trainers.sb3.template import study_template

TRIAL_KEYS = {
    "number",
    "state",
    "outcome",
    "reason",
    "cost",
    "rewards",
    "params",
    "config",
    "seed",
    "timesteps",
}


def write_study(**changes):
    Path("s.yaml").write_text(dump_yaml(tiny(**changes)))


@pytest.mark.slow
def test_from_start_to_a_retrained_export_on_postgres(postgres_url, monkeypatch):
    monkeypatch.setenv("TUNE_STORAGE", postgres_url)
    params = {"learning_rate": 1e-05, "lr_schedule": "linear", "gamma": {"choice": [0.9, 0.999]}}
    params["policy_kwargs"] = {"net_arch": {"choice": {"small": [8], "deep": [8, 8]}}}
    write_study(env={"id": "Pendulum-v1", "normalize": True}, params=params)

    started = tune("start", "--study", "s.yaml", "--workers", 2)
    assert "Database: postgresql://tune:***@" in started.stderr
    assert PASSWORD not in started.stderr + started.stdout
    assert "tune export --study s -o best.yaml" in started.stdout
    trials, status = (
        tune_json("trials", "--study=s", "--format=json"),
        tune_json("status", "--study=s", "--json"),
    )
    best = min(trials, key=lambda trial: trial["cost"])
    assert best.keys() >= TRIAL_KEYS | {"cpu_seconds", "worker"}
    assert status["best"] == {"trial": best["number"], "cost": best["cost"], "reward": max(best["rewards"])}
    assert (status["finished"], status["budget"], status["outcomes"]["completed"]) == (True, 3, 3)
    assert status["confirmed"] is None

    exported = tune("export", "--study=s").stdout
    for fact in ("Study: s", f"Trial {best['number']}", f"Seed: {best['seed']}", "stable-baselines3 2."):
        assert fact in exported
    Path("best.yaml").write_text(exported)
    assert tune_json("train", "best.yaml", "--json")["rewards"] == best["rewards"]

    assert "3/3 trials" in tune("start", "--study=s").stdout  # by its stored name
    write_study(seed=1)
    assert "--study s --stored" in tune("start", "--study=s.yaml", expect=2).stderr
    tune("start", "--study=s", "--stored", "--trials=4", "--workers=0")
    assert "3/4" in tune("list").stdout
    tune("delete", "--study=s", expect=2)
    tune("delete", "--study=s", input="n\n", expect=1)
    tune("delete", "--study=s", input="y\n")
    assert "No study named 's'" in tune("status", "--study=s", expect=2).stderr


@pytest.mark.slow
def test_ctrl_c_stops_cleanly_and_the_same_command_resumes(spawn, tmp_path):
    log = tmp_path / "log"
    write_study(
        env=toy_env("Gated", gate=str(tmp_path / "gate"), log=str(log)), confirm={"runs": 1, "holdout": 2}
    )
    one_core = {"preexec_fn": lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})}
    start = spawn("start", "--study", "s.yaml", start_new_session=True, **one_core)
    wait_for(lambda: read_log(log, "waiting"))
    assert len(tune_json("status", "--study=s", "--json")["workers"]) == 1  # There is one for each core.
    descendants = psutil.Process(start.pid).children(recursive=True)
    os.killpg(start.pid, signal.SIGINT)
    assert start.wait(60) == 130
    assert not psutil.wait_procs(descendants, 60)[1]
    assert "3 trials, then 3 extra runs" in start.log.read_text()
    assert "the same command resumes" in start.log.read_text()

    (tmp_path / "gate").touch()
    assert "Confirmed winner: trial" in tune("start", "--study", "s.yaml", "--workers=1").stdout
    trials = tune_json("trials", "--study=s", "--format=json")
    assert [trial["outcome"] for trial in trials] == ["interrupted"] + ["completed"] * 3


@pytest.mark.slow
def test_after_ctrl_c_the_command_that_confirm_prints_adds_nothing(
    search, sqlite_url, spawn, tmp_path, monkeypatch
):
    monkeypatch.setenv("TUNE_STORAGE", sqlite_url)
    log, gate = tmp_path / "log", tmp_path / "gate"
    gate.touch()
    study = search(tiny(env=toy_env("Gated", gate=str(gate), log=str(log)), budget={"trials": 2}), "my study")
    gate.unlink()
    log.unlink()
    confirm = spawn("confirm", "--study=my study", "--runs=2", "--holdout=1", "--workers=1")
    wait_for(lambda: read_log(log, "waiting"))
    confirm.send_signal(signal.SIGINT)
    assert confirm.wait(60) == 130
    gate.touch()
    tune(*shlex.split(confirm.log.read_text().rpartition(": tune ")[2]), "--workers=0")
    search.work("my study")

    listed = tune_json("runs", "--study=my study", "--format=json")
    assert [run["phase"] for run in listed] == ["search"] * 2 + ["confirm"] * 2 + ["holdout"]
    assert listed == [vars(run) for run in study.runs()]
    rows = list(csv.DictReader(io.StringIO(tune("runs", "--study=my study", "--format=csv").stdout)))
    assert [(row["attempts"], row["steps"]) for row in rows[2:4]] == [
        ("2", "[128, 256]"),
        ("1", "[128, 256]"),
    ]
    assert tune("runs", "--study=my study").stdout.splitlines()[-1].split()[:1] == ["holdout"]


@pytest.mark.slow
def test_stop_ends_the_study_on_its_workers_and_start_resumes_it(search, sqlite_url, spawn, tmp_path):
    source = tiny(env=toy_env("Gated", gate=str(tmp_path / "gate"), log=str(tmp_path / "log")))
    study = search.submit(source)
    worker = spawn("worker", "--study=study", "--storage", sqlite_url)
    follower = spawn("--storage", sqlite_url, "status", "--study=study", "--follow")
    wait_for(lambda: read_log(tmp_path / "log", "waiting"))
    assert study.trials()[0].outcome is None
    tune("stop", "--study=study", "--storage", sqlite_url)
    assert (worker.wait(60), follower.wait(60)) == (0, 0)
    assert "study: stopped" in follower.log.read_text()
    (tmp_path / "gate").touch()
    assert search(source).status().outcomes["completed"] == 3


@pytest.mark.slow
def test_eight_workers_and_the_dashboard_start_together_on_an_empty_database(any_url, spawn, searcher_on):
    port = free_port()
    processes = [spawn("worker", "--storage", any_url) for _ in range(8)]
    processes.append(spawn("dashboard", "--port", port, "--storage", any_url))
    search = searcher_on(any_url)
    wait_for(lambda: len(workers_of(search.db, 0, "study")) == 8, 300)
    if search.db.is_sqlite:  # each worker takes seconds to load torch, so all eight train on Postgres only
        for _ in range(7):
            processes[0].terminate()
            assert processes.pop(0).wait(60) == 0
    study = search.submit(tiny(budget={"trials": 2}, engine="sb3"))
    wait_for(lambda: study.status().finished, 300)
    assert [trial.outcome for trial in study.trials()] == ["completed"] * 2
    wait_for(lambda: str(port) in processes[-1].log.read_text())
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/api/studies") as response:
        assert response.read().count(b'"study_name"') == 1
    assert [process.poll() for process in processes] == [None] * len(processes)


@pytest.mark.slow
def test_users_text_stays_text_and_a_failed_study_exits_with_one(search, sqlite_url):
    env = toy_env("Toy", fault="exception", label={"choice": ["=1+1"]})
    search(tiny(env=env, budget={"trials": 1}), "[red]x")
    named = ["--study", "[red]x", "--storage", sqlite_url]
    failure = tune("start", *named, expect=1).stderr
    assert "No trial completed" in failure
    for text in (failure, tune("trials", *named).stdout, tune("status", *named).stdout):
        assert "[bold]market\\x1b[31m closed" in text
    (row,) = csv.DictReader(io.StringIO(tune("trials", *named, "--format=csv").stdout))
    assert (row["env.kwargs.label"], row["outcome"]) == ("'=1+1", "crashed")


@pytest.mark.slow
def test_init_writes_a_study_that_passes_check():
    tune("init", "--env", "Acrobot-v1", "--algo", "a2c")
    assert "gae_lambda" in tune("check", "study.yaml").stdout
    assert "already exists" in tune("init", expect=2).stderr
    assert "ppo-lstm" in tune("spaces").stdout


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_the_template_holds_the_algorithms_shipped_space(algo):
    Path("s.yaml").write_text(study_template(algo, "odd: name", Path()))
    space = load_study("s.yaml").space
    assert space.distributions == load_study(ALGORITHMS[algo].space).space.distributions
    assert space.document["env"]["id"] == "odd: name"


def test_bad_input_exits_with_two_and_a_traceback_needs_debug():
    write_study(budgt=1)
    assert "Did you mean 'budget'?" in tune("start", "--study=s.yaml", expect=2).stderr
    assert "Traceback" in tune("check", "s.yaml", "--debug", expect=2).stderr
    assert "Did you mean 'ppo-lstm'?" in tune("start", "--study=ppo-lsmt", expect=2).stderr
    assert not Path(".tune").exists()


def imported_by(*arguments):
    # A flag, since PYTHONPROFILEIMPORTTIME would also list what the training child imports.
    command = [sys.executable, "-X", "importtime", "-m", "tune", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.split("|")[-1].strip() for line in lines}


def test_help_imports_no_heavy_library():
    imported = imported_by("--help")
    assert "typer" in imported
    assert imported.isdisjoint({"torch", "optuna", "numpy", "sqlalchemy", "pydantic"})


@pytest.mark.slow
def test_a_worker_ends_a_study_without_a_heavy_library():
    study = package.start(tiny(), name="light", workers=0)
    imported = imported_by("worker", "--study=light")
    assert study.status().finished
    assert imported.isdisjoint({"torch", "scipy", "pandas", "optuna_dashboard"})


@pytest.mark.slow
def test_the_python_api_works_in_a_script_without_a_main_guard():
    Path("script.py").write_text(
        f"import sys, tune\nstudy = tune.start({tiny()!r}, name='api', workers=1)\n"
        "print(study.status().best.reward, 'torch' in sys.modules)"
    )
    reward, imported_torch = subprocess.check_output([sys.executable, "script.py"], text=True).split()
    study = package.open_study("api")
    assert (float(reward), imported_torch) == (study.status().best.reward, "False")
    agent = study.load_agent()
    env = agent.make_env()
    assert env.action_space.contains(agent.act(env.reset(seed=0)[0]))
    assert study.best_config() == study.trials()[study.status().best.trial].config
