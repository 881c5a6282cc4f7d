"""Importances on searches by the real TPE, whose draws make a parameter that does nothing go with good scores."""

import random

import optuna
import pytest

from tune.study.distributions import Choice, Range
from tune.web.report.importances import shares_explained

IGNORED = [Range(f"ignored{index}", "uniform", 0, 1) for index in range(3)]


def searched(distributions, cost, trials, seed):
    noise = random.Random(seed)

    def objective(trial):
        for each in distributions:
            if isinstance(each, Choice):
                trial.suggest_categorical(each.name, list(each.options))
            elif "." not in each.name or each.name.startswith(trial.params["algo"]):
                trial.suggest_float(each.name, each.low, each.high)
        return cost(trial.params) + noise.gauss(0, 1)

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=6))
    study.optimize(objective, trials)
    return [trial.value for trial in study.trials], [trial.params for trial in study.trials], distributions


@pytest.mark.slow
def test_the_algorithm_leads_when_only_it_matters():
    own = [Range(f"{algo}.rate", "uniform", 0, 1) for algo in ("ppo", "a2c")]
    space = [Choice("algo", dict.fromkeys(["ppo", "a2c"])), *own, *IGNORED]
    for seed in range(5):
        costs, params, _ = searched(space, lambda params: 5 * (params["algo"] == "a2c"), 100, seed)
        tried_both = len({each["algo"] for each in params}) == 2  # with one seed, TPE never does
        assert list(shares_explained(costs, params, space))[:1] == ["algo"] * tried_both


def test_in_a_small_study_the_deciding_parameter_leads_or_none_does():
    space = [*IGNORED, Range("rate", "uniform", 0, 1)]
    found = [
        shares_explained(*searched(space, lambda params: 20 * abs(params["rate"] - 0.6), 16, seed))
        for seed in range(10)
    ]
    leaders = [next(iter(shares)) for shares in found if shares]
    assert len(leaders) >= 5
    assert set(leaders) == {"rate"}


def test_noise_alone_seldom_names_a_parameter():
    assert sum(bool(shares_explained(*searched(IGNORED, lambda _: 0, 16, seed))) for seed in range(20)) <= 1


def test_a_share_is_of_the_variance_in_rank():
    """Two equal groups that do not overlap: between them lies 3/4 of the variance of evenly spread ranks."""
    costs = random.Random(0).sample(range(1000), 1000)
    params = [{"side": cost < 500} for cost in costs]
    shares = shares_explained(costs, params, [Choice("side", dict.fromkeys([False, True]))])
    assert shares == {"side": pytest.approx(0.75, abs=1e-5)}
    assert shares_explained([1] * 1000, params, [Choice("side", dict.fromkeys([False, True]))]) == {}
