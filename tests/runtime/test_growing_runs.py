"""`budget.grow`, through the ledger. Tests move its clock, and wait for none."""

import optuna
import pytest

from tests.runtime.test_time_budgets import on_the_clock, used
from tests.support.by_hand import take
from tests.support.scripted import paying
from tune.storage import workers

BUDGET = {"trials": None, "timesteps": None, "total_hours": 1, "train_seconds": 1}


def lucky_when_short(config, evaluation):
    """Short runs score far above long ones, which would show in any ranking of both."""
    return config.env.kwargs["pay"] + (5000 if config.budget.timesteps < 7000 else 0)


def finished(search, **changes):
    search.launcher.script = lucky_when_short
    grow = {"grow": ["train_seconds", "episodes"]}
    changes = {"confirm": {"holdout": 2}, "evaluation": {"episodes": 20}, "budget": BUDGET} | changes
    study = search.submit(paying(**changes | {"budget": changes["budget"] | grow}))
    while on_the_clock(search, lambda claimed: claimed.trial.seconds):
        pass
    return study


def test_only_the_longest_trials_are_ranked_here_and_in_optuna(scripted_on, any_url):
    search = scripted_on(any_url)
    study = finished(search)
    status, completed = study.status(), [trial for trial in study.trials() if trial.outcome == "completed"]
    assert [trial.number for trial in completed] == [status.trials_done - 2, status.trials_done - 1]
    assert status.best.reward == max(trial.params["env.kwargs.pay"] for trial in completed)
    assert status.confirmed.scores == [status.best.reward] * 3 and not status.warnings
    assert {trial.cost for trial in study.trials() if trial.outcome == "pruned"} == {None}
    mirrored = optuna.load_study(study_name=study.name, storage=search.db.optuna)
    assert (mirrored.best_trial.number, mirrored.best_value) == (status.best.trial, status.best.cost)
    assert 0.85 * 3600 < used(study) < 3600


def test_a_repeated_config_gets_steps_by_its_own_pace_and_the_holdout_keeps_them(scripted):
    study = finished(scripted)
    jobs, (*_, last) = scripted.launcher.jobs, study.trials()
    first = next(job for job in jobs if job.config.env == jobs[last.number].config.env)
    planned = first.config.budget.train_seconds / 0.85
    assert first.on_the_clock and planned == pytest.approx(3600 / 50, rel=0.05)
    assert last.timesteps > 5 * study.trials()[0].timesteps
    winner = jobs[study.status().confirmed.trial].config
    assert [(job.config.budget, job.config.evaluation) for job in jobs if job.holdout] == [
        (winner.budget, winner.evaluation)
    ] * 3
    assert (first.config.evaluation.episodes, winner.evaluation.episodes) == (3, 18)


def test_the_baseline_gets_as_long_as_the_winner(scripted):
    study = finished(scripted, confirm={"holdout": 2, "baseline": "defaults"})
    steps = {run.phase: run.steps[-1] for run in study.runs()}
    assert steps["baseline"] == pytest.approx(steps["holdout"], rel=0.01)
    assert steps["baseline"] > 2 * study.trials()[0].timesteps


@pytest.mark.parametrize(("pace", "runs"), [(0.8, 3), (1.2, 2), (1.4, 2)])
def test_the_holdout_uses_the_time_that_its_runs_leave(scripted, pace, runs):
    study = scripted.submit(paying(budget=BUDGET | {"grow": ["train_seconds"]}, confirm={"holdout": 2}))
    while on_the_clock(
        scripted, lambda claimed: claimed.trial.seconds * (pace if claimed.run.phase == "holdout" else 1)
    ):
        pass
    status = study.status()
    assert (len(status.confirmed.scores), status.warnings) == (runs, [])
    assert 0.85 * 3600 < used(study) < 3600


def test_the_time_left_counts_a_spare_holdout_run(scripted):
    study = scripted.submit(paying(budget=BUDGET | {"grow": ["train_seconds"]}, confirm={"holdout": 2}))
    while sum(run.phase == "holdout" for run in study.runs()) < 2:
        assert on_the_clock(scripted, lambda claimed: 0.8 * claimed.trial.seconds)
    spare = take(scripted)
    workers.beat(scripted.db, "worker", host="h", pid=1, grace_seconds=600, refusals={})
    assert spare.run.phase == "holdout"
    assert study.status().seconds_left == pytest.approx(0.8 * spare.trial.seconds, rel=0.05)


def test_a_study_that_ends_by_its_trials_adds_no_holdout_runs(scripted):
    assert len(finished(scripted, budget=BUDGET | {"trials": 3}).status().confirmed.scores) == 2
