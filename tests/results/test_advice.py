"""The advice names what is plain in the trials, and seldom speaks of what is chance."""

import random
from collections import Counter
from types import SimpleNamespace

import optuna
import pytest

from tune.results.advice import advise, is_rising
from tune.search.samplers import StudySampler
from tune.study.loading import load_study
from tune.study.space import SearchSpace

FLAT = [1.0] * 10
RISING = [float(step) for step in range(10)]


def space_of(goal="maximize", **searched):
    env = {"id": "CartPole-v1", "kwargs": searched}
    return SearchSpace({"algo": "ppo", "env": env, "evaluation": {"metric": {"goal": goal}}})


def best_first(params, curves):
    return [
        SimpleNamespace(params=drawn, rewards=curve, cost=rank, mean_cost=rank)
        for rank, (drawn, curve) in enumerate(zip(params, curves, strict=True))
    ]


def advice_on(distribution, values, pruned=25):
    params = [{} if value is None else {"env.kwargs.x": value} for value in values]
    leaders = best_first(params, [FLAT] * len(values))
    return advise(space_of(x=distribution), Counter(completed=len(values), pruned=pruned), leaders)


@pytest.mark.parametrize(
    ("distribution", "values", "side"),
    [
        ({"uniform": [0, 1]}, [0.99, 0.9, 0.2, 0.95, 0.88], "high"),
        ({"log_uniform": [1e-5, 1]}, [1e-5, 2e-5, 3e-5, 4e-5, 0.5], "low"),
        ({"near_one": [0.9, 0.9999]}, [0.9999, 0.9998, 0.99985, 0.9998, 0.9], "high"),
        ({"near_one": [0.9, 0.9999]}, [0.9, 0.95, 0.96, 0.93, 0.94], "low"),
        ({"pow2": [16, 256]}, [16] * 5, "low"),
        ({"int": [1, 20]}, [20, 19, 18, 20, 20], "high"),
        ({"log_int": [1, 1000]}, [1000, 900, 500, 400, 3], "high"),
        ({"uniform": [0, 1]}, [1, None, 0.9, 0.95, None], "high"),  # in a branch that only some trials drew
    ],
)
def test_leaders_at_an_edge_are_named_with_the_side(distribution, values, side):
    (line,) = advice_on(distribution, values)
    assert line.startswith(f"env.kwargs.x is at the {side} end of {next(iter(distribution))} [")


@pytest.mark.parametrize(
    ("distribution", "values"),
    [
        ({"uniform": [0, 1]}, [0.99, 0.9, 0.95, 0.5, 0.4]),
        ({"log_uniform": [1e-5, 1]}, [0.001, 0.002, 0.003, 0.004, 0.005]),  # at the edge on a linear scale
        ({"near_one": [0.9, 0.9999]}, [0.99, 0.995, 0.997, 0.998, 0.999]),
        ({"pow2": [16, 32]}, [16] * 5),  # every value is an edge
        ({"log_int": [1, 4]}, [1] * 5),  # half of all draws
        ({"uniform": [1, 1]}, [1] * 5),
        ({"choice": [1, 2, 3, 4, 5, 6]}, [6] * 5),
        ({"uniform": [0, 1]}, [1, None, None, None, None]),
    ],
)
def test_other_leaders_get_no_advice(distribution, values):
    assert advice_on(distribution, values) == []


def test_leaders_must_have_beaten_a_field():
    assert advice_on({"uniform": [0, 1]}, [1] * 5, pruned=0) == []
    tied = [SimpleNamespace(params={"env.kwargs.x": 1}, rewards=FLAT, cost=0, mean_cost=0)] * 20
    assert advise(space_of(x={"uniform": [0, 1]}), Counter(completed=20), tied) == []


def test_random_trials_with_noisy_curves_seldom_get_advice():
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    space = load_study("ppo-lstm", ["sampler=random"]).space
    sampler, generator = StudySampler(space), random.Random(0)
    pool = [sampler.draw([], slot, {}) for slot in range(300)]

    def advice():
        curves = [[generator.gauss() for _ in range(10)] for _ in range(5)]
        return advise(space, Counter(completed=30), best_first(generator.sample(pool, 5), curves))

    assert sum(bool(advice()) for _ in range(1000)) < 100


@pytest.mark.parametrize(
    ("outcome", "remedy"),
    [("diverged", "Narrow the range"), ("timed_out", "trial_seconds"), ("crashed", "reason")],
)
def test_a_failure_of_many_trials_comes_with_its_remedy(outcome, remedy):
    (line,) = advise(space_of(), Counter({outcome: 5, "pruned": 11, "lost": 50}), [])
    assert line.startswith("5 of 16 trials")
    assert remedy in line
    assert advise(space_of(), Counter({outcome: 3, "pruned": 13}), []) == []


@pytest.mark.parametrize(
    ("curve", "rising"),
    [
        (RISING, True),
        ([-200, -200, -200, -200, -200, -200, -200, -200, -180, -150], True),
        ([20, 50, 100, 200, 300, 400, 450, 480, 500, 500], False),  # it has reached the ceiling
        ([20, 300, 400, 450, 480, 490, 495, 497, 498, 499], False),
        ([20, 500, 500, 100, 100, 100, 100, 200, 300, 400], False),  # it recovers from a collapse
        (FLAT, False),
        ([1, 2, 3], False),
        ([-1e308, 1e308, 1.5e308, 1.7e308], False),
    ],
)
def test_which_curves_are_still_rising(curve, rising):
    assert is_rising(curve) is rising


def test_improving_follows_the_goal_of_the_metric():
    leaders, outcomes = best_first([{}] * 5, [RISING] * 4 + [FLAT]), Counter(completed=5)
    (line,) = advise(space_of(), outcomes, leaders)
    assert line.startswith("4 of the 5 best trials were still improving")
    assert advise(space_of("minimize"), outcomes, leaders) == []
    assert advise(space_of("minimize"), outcomes, best_first([{}] * 5, [RISING[::-1]] * 5))
