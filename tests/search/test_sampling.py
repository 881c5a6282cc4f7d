import math
import statistics

import pytest

from tune.core.config import EvaluationSettings
from tune.core.ledger import Trial
from tune.search.samplers import StudySampler
from tune.study.seeds import evaluation_episodes, holdout_episodes, training_seed
from tune.study.space import SearchSpace

PARAMS = {
    "gamma": {"near_one": [0.9, 0.9999]},
    "n_steps": {"pow2": [10, 3000]},
    "n_epochs": {"log_int": [1, 48]},
    "clip_range": {"uniform": [0.2, 0.2]},
    "use_sde": {"choice": [False, True]},
}


def run_search(sampler, count, cost=lambda params: 0.0):
    space = SearchSpace({"algo": "ppo", "env": {"id": "X"}, "params": PARAMS, "sampler": sampler})
    drawing, trials = StudySampler(space), []
    for slot in range(count):
        params = drawing.draw(trials, slot, {})
        assert space.config_of(params, None, seed=slot).params == params
        assert all(space.distributions[name].holds(value) for name, value in params.items())
        trials.append(Trial(slot, params, "completed", cost=cost(params)))
    return [trial.params for trial in trials]


@pytest.mark.parametrize("sampler", ["auto", "tpe", "random", "qmc", {"name": "gp", "n_startup_trials": 11}])
def test_draws_are_in_range_distinct_and_repeatable(sampler):
    drawn = run_search(sampler, 12)
    assert len({params["gamma"] for params in drawn}) == 12
    assert run_search(sampler, 12) == drawn


def test_near_one_and_pow2_are_even_on_their_own_scales():
    drawn = run_search("qmc", 64)
    assert sum(params["gamma"] > 0.999 for params in drawn) in (21, 22)  # a third
    assert sorted(params["n_steps"] for params in drawn) == sorted([2**power for power in range(4, 12)] * 8)


def test_the_sampler_learns_from_the_stored_real_values():
    def miss(params):
        return abs(math.log10(1 - params["gamma"]) + 3.5)

    drawn = run_search("tpe", 60, miss)
    assert statistics.median(map(miss, drawn[40:])) < 0.35  # random draws miss by 1


def test_training_test_and_holdout_seeds_are_apart():
    first = training_seed(0, "search", 0, [EvaluationSettings()])
    clashing = EvaluationSettings(seed=first + 3)
    assert training_seed(0, "search", 0, [EvaluationSettings(), clashing]) != first
    assert [episode.seed for episode in evaluation_episodes(clashing)] == list(range(first + 3, first + 13))
    holdout = {episode.seed for episode in holdout_episodes(clashing, first)}
    assert len(holdout) == 10 and max(holdout) < 2**31
    assert holdout.isdisjoint(range(first, first + 4096))  # those of the train envs, and here of the tests
