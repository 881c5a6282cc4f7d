"""The holdout and baseline runs: their length, and the agents that they leave."""

import json
from pathlib import Path

import pytest

from tests.support.by_hand import run_next
from tests.support.scripted import paying
from tests.support.studies import tiny
from tune.core.records import RunResult
from tune.results.summary import result_lines
from tune.runtime.lifecycle.snapshots import read_snapshot
from tune.storage import attempts, runs
from tune.storage.artifacts import kept

CONFIRM = {"runs": 1, "holdout": 2, "baseline": "defaults"}


def with_agents(search, study):
    holding = runs.with_ids(search.db, kept.holders(search.db, study._stored().id)["agent"])
    return [(run.phase, run.timesteps) for run in holding if run.phase != "search"]


def by_length(config, evaluation):
    return config.env.kwargs["pay"] * config.budget.timesteps / 256


def test_only_the_holdout_and_the_baseline_are_long_and_their_time_limit_grows(scripted):
    source = paying(1, 2, confirm=CONFIRM | {"timesteps": 1024}, budget={"trial_seconds": 5})
    confirmed = scripted(source).status().confirmed
    assert [job.config.budget.timesteps for job in scripted.launcher.jobs] == [256] * 3 + [1024] * 4
    assert scripted.launcher.time_limits == [5] * 3 + [20] * 4
    assert (confirmed.timesteps, confirmed.search_timesteps, confirmed.decline) == (1024, 256, None)


def test_a_longer_confirmation_is_scored_apart_and_destroys_nothing(scripted):
    scripted.launcher.script = by_length
    study = scripted(paying(1, 2, confirm=CONFIRM))
    first = with_agents(scripted, study)
    assert first == [("holdout", None)] * 2 + [("baseline", None)] * 2
    study.confirm(timesteps=2560, workers=0)
    assert (study.status().confirmed, study.status().extra_runs - study.status().extra_runs_done) == (None, 4)
    scripted.work()
    confirmed, text = study.status().confirmed, "\n".join(result_lines(study.status()))
    assert (confirmed.scores, confirmed.baseline.scores) == ([20, 20], [20, 20])
    assert [(each.timesteps, each.scores) for each in confirmed.other_lengths] == [(None, [2, 2])]
    assert "reward 2 after 256 steps" in text and "after 2,560 steps, reward 20" in text
    assert "After 256 steps: reward 2" in text and "worse" not in text
    assert with_agents(scripted, study) == first + [("holdout", 2560)] * 2 + [("baseline", 2560)] * 2
    assert len({run.seed for run in study.runs()}) == len(study.runs())
    study.export_model("agent")
    assert json.loads(Path("agent/model.zip").read_text())["seed"] == scripted.launcher.jobs[-4].config.seed

    Path("other.yaml").write_text("params: {gamma: 0.5}")
    study.confirm(baseline="other.yaml", workers=0)
    scripted.work()
    assert len(with_agents(scripted, study)) == 10


def test_the_result_says_when_the_winner_does_worse_at_length(scripted):
    scripted.launcher.script = lambda config, at: 100 - by_length(config, at) + config.seed % 2
    status = scripted(paying(5, confirm={"holdout": 3, "timesteps": 2560})).status()
    assert "does worse after 2,560 steps than after 256 steps" in " ".join(result_lines(status))
    assert status.confirmed.decline.final == pytest.approx(50.5, abs=0.5)


def test_a_long_run_that_is_lost_goes_on_from_its_checkpoint_at_its_length(scripted):
    scripted.submit(paying(1, confirm={"holdout": 1, "timesteps": 999}))
    run_next(scripted)
    scripted.launcher.script = lambda config, at: RunResult("lost") if at == 2 else 1
    run_next(scripted)
    scripted.launcher.script = lambda config, at: 1
    scripted.work()
    last = scripted.launcher.jobs[-1]
    assert last.checkpoint and last.config.budget.timesteps == 999


def test_a_deadline_keeps_time_for_the_long_runs(scripted):
    study = scripted.submit(
        paying(1, 2, confirm={"holdout": 2, "timesteps": 2560}, budget={"total_hours": 1})
    )
    run_next(scripted)
    (attempt,) = attempts.all_of(scripted.db, study._stored().id)
    attempts.update(scripted.db, attempt, seconds=30.0)
    schedule = read_snapshot(scripted.db, study._stored()).schedule
    assert (schedule.run_seconds("confirm", 0, None), schedule.run_seconds("holdout", 0, None)) == (30, 300)
    assert schedule.holdout_seconds(0) == pytest.approx(2 * 300 * 1.15)


@pytest.mark.parametrize(
    ("budget", "trials"), [({}, 1), ({"total_hours": 1}, 1), ({"trials": 2}, 2)], ids=str
)
def test_a_study_with_nothing_to_search_is_one_trial_unless_it_asks_for_more(scripted, budget, trials):
    source = tiny(params={"learning_rate": 0.01}, budget={"trials": None} | budget, confirm={"holdout": 3})
    for _ in range(2):
        study = scripted(source)
        assert [run.phase for run in study.runs()] == ["search"] * trials + ["holdout"] * 3
        assert study.status().budget == trials
