"""`--from` with `--keep-trials`, and from plain Optuna studies."""

from pathlib import Path

import optuna
import pytest
from rl_zoo3.hyperparams_opt import sample_ppo_params

import tune
from tests.support.scripted import paying
from tune.runtime.lifecycle.old_study import DRAWS_TO_FIT, read_old_study
from tune.storage.studies import require_study
from tune.study.bundling import Manifest
from tune.study.loading import load_study
from tune.study.space import SearchSpace

PAY = "env.kwargs.pay"
CONFIRMED = {"runs": 1, "holdout": 2}


def between(low, high, **changes):
    return paying(env={"id": "Scripted", "kwargs": {"pay": {"uniform": [low, high]}}}, **changes)


def going_on(search, source):
    search.launcher.jobs.clear()
    return search(source, "new", from_study="old", keep_trials=True)


def test_trials_that_fit_are_kept_untrained_outside_the_budget_and_can_win(scripted_on, any_url):
    search = scripted_on(any_url)
    old = search(paying(-500, 10, 99.99, 900), "old")
    study = going_on(search, between(0, 100, confirm=CONFIRMED))
    status, trials = study.status(), study.trials()
    assert (status.carried, status.trials_done, len(trials)) == (2, 3, 5)
    assert [(trial.params, trial.cost, trial.rewards) for trial in trials[:2]] == [
        (trial.params, trial.cost, trial.rewards) for trial in old.trials()[1:3]
    ]
    assert trials[1].reason == "carried from trial 2 of old"
    assert len(search.launcher.jobs) == 3 + 1 + 2
    old.delete()
    assert (status.confirmed.trial, study.best_config()["env"]["kwargs"]["pay"]) == (1, 99.99)
    study.export_model("agent")
    assert "trial 1" in study.report("report.html").read_text()
    shown = optuna.load_study(study_name="new", storage=search.db.optuna)
    assert (shown.best_trial.number, shown.best_value) == (1, -99.99)


@pytest.mark.parametrize(
    "change",
    [
        {"budget": {"timesteps": 512}},
        {"evaluation": {"episodes": 3}},
        {"params": {"n_epochs": 3}},
        {"params": {"learning_rate": 0.001}},
        {"params": {"target_kl": {"uniform": [0.01, 0.1]}}},
        {"seeds_per_trial": 2},
    ],
    ids=str,
)
def test_scores_that_are_not_comparable_guide_but_cannot_win(scripted, change):
    scripted(paying(1, 900), "old")
    scripted.launcher.script = lambda config, evaluation: config.env.kwargs["pay"] / 1000
    study = going_on(scripted, paying(confirm=CONFIRMED, **change))
    status, trials = study.status(), study.trials()
    assert (status.carried, status.trials_done) == (2, 3)
    assert [trial.cost for trial in trials[:2]] == [None, None] and "guide" in trials[0].reason
    assert status.best.reward <= 1 and status.confirmed.trial >= 2
    assert trials[2].params[PAY] == 900


def test_changed_code_makes_scores_not_comparable(scripted):
    Path("data.txt").write_text("one")
    scripted(paying(1, files=["data.txt"]), "old")
    Path("data.txt").write_text("two")
    assert going_on(scripted, paying(files=["data.txt"])).trials()[0].cost is None


def test_a_value_that_was_fixed_or_a_default_fills_a_parameter_that_is_now_searched(scripted):
    scripted(paying(5), "old")
    widened = {"n_epochs": {"int": [1, 9]}, "gamma": {"near_one": [0.9, 0.999]}}
    carried = going_on(scripted, paying(params=widened)).trials()[0]
    assert (carried.cost, carried.params["n_epochs"], carried.params["gamma"]) == (-5, 2, 0.99)


def test_trials_of_an_option_that_is_now_ruled_out_are_left_behind(scripted):
    queue = [{"n_epochs": 2}, {"n_epochs": 8}]
    scripted(paying(1, 2, params={"n_epochs": {"choice": [2, 8]}}, enqueue=queue), "old")
    study = going_on(scripted, paying())
    assert study.status().carried == 1 and study.trials()[0].cost is not None


@pytest.mark.parametrize("sampler", ["auto", "random", "qmc"])
def test_the_new_study_does_not_draw_the_old_ones_configs_again(scripted, sampler):
    scripted(paying(sampler=sampler), "old")
    assert len({trial.params[PAY] for trial in going_on(scripted, paying(sampler=sampler)).trials()}) == 6


def test_carried_trials_keep_their_tasks_and_can_be_carried_again(scripted):
    source = paying(999.99, tasks={"a": {}, "b": {}}, confirm=CONFIRMED)
    scripted(source, "old")
    going_on(scripted, source | {"enqueue": []})
    third = scripted(source | {"enqueue": []}, "third", from_study="new", keep_trials=True)
    assert third.trials()[0].tasks == {"a": 999.99, "b": 999.99} and third.status().confirmed.trial == 0


def test_a_study_of_rl_zoos_is_read_by_its_names_and_its_direction(scripted):
    def objective(trial):
        sample_ppo_params(trial, 1, 1, {})
        trial.report(0, 1)
        return trial.params["learning_rate"]

    sampler = optuna.samplers.RandomSampler(0)
    zoo = optuna.create_study(
        storage=scripted.db.optuna, study_name="old", direction="maximize", sampler=sampler
    )
    zoo.optimize(objective, 8)
    params = {
        "learning_rate": {"log_uniform": [1e-5, 1e-2]},
        "gamma": {"near_one": [0.9, 0.9999]},
        "n_steps": {"pow2": [32, 4096]},
        "policy_kwargs": {"activation_fn": {"choice": ["tanh", "relu"]}},
    }
    study, best = going_on(scripted, paying(params=params)), zoo.best_params
    first = study.trials()[8]
    assert study.status().carried == 8 and study.status().best.trial >= 8
    assert first.params == {
        PAY: first.params[PAY],
        "learning_rate": best["learning_rate"],
        "gamma": 1 - best["one_minus_gamma"],
        "n_steps": 2 ** best["n_steps_pow"],
        "policy_kwargs.activation_fn": best["activation_fn"],
    }


@pytest.mark.parametrize(
    ("directions", "cause"),
    [(["minimize"], "searches x, and this study none"), (["minimize"] * 2, "2 objectives")],
)
def test_an_optuna_study_that_cannot_be_read_is_refused_with_the_cause(scripted, directions, cause):
    plain = optuna.create_study(storage=scripted.db.optuna, study_name="old", directions=directions)
    plain.optimize(lambda trial: [trial.suggest_float("x", 0, 1)] * len(directions), 1)
    with pytest.raises(tune.InputError, match=cause):
        going_on(scripted, paying())


@pytest.mark.parametrize("keep_trials", [False, True])
def test_a_study_with_the_other_goal_starts_from_the_trials_that_were_worst(scripted, keep_trials):
    old = scripted(paying(9, 8, 1, 2, 10, pruner="auto", evaluation={"count": 5}, confirm=CONFIRMED), "old")
    assert old.status().outcomes["pruned"] == 2
    source = paying(evaluation={"count": 5, "metric": {"goal": "minimize"}})
    study = scripted(source, "new", from_study="old", keep_trials=keep_trials)
    assert [trial.params[PAY] for trial in study.trials()[-3:]] == [1, 2, 8]


def test_old_trials_that_break_a_new_rule_cost_few_draws_and_are_left_behind(scripted, monkeypatch):
    scripted(paying(900, 800, 5), "old")
    source = paying(
        params={"own": {"uniform": [0.9, 1]}}, algo="own:Algorithm", require=[f"{PAY} * own < 100"]
    )
    draws, draw = [], SearchSpace.draw
    monkeypatch.setattr(SearchSpace, "draw", lambda *arguments: draws.append(1) or draw(*arguments))
    old = read_old_study(
        scripted.db, "old", load_study(source).space, Manifest(**require_study(scripted.db, "old").manifest)
    )
    assert [trial.params[PAY] for trial in old.fitting] == [5]
    assert len(draws) <= 3 * DRAWS_TO_FIT


def test_keep_trials_needs_a_study_to_keep_them_from():
    with pytest.raises(tune.InputError, match="needs --from"):
        tune.start("ppo", keep_trials=True)
