"""What a job's processes may do, and what is left of them afterwards."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.agents import user_code
from tests.support.commands import wait_for
from tests.support.fork_server import SHARED_SERVER
from tune.core.messages import Overhead
from tune.core.records import Evaluation, RunResult, RunSpec
from tune.trainers.sb3.config import build_config

UNRULY = Path(__file__).parent.parent / "support" / "unruly_envs.py"
NO_EXPERIMENTS = {"normalize": False, "stateful": [], "stagger": 0}  # The first instance is then the run's.


def document(name="Quiet", timesteps=64, **kwargs):
    return {
        "algo": "ppo",
        "env": {"id": f"{UNRULY}:{name}", "kwargs": kwargs, "n_envs": 1, "vectorize": "sync"}
        | NO_EXPERIMENTS,
        "masks": False,
        "params": {"n_steps": 32, "n_epochs": 1},
        "budget": {"timesteps": timesteps},
        "evaluation": {"count": 2, "episodes": 1},
    }


def launch(values, **options):
    return SHARED_SERVER.launch(RunSpec(build_config(values), Path.cwd(), Path.cwd(), **options))


def messages_of(child):
    messages = [child.receive(120)]
    while not isinstance(messages[-1], RunResult):
        messages.append(child.receive(120))
    return messages


def simulators():
    return [int(line) for line in Path("pids").read_text().split()] if Path("pids").exists() else []


def ended(pids):
    return not any(psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie" for pid in pids)


def test_a_signal_without_a_name_is_one_crashed_run():
    number = signal.SIGRTMIN + 1
    last = messages_of(launch(document("Signalled", number=number)))[-1]
    assert last.outcome == "crashed" and f"killed by signal {number}" in last.reason
    assert messages_of(launch(document()))[-1].outcome == "completed"


@pytest.mark.parametrize("daemon", [False, True], ids=["own session", "daemon"])
@pytest.mark.parametrize("number", [0, signal.SIGKILL], ids=["completed", "killed"])
def test_a_simulator_ends_with_its_run(daemon, number):
    messages_of(launch(document("Simulated", daemon=daemon, number=number)))
    assert simulators() and ended(simulators())


def test_a_simulator_ends_when_the_supervisor_is_killed():
    child = launch(document("Simulated", timesteps=10**9))
    simulator = psutil.Process(wait_for(simulators)[0])
    simulator.parent().parent().kill()
    assert messages_of(child)[-1].outcome == "lost"
    wait_for(lambda: ended([simulator.pid]))


def test_jobs_overlap_and_each_stops_alone():
    endless = launch(document("Simulated", timesteps=10**9))
    wait_for(simulators)
    assert messages_of(launch(document()))[-1].outcome == "completed"
    assert not ended(simulators())
    endless.stop()
    messages_of(endless)
    assert ended(simulators())


@pytest.mark.parametrize("vectorize", ["sync", "subprocess"])
def test_overhead_comes_before_each_evaluation_and_holds_the_envs_time(vectorize):
    values = document("Busy", to_build=0.05) | {"test_env": {"kwargs": {"to_reset": 0.05}}}
    values["env"]["vectorize"] = vectorize
    child = launch(values, holdout=True)
    *messages, ended = messages_of(child)
    told = [message for message in messages if isinstance(message, Overhead | Evaluation)]
    assert list(map(type, told)) == [Overhead, Overhead, Evaluation, Overhead, Evaluation, Overhead]
    start, first, second, holdout = (message for message in told if isinstance(message, Overhead))
    assert start.startup_seconds == holdout.startup_seconds >= 0.06  # a live process counts in 10 ms ticks
    assert start.evaluation_seconds == 0
    assert 0.03 <= first.evaluation_seconds <= second.evaluation_seconds - 0.03
    assert holdout.evaluation_seconds >= second.evaluation_seconds + 0.08
    assert ended.cpu_seconds > holdout.startup_seconds + holdout.evaluation_seconds


@pytest.mark.parametrize("algo", ["ppo", "a2c", "acktr", "trpo", "dqn"])
@pytest.mark.parametrize("at", [5, 32], ids=["early", "on the rollout's last step"])
def test_an_agent_that_a_callback_kept_from_any_update_has_no_score(algo, at):
    params = {"learning_starts": 40} if algo == "dqn" else {"n_steps": 32}
    values = document() | {"algo": algo, "params": params, "callbacks": [user_code("StopAt", steps=at)]}
    messages = messages_of(launch(values))
    assert not any(isinstance(message, Evaluation) for message in messages)
    assert messages[-1].reason == f"a callback stopped training at step {at}, before its first update."


def test_an_agent_that_a_callback_stopped_after_an_update_has_a_score():
    messages = messages_of(launch(document() | {"callbacks": [user_code("StopAt", steps=33)]}))
    assert [message.timesteps for message in messages if isinstance(message, Evaluation)] == [32, 33]
    assert messages[-1].outcome == "completed"


@pytest.mark.slow
def test_an_env_that_prints_never_meets_a_broken_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    script = f"import tune; print(tune.train({document('Chatty')!r}).timesteps)"
    done = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=writer, text=True)
    os.close(writer)
    assert (done.returncode, done.stdout) == (0, "64\n")


def test_a_run_shows_each_warning_once_and_all_else_that_its_env_prints(capfd):
    messages_of(launch(document("Nagging")))
    lines = capfd.readouterr().err.splitlines()
    assert (lines.count("WARNING: this is deprecated"), lines.count("WARNING: so is that")) == (1, 1)
    assert lines.count("a step") >= 64 and "" not in lines


@pytest.mark.slow
@pytest.mark.parametrize("how", ["killed", "all signalled", "twice interrupted"])
def test_however_train_is_ended_nothing_outlives_it(how, spawn):
    Path("config.yaml").write_text(json.dumps(document("Simulated", 10**9, hang=how == "twice interrupted")))
    command = spawn("train", "config.yaml", "--out=run")
    wait_for(Path("run/run.json").exists)
    family = [process.pid for process in psutil.Process(command.pid).children(recursive=True)]
    if how == "killed":
        command.kill()
    elif how == "all signalled":
        for pid in [command.pid, *family]:
            with contextlib.suppress(ProcessLookupError):  # the first ones' end may end it
                os.kill(pid, signal.SIGTERM)
    else:
        wait_for(Path("hanging").exists)
        wait_for(lambda: command.send_signal(signal.SIGINT) or command.poll() is not None)
    assert command.wait(60) in {"killed": [-9], "all signalled": [143]}.get(how, [130, -2])
    wait_for(lambda: ended(family))
    assert Path("run/checkpoint.bin").exists() == (how != "twice interrupted")
