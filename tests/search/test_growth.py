"""`budget.grow`, on a simulated clock: which lengths are chosen, and which configs are repeated."""

import heapq
import random
from collections import Counter
from dataclasses import replace

import pytest

from tune.core.ledger import Trial
from tune.core.objective import Metric, Objective
from tune.search.growth import Clock, episodes_for, next_length
from tune.study.schema import Settings

REWARD = Objective(Metric())


def search(total, workers, least=1.0, cost=lambda trial, chance: chance.random(), seed=0):
    """The trials of a search whose runs take about as long as planned, and the time at which it ends."""
    chance, trials, endings, now = random.Random(seed), [], [], 0.0
    while True:
        while len(endings) < workers and (
            length := next_length(trials, least, Clock(total, total - now, workers, 1, 4), REWARD)
        ):
            shorter, number = length.repeated, len(trials)
            params = shorter.params if shorter else {"x": number}
            trials.append(
                Trial(number, params, id=number, seconds=length.seconds, shorter_id=shorter and shorter.id)
            )
            heapq.heappush(endings, (now + length.seconds * chance.uniform(0.9, 1.05), number))
        if not endings:
            return trials, now
        now, number = heapq.heappop(endings)
        found = cost(trials[number], chance)
        trials[number] = replace(trials[number], outcome="completed", cost=found, mean_cost=found)


@pytest.mark.parametrize("workers", [1, 2, 4, 32])
@pytest.mark.parametrize("total", [165, 900, 36_000])
def test_runs_grow_twice_and_the_holdout_fills_the_rest(total, workers):
    trials, ended = search(total, workers)
    lengths = Counter(trial.seconds for trial in trials)
    assert list(lengths) == sorted(lengths) and len(lengths) in (2, 3)
    assert lengths[min(lengths)] >= 5 * workers and lengths[max(lengths)] >= 2
    assert 0.85 * total < ended + max(lengths) * -(-4 // workers) <= total
    # A longest trial is stopped when its holdout run could no longer follow it.
    assert 1.2 * max(lengths) < (total - ended + max(lengths)) / 2


def test_the_best_short_configs_are_the_first_to_run_longer():
    trials, _ = search(165, 2, cost=lambda trial, _: abs(trial.params["x"] - 5.1))
    _, middle, longest = sorted({trial.seconds for trial in trials})
    repeated = [trial.params["x"] for trial in trials if trial.seconds == middle and trial.shorter_id]
    assert repeated == [5, 6, 4, 7, 3, 8, 2][: len(repeated)] and len(repeated) >= 6
    assert any(trial.shorter_id is None for trial in trials if trial.seconds == middle)
    assert [trial.params["x"] for trial in trials if trial.seconds == longest] == [5, 6]


def test_the_best_of_another_branch_runs_longer_before_the_leaders_twins():
    costs = [
        ({"a.x": 0}, 1),
        ({"a.x": 1}, 2),
        ({"b.x": 0}, 3),
        ({"a.x": 2}, 4),
        ({"a.x": 3}, 5),
        ({"c.x": 0}, 6),
    ]
    trials = [
        Trial(n, params, "completed", [], cost, cost, id=n, seconds=2)
        for n, (params, cost) in enumerate(costs)
    ]
    clock, repeated = Clock(100, 75, 2, 1, 4), []
    for _ in range(4):
        length = next_length(trials, 1, clock, REWARD)
        repeated.append(length.repeated and length.repeated.params)
        trials.append(Trial(len(trials), repeated[-1], seconds=length.seconds))
    assert repeated == [{"a.x": 0}, {"b.x": 0}, {"a.x": 1}, None]


def test_a_rising_curve_runs_longer_before_one_lucky_test():
    curves = [[90, 0, 0, 0, 0], [0, 10, 20, 40, 60]]
    trials = [
        Trial(n, {"x": n}, "completed", curve, -max(curve), id=n, seconds=2) for n, curve in enumerate(curves)
    ]
    assert next_length(trials, 1, Clock(100, 75, 2, 1, 4), REWARD).repeated.number == 1


def test_a_length_at_which_all_score_alike_is_left_early_and_every_config_gets_more_time():
    trials, _ = search(165, 2, cost=lambda trial, _: 200)
    short, middle, _ = sorted({trial.seconds for trial in trials})
    assert sum(trial.seconds == short for trial in trials) <= 9
    assert [trial.params["x"] for trial in trials if trial.seconds == middle][:8] == list(range(8))


@pytest.mark.parametrize("least", [5, 20, 45])
def test_no_run_is_shorter_than_the_env_needs_and_one_holdout_run_always_fits(least):
    trials, ended = search(165, 2, least)
    assert min(trial.seconds for trial in trials) >= least and len(trials) >= 2
    assert ended + max(trial.seconds for trial in trials) <= 165


def test_short_runs_play_fewer_test_episodes():
    settings = Settings(budget={"total_hours": 0.05}, evaluation={"episodes": 20})
    assert [episodes_for(seconds, settings) for seconds in (0.1, 3.4, 11, 30)] == [1, 3, 10, 20]
