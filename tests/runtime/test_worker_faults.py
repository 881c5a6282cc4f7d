"""A fault of one study's, or of a worker's own, ends no worker and spends no budget."""

import contextlib
import io
import logging
import subprocess
import sys
import threading
import tracemalloc

import optuna
import pytest

from tests.support.by_hand import carry_out, take
from tests.support.commands import wait_for
from tests.support.scripted import paying
from tune.runtime.worker import local_pool
from tune.runtime.worker.loop import Worker
from tune.runtime.worker.served_study import ServedStudy
from tune.search import plan
from tune.search.optuna_adapter import OptunaPruner
from tune.search.samplers import StudySampler
from tune.storage import attempts


@contextlib.contextmanager
def serving(search):
    worker = Worker(search.db, search.launcher)
    thread = threading.Thread(target=worker.run)
    thread.start()
    try:
        yield worker
        assert thread.is_alive()
    finally:
        worker.shutdown.set()
        thread.join()


@pytest.mark.parametrize("score", ["best", "mean"])
@pytest.mark.parametrize("goal", ["minimize", "maximize"])
def test_the_largest_float_is_a_score_like_any_other(scripted, goal, score):
    sign = 1 if goal == "minimize" else -1
    scripted.launcher.script = lambda config, _: sign * (config.env.kwargs["pay"] or sys.float_info.max)
    evaluation = {"count": 5, "score": score, "metric": {"info": "makespan", "goal": goal}}
    study = scripted(
        paying(0, 0, 7, 0, 9, evaluation=evaluation, pruner="auto", confirm={"runs": 3, "holdout": 2})
    )
    assert [trial.cost for trial in study.trials()[:3]] == [sys.float_info.max, sys.float_info.max, 7]
    assert (study.status().state, study.status().confirmed.trial) == ("finished", 2)
    assert study.report().exists()


@pytest.mark.parametrize(
    ("owner", "name"), [(StudySampler, "draw"), (OptunaPruner, "should_prune"), (plan, "_search")]
)
def test_an_error_in_one_study_halts_it_and_the_worker_serves_the_next(scripted, monkeypatch, owner, name):
    broken, healthy = scripted.submit(paying(1, 2, seed=13), "broken"), scripted.submit(paying(1, 2))
    sound = getattr(owner, name)

    def failing(*arguments):
        spaces = (getattr(each, "study", each) for each in arguments)
        settings = [getattr(getattr(each, "space", each), "settings", None) for each in spaces]
        return 1 / 0 if any(each and each.seed == 13 for each in settings) else sound(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, failing)
        with serving(scripted):
            wait_for(lambda: broken.status().finished and healthy.status().finished)
    assert (healthy.status().state, broken.status().state, broken.status().trials_done) == (
        "finished",
        "halted",
        0,
    )
    assert "ZeroDivisionError" in broken.status().reason
    assert scripted(paying(1, 2, seed=13), "broken").status().outcomes["completed"] == 2


@pytest.mark.slow
def test_a_worker_that_cannot_fork_interrupts_its_attempt_and_says_why(scripted):
    def fail(*_):
        raise OSError(24, "Too many open files")

    study, scripted.launcher.script = scripted.submit(paying(1)), fail
    with serving(scripted):
        wait_for(lambda: any(worker.refusal for worker in study.status().workers))
        status = study.status()
    assert (status.state, status.trials_done, status.outcomes["interrupted"]) == ("running", 0, 1)
    assert "Too many open files" in status.workers[0].refusal


def test_an_attempt_from_before_a_restore_is_dropped(scripted_on, postgres, postgres_url, tmp_path):
    search = scripted_on(postgres_url)
    first, second = search.submit(paying(1), "first"), search.submit(paying(9), "second")
    subprocess.run(
        [postgres.binaries / "pg_dump", "--format=custom", "--file=dump", postgres_url], check=True
    )
    frozen = take(search, "frozen", "first")
    with contextlib.closing(ServedStudy(search.db, frozen.study)) as served:
        served.last_attempt_id = frozen.attempt.id
        subprocess.run(
            [postgres.binaries / "pg_restore", "--clean", "--dbname", postgres_url, "dump"], check=True
        )
        assert "restored" in served.reason_to_check_again()
    other = take(search, "other", "second")
    assert (other.run.id, other.attempt.optuna_id) == (frozen.run.id, frozen.attempt.optuna_id)
    carry_out(search, frozen)
    assert ([trial.params for trial in second.trials()], first.trials()) == ([{}], [])
    carry_out(search, other)
    assert [trial.cost for trial in second.trials()] == [-9]
    assert optuna.load_study(study_name="second", storage=search.db.optuna).best_params["env.kwargs.pay"] == 9


def test_a_line_that_is_drawn_again_and_again_is_shown_in_flat_memory(caplog):
    caplog.set_level(logging.WARNING, "tune")
    output = io.BytesIO((b"\rworking" + b"." * 200) * 20_000 + b"x" * 4_000_000 + b"\ndone\r\n")
    tracemalloc.start()
    local_pool._relay(output)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000
    assert (caplog.messages[0][:7], caplog.messages[-1]) == ("working", "done")
    assert len(caplog.messages) < 20


def test_a_study_that_another_client_deletes_frees_its_worker(scripted):
    scripted.submit(paying(1))
    claimed = take(scripted)
    optuna.delete_study(study_name="study", storage=scripted.db.optuna)
    carry_out(scripted, claimed)
    assert attempts.held_by(scripted.db, "worker") == []
