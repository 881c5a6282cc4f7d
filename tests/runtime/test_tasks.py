"""One config scored on several tasks and seeds, with scripted runs whose scores are known."""

import json
import random
import sys
from pathlib import Path

import optuna
import pytest
from scipy import stats

from tests.support.by_hand import carry_out, end, run_next, take
from tests.support.scripted import paying
from tune import InputError
from tune.core.records import RunResult
from tune.storage.artifacts import kept
from tune.study.loading import load_study


def tasks_with(**factors):
    return {name: {"env": {"kwargs": {"factor": factor}}} for name, factor in factors.items()}


def times_factor(config, evaluation):
    return config.env.kwargs["pay"] * config.env.kwargs["factor"]


@pytest.fixture(autouse=True)
def known_scores(scripted):
    scripted.launcher.script = times_factor


def optuna_trials(search):
    return optuna.load_study(study_name="study", storage=search.db.optuna).trials


@pytest.mark.parametrize(
    ("aggregate", "goal", "cost"),
    [
        ("mean", "maximize", -44.4),
        ("min", "maximize", -2),
        ("iqm", "maximize", -20 / 3),
        ("mean", "minimize", 44.4),
        ("min", "minimize", 200),  # the worst task
    ],
)
def test_optuna_sees_one_trial_with_the_aggregates_cost_and_curve(scripted, aggregate, goal, cost):
    tasks = tasks_with(a=1, b=100, c=3, d=2, e=5)
    study = scripted(paying(2, tasks=tasks, aggregate=aggregate, evaluation={"metric": {"goal": goal}}))
    (ours,), (theirs,) = study.trials(), optuna_trials(scripted)
    assert ours.cost == theirs.value == pytest.approx(cost)
    assert theirs.intermediate_values == pytest.approx({1: cost, 2: cost})
    assert ours.tasks == theirs.user_attrs["tasks"] == {"a": 2, "b": 200, "c": 6, "d": 4, "e": 10}


def test_a_range_scales_each_task_unclipped(scripted):
    tasks = {
        "low": {"env": {"id": "Low", "kwargs": {"factor": -10}}, "range": [-100, -50]},
        "high": {"env": {"id": "High", "kwargs": {"factor": 1}}, "range": [0, 8]},
    }
    study = scripted(paying(2, tasks=tasks))
    assert study.trials()[0].cost == pytest.approx(-(1.6 + 0.25) / 2)
    assert (study.trials()[0].tasks, study.status().measure) == (
        {"low": -20, "high": 2},
        "mean scaled reward",
    )


def test_a_tasks_score_is_the_mean_over_its_seeds_of_each_runs_own_score(scripted):
    scripted.launcher.script = lambda config, at: config.env.kwargs["factor"] * (config.seed % 97) * (at == 1)
    study = scripted(paying(1, tasks=tasks_with(a=1, b=10), seeds_per_trial=3, aggregate="min"))
    seeds = {run.seed for run in study.runs()}
    mean = sum(seed % 97 for seed in seeds) / 3
    assert (len(seeds), len(study.runs())) == (3, 6)
    assert study.trials()[0].tasks == pytest.approx({"a": mean, "b": 10 * mean})
    assert study.trials()[0].cost == pytest.approx(-mean)


def test_seeds_need_no_tasks(scripted):
    scripted.launcher.script = lambda config, _: config.seed % 97
    study = scripted(paying(1, 2, seeds_per_trial=2, confirm={"runs": 1, "holdout": 1}))
    first, second = study.runs()[:2]
    assert study.trials()[0].cost == -(first.seed % 97 + second.seed % 97) / 2
    assert study.best_config(trial=0)["seed"] == first.seed
    assert f"over its 2 runs: {-study.trials()[0].cost}" in study.export_text(trial=0)
    assert [run.phase for run in study.runs()] == ["search"] * 4 + ["confirm", "holdout"]


def test_each_task_is_merged_over_the_study_and_shares_the_drawn_values(scripted):
    own = {"id": "Scripted", "kwargs": {"pay": {"uniform": [1, 9]}, "factor": 1, "fee": 0.1}}
    tasks = {
        "plain": {},
        "fold": {
            "env": {"kwargs": {"days": [0, 5]}},
            "test_env": {"kwargs": {"days": [5, 7], "fee": None}},
            "budget": {"timesteps": 512},
            "evaluation": {"scenarios": [{"seed": 3}]},
        },
    }
    study = scripted(paying(env=own, test_env={"kwargs": {"fee": 0.2}}, tasks=tasks, budget={"trials": 1}))
    plain, fold = (job.config for job in scripted.launcher.jobs)
    assert plain.env.kwargs["pay"] == fold.env.kwargs["pay"] == study.trials()[0].params["env.kwargs.pay"]
    assert (plain.budget.timesteps, plain.test_env, plain.evaluation.scenarios) == (
        256,
        {"kwargs": {"fee": 0.2}},
        [],
    )
    assert (fold.budget.timesteps, fold.test_env) == (512, {"kwargs": {"days": [5, 7], "fee": None}})
    assert (fold.env.kwargs["days"], fold.evaluation.scenarios[0].seed) == ([0, 5], 3)

    study.export("all.yaml")
    study.export("fold.yaml", task="fold")
    assert load_study("all.yaml").space.fixed_configs() == {"plain": plain, "fold": fold}
    assert load_study("fold.yaml").space.fixed_config() == fold
    with pytest.raises(InputError, match=r"no task 'flod'\. Did you mean 'fold'"):
        study.best_config(task="flod")
    with pytest.raises(InputError, match="--task"):
        study.export("zoo.yml", format="zoo")


def test_a_trials_runs_spread_over_workers_and_a_lost_one_alone_runs_again(scripted):
    study = scripted.submit(paying(2, tasks=tasks_with(a=1, b=2, c=3)))
    first = take(scripted, "first")
    assert take(scripted, "second") is None  # until the trial is drawn
    carry_out(scripted, first)
    second, third = take(scripted, "second"), take(scripted, "third")
    assert (second.run.task, third.run.task) == ("b", "c")
    end(scripted, second, "lost")
    carry_out(scripted, third)
    assert study.trials()[0].outcome is None
    scripted.work()
    assert [(run.task, run.attempts) for run in study.runs()] == [("a", 1), ("b", 2), ("c", 1)]
    assert [trial.value for trial in optuna_trials(scripted)] == [-4]
    assert study.status().outcomes["lost"] == 1


def test_a_run_that_fails_ends_its_trial_and_names_its_task(scripted):
    study = scripted.submit(paying(2, tasks=tasks_with(a=1, b=2, c=3, d=4)))
    run_next(scripted)
    failing, other = take(scripted, "one"), take(scripted, "other")
    end(scripted, failing, "diverged", "NaN")
    carry_out(scripted, other)
    assert take(scripted) is None
    (trial,) = study.trials()
    assert (trial.outcome, trial.reason, trial.cost, trial.tasks) == ("diverged", "on b, NaN", None, {"a": 2})
    assert [run.outcome for run in study.runs()] == ["completed", "diverged", "pruned"]


@pytest.mark.parametrize("pruner", ["auto", "median", "halving"])
@pytest.mark.parametrize("count", [1, 5])
def test_racing_spares_the_other_runs_of_a_poor_trial_whatever_the_tasks_scales(scripted, pruner, count):
    tasks = tasks_with(a=1, b=3, c=0.5)
    study = scripted(
        paying(5, 6, 7, 1, 2, 1.5, 8, 9, 10, tasks=tasks, pruner=pruner, evaluation={"count": count})
    )
    runs_of = [sum(run.trial == trial.number for run in study.runs()) for trial in study.trials()]
    assert runs_of == [3, 3, 3, 1, 1, 1, 3, 3, 3]
    assert [trial.outcome for trial in study.trials()][3:] == ["pruned"] * 3 + ["completed"] * 3


@pytest.mark.parametrize(
    ("pay", "slow_until", "loss", "outcome"),
    [(9, 2, 100, "completed"), (9, 3, 100, "pruned"), (20, 4, 35, "completed")],
    ids=["a slow start", "still slow in the second half", "made up for by the first task"],
)
def test_a_later_run_is_judged_in_its_second_half_with_the_runs_before_it(
    scripted, pay, slow_until, loss, outcome
):
    def script(config, evaluation):
        is_slow = (config.env.kwargs["pay"], config.env.kwargs["factor"]) == (
            pay,
            2,
        ) and evaluation <= slow_until
        return times_factor(config, 0) - loss * is_slow

    scripted.launcher.script = script
    study = scripted(paying(5, 6, pay, tasks=tasks_with(a=1, b=2), pruner="auto", evaluation={"count": 5}))
    assert study.trials()[2].outcome == outcome


@pytest.mark.parametrize(("aggregate", "easy"), [("min", 400), ("mean", 499.9)])
@pytest.mark.parametrize("count", [1, 5])
def test_a_gap_that_cannot_matter_to_the_aggregate_stops_no_trial(scripted, aggregate, easy, count):
    def script(config, evaluation):
        pay = config.env.kwargs["pay"]
        return pay if config.env.kwargs["factor"] == 2 else easy if pay == 300 else 500

    scripted.launcher.script = script
    changes = {"aggregate": aggregate, "pruner": "auto", "evaluation": {"count": count}}
    assert scripted(paying(10, 12, 300, tasks=tasks_with(easy=1, hard=2), **changes)).status().best.trial == 2


def test_one_task_with_a_range_is_pruned_and_kept_on_one_scale(scripted):
    tasks = {"only": {"env": {"kwargs": {"factor": 1}}, "range": [-1200, -150]}}
    study = scripted(
        paying(
            *range(-900, -200, 100), tasks=tasks, pruner="auto", evaluation={"count": 5}, keep={"agents": 1}
        )
    )
    assert study.status().outcomes["completed"] == 7
    assert study.export_model("agent", task="only").startswith("trial 6")


@pytest.mark.parametrize("aggregate", ["mean", "min"])
def test_the_largest_float_on_a_task_breaks_nothing(scripted_on, postgres_url, aggregate):
    search, worst = scripted_on(postgres_url), -sys.float_info.max
    holdout = iter([1, 1, worst, 1, worst, worst])
    search.launcher.script = lambda config, at: (
        next(holdout) if at == 0 else config.env.kwargs["pay"] or worst
    )
    tasks = {name: {"range": [0, 0.5]} for name in "ab"}
    study = search(paying(0, 1, 0, tasks=tasks, aggregate=aggregate, pruner="auto", confirm={"holdout": 3}))
    assert (study.status().state, study.status().confirmed.trial) == ("finished", 1)
    assert study.status().confirmed.mean < -1e100


def test_a_stopped_study_has_no_running_trial(scripted):
    study = scripted.submit(paying(1, tasks=tasks_with(a=1, b=2)))
    run_next(scripted)
    study.stop()
    assert (study.status().running, study.trials()[0].outcome) == (0, None)


def test_without_a_pruner_every_run_is_made(scripted):
    assert len(scripted(paying(5, 6, 7, 1, tasks=tasks_with(a=1, b=2))).runs()) == 8


@pytest.mark.slow
def test_racing_finds_the_config_that_is_best_on_no_single_task(scripted):
    scripted.launcher.script = lambda config, _: 500 + times_factor(config, _)
    changes = {"tasks": tasks_with(up=1, down=-1), "aggregate": "min", "pruner": "auto"}
    study = scripted(paying(budget={"trials": 40}, evaluation={"count": 5}, **changes))
    assert study.status().outcomes["pruned"] >= 10
    assert abs(study.best_config()["env"]["kwargs"]["pay"]) < 60  # of a range from -1000 to 1000


def test_racing_takes_a_trials_runs_in_turn_but_leaves_no_worker_idle(scripted):
    study = scripted.submit(paying(5, 6, 7, 8, tasks=tasks_with(a=1, b=2, c=3), pruner="auto"))
    run_next(scripted, 7)
    claims = [take(scripted, f"worker {index}") for index in range(3)]
    assert [claimed.trial.number for claimed in claims] == [2, 3, 2]
    for claimed in claims:
        carry_out(scripted, claimed)
    scripted.work()
    assert study.status().outcomes["completed"] == 4


def test_confirmation_holdout_and_baseline_cover_every_task(scripted):
    def script(config, evaluation):
        tuned = "learning_rate" in config.params
        return times_factor(config, evaluation) * (1 if tuned else 0.1) + random.Random(config.seed).random()

    scripted.launcher.script = script
    confirm = {"runs": 2, "holdout": 4, "baseline": {"params": {}, "env": {"kwargs": {"pay": 8}}}}
    study = scripted(paying(2, 8, tasks=tasks_with(a=1, b=10), confirm=confirm, keep={"agents": 1}))
    status, listed = study.status(), study.runs()
    assert (status.extra_runs, status.extra_runs_done) == (20, 20)
    for task in "ab":
        phases = [run.phase for run in listed if run.task == task]
        assert phases == ["search"] * 2 + ["confirm"] * 2 + ["holdout"] * 4 + ["baseline"] * 4
    confirmed = status.confirmed
    a, b = (
        [run.holdout_score for run in listed if (run.phase, run.task) == ("holdout", task)] for task in "ab"
    )
    assert (confirmed.trial, confirmed.tasks["a"].scores, confirmed.tasks["b"].scores) == (1, a, b)
    assert confirmed.scores == pytest.approx(
        [(first + second) / 2 for first, second in zip(a, b, strict=True)]
    )
    assert confirmed.interval == pytest.approx(stats.ttest_1samp(confirmed.scores, 0).confidence_interval())
    assert (confirmed.baseline.tasks["b"].mean, confirmed.verdict) == (pytest.approx(8.5, abs=0.5), "better")

    assert study.export_model("agents") == "trial 1, the confirmed winner, for each of its tasks"
    factors = {
        path.parent.name: json.loads(path.read_text())["kwargs"]["factor"]
        for path in Path("agents").rglob("*.zip")
    }
    assert factors == {"a": 1, "b": 10}
    assert len(kept.holders(scripted.db, 1)["agent"]) == 2 + 8 + 8
    assert "  b: reward 80." in study.export_text()
    assert "mean reward on new seeds" in study.report().read_text()


def test_the_worst_task_is_judged_by_its_mean_and_not_seed_by_seed(scripted):
    scores = {1: iter([10, 30, 10, 30]), 2: iter([35, 15, 35, 15])}
    scripted.launcher.script = lambda config, at: next(scores[config.env.kwargs["factor"]]) if at == 0 else 1
    confirmed = (
        scripted(paying(1, tasks=tasks_with(a=1, b=2), aggregate="min", confirm={"holdout": 4}))
        .status()
        .confirmed
    )
    assert (confirmed.mean, confirmed.scores) == (pytest.approx(20), [10, 15, 10, 15])
    assert confirmed.interval[0] < 20 < confirmed.interval[1]


def test_a_seed_on_which_one_task_fails_is_left_out_of_the_aggregate(scripted):
    failures = iter([RunResult("crashed", "boom")])
    scripted.launcher.script = lambda config, at: next(failures, 1) if at == 0 else 1
    confirmed = scripted(paying(1, tasks=tasks_with(a=1, b=2), confirm={"holdout": 3})).status().confirmed
    assert (confirmed.scores, confirmed.failed) == ([1, 1], 1)
    assert [(task.failed, len(task.scores)) for task in confirmed.tasks.values()] == [(1, 2), (0, 3)]
