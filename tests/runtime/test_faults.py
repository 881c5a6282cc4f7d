"""Real worker processes under real signals and outages."""

import contextlib
import os
import resource
import shlex
import signal
import subprocess
import time
import zipfile
from pathlib import Path

import psutil
import pytest

from tests.support.commands import TUNE, need, tune, wait_for
from tests.support.envs import read_log
from tests.support.postgres import INSTALL_HINT, PASSWORD, Postgres, find_binaries
from tests.support.studies import ENVS, tiny, toy_env
from tune.core.machine import THREAD_VARIABLES
from tune.storage import runs, studies
from tune.storage.artifacts import kept
from tune.storage.artifacts.contents import ContentGone
from tune.storage.outages import retry_on_outage

pytestmark = pytest.mark.slow
QUICK_BEATS = {"TUNE_HEARTBEAT_SECONDS": "0.5"}


@pytest.fixture
def gated(tmp_path):
    """Studies whose trials stand still after their first evaluation, until `open` is called."""

    class Gate:
        log, path = tmp_path / "log", tmp_path / "gate"

        def study(self, trials, vectorize="sync", **changes):
            env = toy_env("Gated", gate=str(self.path), log=str(self.log), fault_at=150)
            budget = {"trials": trials} | changes.pop("budget", {})
            return tiny(env=env | {"n_envs": 1, "vectorize": vectorize}, budget=budget, **changes)

        def wait_for(self, arrivals):
            wait_for(lambda: len(read_log(self.log, "waiting")) >= arrivals)

        def open(self):
            self.path.touch()

    return Gate()


@pytest.fixture
def own_postgres():
    need(find_binaries(), INSTALL_HINT)
    with Postgres(max_connections=20) as server:
        yield server


def outcomes(study):
    return [trial.outcome for trial in study.trials()]


def gone(processes):
    return not any(process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in processes)


def test_terminated_and_killed_workers_configs_run_again_at_no_cost(
    searcher_on, any_url, spawn, gated, monkeypatch
):
    search = searcher_on(any_url)
    study = search.submit(gated.study(2, "subprocess"))
    termed, killed = (spawn("worker", "--storage", any_url, env=QUICK_BEATS) for _ in range(2))
    gated.wait_for(2)
    descendants = [
        child for worker in (termed, killed) for child in psutil.Process(worker.pid).children(True)
    ]
    assert (
        len(descendants) == 10
    )  # Each has a fork server, a supervisor, a child, a train env and a test env.
    assert {worker.pid for worker in study.status().workers} == {termed.pid, killed.pid}
    termed.terminate()
    killed.kill()
    assert termed.wait(60) == 0
    wait_for(lambda: gone(descendants))

    gated.open()
    monkeypatch.setenv("TUNE_HEARTBEAT_SECONDS", "0.5")
    search.work()  # it must outwait the killed worker's grace period
    trials = study.trials()
    assert sorted(outcomes(study)[:2]) == ["interrupted", "lost"]
    assert outcomes(study)[2:] == ["completed", "completed"]
    for retry in trials[2:]:
        assert (retry.config, retry.params) == (trials[retry.retry_of].config, trials[retry.retry_of].params)


def test_a_frozen_worker_drops_its_lost_trial_and_goes_on(searcher_on, postgres_url, spawn, gated):
    study = searcher_on(postgres_url).submit(gated.study(2))
    frozen, other = (
        spawn("worker", "--study=study", "--storage", postgres_url, env=QUICK_BEATS) for _ in range(2)
    )
    gated.wait_for(2)
    frozen.send_signal(signal.SIGSTOP)
    wait_for(lambda: "lost" in outcomes(study))
    frozen.send_signal(signal.SIGCONT)
    gated.wait_for(3)
    gated.open()
    assert (frozen.wait(120), other.wait(120)) == (0, 0)
    assert "is dropped" in frozen.log.read_text()
    assert sorted(outcomes(study)) == ["completed", "completed", "lost"]
    assert f"-{frozen.pid}-" in study.trials()[2].worker


def test_a_retry_resumes_from_its_checkpoint(search, sqlite_url, spawn, gated, tmp_path):
    spied = tmp_path / "spied"
    callbacks = [{f"{ENVS}:Spy": {"log": str(spied)}}]
    params = {"learning_rate": 0.01, "lr_schedule": "linear"}
    study = search.submit(
        gated.study(1, budget={"checkpoint_seconds": 1e-6}, callbacks=callbacks, params=params)
    )
    worker = spawn("worker", "--storage", sqlite_url)
    gated.wait_for(1)
    (run,) = runs.all_of(search.db, 1)

    def summary():
        with contextlib.suppress(ContentGone):  # a later one has replaced it
            if checkpoint := kept.open_of_run(search.db, run.id, "checkpoint"):
                return zipfile.ZipFile(checkpoint).read("run.json")
        return b""

    wait_for(lambda: b'"timesteps": 128' in summary())
    worker.terminate()
    worker.wait(60)
    gated.open()
    search.work()
    first, retry = study.trials()
    assert (first.outcome, retry.outcome, retry.resumed, retry.timesteps) == (
        "interrupted",
        "completed",
        True,
        256,
    )
    assert retry.rewards == [5, 5]
    rates = [seen["rate"] for seen in read_log(spied) if seen["rate"] < 0.009]  # not the checks' rollouts
    assert rates == pytest.approx([0.01 * left / 8 for left in range(7, 0, -1)])  # none ran twice


def test_a_twenty_second_outage_loses_nothing(own_postgres, searcher_on, spawn, gated):
    url = own_postgres.new_database()
    study = searcher_on(url).submit(gated.study(3))
    early = spawn("worker", "--study=study", "--storage", url, env=QUICK_BEATS)
    gated.wait_for(1)
    own_postgres.stop()
    gated.open()
    closed = len(read_log(gated.log, "close"))
    late = spawn("worker", "--study=study", "--storage", url, env=QUICK_BEATS)
    time.sleep(20)
    wait_for(lambda: len(read_log(gated.log, "close")) == closed + 2)  # training went on to its end
    wait_for(lambda: "Waiting for it" in late.log.read_text())
    own_postgres.start()
    assert (early.wait(120), late.wait(120)) == (0, 0)
    assert retry_on_outage(lambda: outcomes(study)) == ["completed"] * 3
    assert study.load_agent(trial=0).model.num_timesteps == 256


def test_a_hundred_trials_fit_in_twenty_connections(own_postgres, searcher_on, spawn):
    url = own_postgres.new_database()
    changes = {"budget": {"trials": 100, "timesteps": 64}, "evaluation": {"count": 1, "episodes": 1}}
    study = searcher_on(url).submit(tiny(env=toy_env("Toy"), sampler="random", keep={"agents": 0}, **changes))
    workers = [
        spawn("worker", "--study=study", "--storage", f"{url}?application_name=worker") for _ in range(2)
    ]
    counts = []
    wait_for(
        lambda: len(study.status().workers) == 2
    )  # past the connection that each opens to see the schema
    while any(worker.poll() is None for worker in workers):
        counts += own_postgres.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'worker'")[
            0
        ]
        time.sleep(0.3)
    assert outcomes(study) == ["completed"] * 100
    assert 0 < max(counts) <= 2 * 2


def test_a_wrong_password_fails_at_once(postgres_url):
    refusal = tune("worker", "--storage", postgres_url.replace(PASSWORD, "guess"), expect=2).stderr
    assert "password authentication failed" in refusal
    assert "guess" not in refusal


def test_memory_descriptors_and_processes_stay_flat(search, sqlite_url, spawn, tmp_path):
    log = tmp_path / "log"
    env = toy_env(
        "Toy", log=str(log), pay={"int": [1, 9]}, fault={"choice": ["none", "exception"]}, fault_at=4
    )
    env |= {"n_envs": 4, "vectorize": "subprocess"}
    queue = [{"env.kwargs.pay": pay, "env.kwargs.fault": "none"} for pay in (9, 8, 9)]
    test_env = {"n_envs": 1, "kwargs": {"hold_mb": 100, "fault": "none"}}
    changes = {"evaluation": {"count": 5}, "pruner": "auto", "sampler": "random", "enqueue": queue}
    source = tiny(
        env=env, test_env=test_env, params={"n_steps": 8}, budget={"trials": 3, "timesteps": 320}, **changes
    )
    study = search.submit(source)
    unset = {name: value for name, value in os.environ.items() if name not in THREAD_VARIABLES}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", unset)
        worker = spawn(
            "worker",
            "--storage",
            sqlite_url,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)),
        )

    def use_at_end():
        wait_for(lambda: study.status().finished, 300)
        family = [psutil.Process(worker.pid), *psutil.Process(worker.pid).children(recursive=True)]
        return len(family), sum(p.num_fds() for p in family), sum(p.memory_info().rss for p in family) >> 20

    processes, descriptors, megabytes = use_at_end()
    search.submit(source, overrides=["budget.trials=40"])
    after = use_at_end()
    assert after[0] == processes == 2
    assert after[1] <= descriptors + 2  # its second database connection
    assert after[2] < megabytes + 30
    assert outcomes(study).count("crashed") >= 10
    assert outcomes(study).count("pruned") >= 5
    opened, closed = (sorted(event["pid"] for event in read_log(log, kind)) for kind in ("open", "close"))
    assert opened == closed
    assert {event["threads"] for event in read_log(log, "open")} == {1}


def test_a_worker_shares_itself_and_says_what_it_cannot_run(search, sqlite_url, spawn, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "elsewhere.py").write_text("")
    (tmp_path / "needy.py").write_text(
        f"import sys\nsys.path.append({str(tmp_path / 'lib')!r})\nimport elsewhere\n"
    )
    needy = search.submit(tiny(env="needy:CartPole-v1"), "needy")
    (tmp_path / "lib" / "elsewhere.py").unlink()
    old = search.submit(tiny(), "old")
    studies.update_study(search.db, old._stored(), versions={"gymnasium": "0.29.1"})
    first, second = search.submit(tiny(), "first"), search.submit(tiny(), "second")

    worker = spawn("worker", "--storage", sqlite_url)
    wait_for(lambda: first.status().finished and second.status().finished)
    order = [line.split(":")[0] for line in worker.log.read_text().splitlines() if " completed: " in line]
    assert order == ["first", "second"] * 3
    assert needy.trials() == old.trials() == []
    assert "No module named 'elsewhere'" in needy.status().workers[0].refusal
    assert "0.29.1 in the study" in tune("status", "--study=old", "--storage", sqlite_url).stdout
    assert worker.poll() is None


def test_a_hang_up_interrupts_the_attempt_unless_under_nohup(search, sqlite_url, spawn, gated):
    study = search.submit(gated.study(2))
    command = ["worker", "--study=study", "--storage", sqlite_url]
    # The tests themselves may be running under nohup.
    plain = spawn(*command, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    nohup = spawn(*command, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    gated.wait_for(2)
    for worker in (plain, nohup):
        worker.send_signal(signal.SIGHUP)
    assert plain.wait(60) == 0
    gated.open()
    assert nohup.wait(120) == 0
    assert sorted(outcomes(study)) == ["completed", "completed", "interrupted"]


@pytest.mark.parametrize("room", ["4k", "64k"])
def test_a_full_disk_under_sqlite_is_named(room):
    Path("disk").mkdir()
    mounting = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = f"mount -t tmpfs -o size={room} small disk"
    if subprocess.run([*mounting, mount], capture_output=True).returncode:
        pytest.skip("this user may not mount a small disk")
    start = shlex.join([*TUNE, "start", "--study=ppo", "--storage=sqlite:///disk/tune.db"])
    done = subprocess.run([*mounting, f"{mount} && {start}"], capture_output=True, text=True)
    assert (done.returncode, "Check that its disk has room" in done.stderr) == (2, True), done.stderr
