"""`hours`, `total_hours` and `train_seconds`, through the ledger. Tests move its clock, and wait for none."""

import pytest
from sqlalchemy import update

import tune
from tests.support.by_hand import carry_out, run_next, take
from tests.support.fork_server import sharing
from tests.support.scripted import paying
from tests.support.studies import tiny
from tune.runtime.worker import heartbeat
from tune.storage import attempts, lengths, tables
from tune.study.loading import load_study


def on_the_clock(search, seconds):
    """Carry out the next run as if it took that long. False if there is none."""
    if (claimed := take(search)) is None:
        return False
    carry_out(search, claimed)
    attempts.update(search.db, claimed.attempt, seconds=seconds(claimed))
    move_back(search.db, seconds(claimed))
    return True


def move_back(db, seconds):
    tries, studies = tables.attempts.c, tables.studies.c
    with db.transaction() as connection:
        connection.execute(update(tables.attempts).values(started_at=tries.started_at - seconds))
        connection.execute(update(tables.studies).values(created_at=studies.created_at - seconds))


def within_an_hour(**confirm):
    return paying(budget={"trials": None, "total_hours": 1}, confirm=confirm)


def used(study):
    return lengths.worked_seconds(study._db, 1, study._stored().created_at)


def test_a_slow_baseline_is_timed_early_and_that_run_counts(scripted_on, any_url):
    search = scripted_on(any_url)
    study = search.submit(within_an_hour(holdout=3, baseline="defaults"))
    while on_the_clock(search, lambda claimed: 450 if claimed.run.phase == "baseline" else 150):
        pass
    status, phases = study.status(), [run.phase for run in study.runs()]
    assert 0.85 * 3600 < used(study) < 3600
    assert phases[:3] == ["search", "baseline", "search"] and phases.count("baseline") == 3
    assert (len(status.confirmed.scores), len(status.confirmed.baseline.scores), status.warnings) == (
        3,
        3,
        [],
    )


def test_what_did_not_fit_is_told_and_more_time_adds_it(scripted):
    study = scripted.submit(within_an_hour(holdout=9))
    while on_the_clock(scripted, lambda claimed: 500):
        pass
    status = study.status()
    scores = len(status.confirmed.scores)
    assert 2 <= scores < 9 and status.extra_runs == status.extra_runs_done
    assert [warning["code"] for warning in status.warnings] == ["out-of-time"]
    assert f"{9 - scores} of the 9 holdout runs" in status.warnings[0]["message"]
    study.confirm(runs=0, workers=0)
    scripted.work()
    assert (len(study.status().confirmed.scores), study.status().warnings) == (9, [])


def test_a_run_that_passes_the_deadline_is_stopped_and_blames_no_config(scripted, monkeypatch):
    study = scripted.submit(within_an_hour())
    monkeypatch.setattr(heartbeat.AwakeClock, "read", lambda self: 3600.0)
    run_next(scripted)
    assert take(scripted) is None
    assert [trial.outcome for trial in study.trials()] == ["interrupted"]
    assert "No trial completed within budget.total_hours" in study.status().reason


@pytest.mark.parametrize("budget", [{"total_hours": 1}, {"trials": 10}])
def test_time_left_is_what_the_study_then_takes(scripted, budget):
    study = scripted.submit(
        paying(budget={"trials": None} | budget, confirm={"holdout": 2, "baseline": True})
    )
    beating = heartbeat.Heartbeat(scripted.db, None, False)
    for _ in range(3):
        on_the_clock(scripted, lambda claimed: 200)
    beating.beat()
    expected, before = study.status().seconds_left, used(study)
    while on_the_clock(scripted, lambda claimed: 200):
        pass
    assert used(study) - before == pytest.approx(expected, rel=0.12)


@pytest.mark.parametrize("key", ["hours", "total_hours"])
def test_a_jump_of_the_clock_uses_no_time(scripted_on, any_url, key):
    search = scripted_on(any_url)
    study = search.submit(paying(budget={"trials": None, key: 1}))
    in_hand = take(search)
    move_back(search.db, 3 * 3600)
    carry_out(search, take(search, "another"))
    carry_out(search, in_hand)
    assert take(search).trial.slot == 2 and study.status().stage == "search"


def test_a_sleep_is_not_counted(monkeypatch):
    times = iter([0.0, 2.0, 10_000.0, 10_003.0])
    monkeypatch.setattr(heartbeat, "time", type("Clock", (), {"monotonic": lambda: next(times)}))
    monkeypatch.setenv("TUNE_HEARTBEAT_SECONDS", "5")
    clock = heartbeat.AwakeClock()
    assert [clock.read() for _ in range(3)] == [2, 2, 5]


def test_time_takes_the_place_of_a_shipped_studys_trials_and_steps():
    def budget(*overrides, **own):
        return load_study({"extends": "ppo", "budget": own}, overrides).space.settings.budget

    assert budget(total_hours=1).total_trials is None
    assert budget("budget.total_hours=1", trials=50).total_trials == 50
    assert budget(train_seconds=5).train_seconds == 5
    assert budget("budget.timesteps=64", train_seconds=5).train_seconds is None
    with pytest.raises(tune.InputError, match="only one of them"):
        budget(train_seconds=5, timesteps=64)


def by_seconds(seconds, **changes):
    return tiny(**{"budget": {"timesteps": None, "train_seconds": seconds, "trials": 2}} | changes)


@pytest.mark.slow
def test_a_quick_config_gets_more_steps_and_its_export_gives_the_same_rewards(search):
    params = {"n_epochs": {"choice": [1, 200]}, "lr_schedule": "linear"}
    queue = [{"n_epochs": 1}, {"n_epochs": 200}]
    study = search(by_seconds(0.5, params=params, enqueue=queue, confirm={"runs": 0, "holdout": 1}))
    quick, slow = (trial.config["budget"] for trial in study.trials())
    assert quick.keys() == {"timesteps"} and quick["timesteps"] > 2 * slow["timesteps"]
    searched, holdout = study.runs()[study.status().confirmed.trial], study.runs()[-1]
    assert searched.steps == holdout.steps and searched.steps[0] == pytest.approx(
        searched.steps[1] / 2, abs=64
    )
    study.export("best.yaml")
    with sharing("tune.api.training"):
        assert tune.train("best.yaml").rewards == searched.rewards


@pytest.mark.slow
def test_each_task_is_timed_and_exported_with_its_own_steps(search):
    tasks = {"timed": {}, "fixed": {"budget": {"timesteps": 128}}}
    study = search(by_seconds(0.2, tasks=tasks, seeds_per_trial=2), overrides=["budget.trials=1"])
    steps = {(run.task, run.steps[-1]) for run in study.runs()}
    exported = study.best_config()
    assert "train_seconds" not in exported["budget"]
    assert steps == {(name, task["budget"]["timesteps"]) for name, task in exported["tasks"].items()}


@pytest.mark.slow
def test_a_config_that_cannot_update_in_its_time_times_out(search):
    (trial,) = search(by_seconds(0.05, params={"n_steps": 10**6}), overrides=["budget.trials=1"]).trials()
    assert trial.outcome == "timed_out" and "train_seconds" in trial.reason
