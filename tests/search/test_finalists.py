import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tune.search.finalists import choose_winner, default_runs, next_to_confirm, rank

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def test_the_default_is_a_tenth_of_the_trials():
    assert [default_runs(trials) for trials in (1, 4, 5, 30, 34, 5000)] == [0, 0, 1, 3, 3, 500]


def test_without_reruns_the_search_decides_and_ties_go_to_the_lower_number():
    search = {7: [2.0], 3: [2.0], 1: [1.0], 9: [3.0]}
    assert rank(search, {}) == [9, 3, 7, 1]
    assert choose_winner(search, {}) == 9


def test_equal_runs_tie_however_many_there_are():
    assert rank({0: [0.1], 1: [0.1], 2: [0.1]}, {1: [[0.1]] * 2, 2: [[0.1]] * 6}) == [0, 1, 2]


def test_late_rewards_count_for_more_than_early_ones():
    assert choose_winner({0: [9, 5, 1], 1: [1, 5, 9]}, {}) == 1


def test_at_the_ceiling_the_faster_learner_wins():
    assert choose_winner({0: [20, 500, 500], 1: [400, 500, 500]}, {}) == 1


def test_reruns_expose_a_lucky_trial():
    assert choose_winner({0: [10.0], 1: [8.0]}, {0: [[2.0], [3.0]], 1: [[8.0]]}) == 1


def test_several_good_runs_beat_one_that_is_barely_better():
    assert choose_winner({0: [10.1], 1: [12.0]}, {1: [[8.0], [12.0], [8.0]]}) == 1


@pytest.mark.parametrize("failure", [[], [math.nan]])
@pytest.mark.parametrize("level", [-200.0, 0.0, 500.0, 1e20])
def test_a_failed_run_counts_even_when_all_rewards_are_equal(failure, level):
    assert rank({0: [level], 1: [level]}, {0: [[level], failure]}) == [1, 0]


def test_a_failed_run_outweighs_a_clear_lead():
    assert choose_winner({0: [0, 100], 1: [0, 70]}, {0: [[0, 100], [0, 100], []]}) == 1


def test_nothing_to_compare():
    assert next_to_confirm({}, {}, {}, 5) is None
    assert next_to_confirm({4: [1.0]}, {}, {}, 5) is None
    assert rank({}, {}) == []
    with pytest.raises(ValueError, match="at least one completed trial"):
        choose_winner({}, {})


def test_workers_that_ask_together_spread_over_the_close_trials():
    search = {0: [0.0], 1: [10.0], 2: [9.9], 3: [9.8], 4: [1.0]}
    running = Counter()
    for runs_left in range(6, 0, -1):
        running[next_to_confirm(search, {}, running, runs_left)] += 1
    assert running == {1: 2, 2: 2, 3: 2}


def test_a_trial_that_failed_is_not_retried_while_others_are_close():
    assert next_to_confirm({0: [10.0], 1: [9.0], 2: [8.9]}, {0: [[]]}, {}, 5) == 1


def test_the_limit_on_reruns_counts_runs_in_flight():
    search = {0: [10.0], 1: [10.0], 2: [0.0]}
    assert next_to_confirm(search, {0: [[10.0]]}, {1: 1}, 5, max_reruns=1) == 2
    assert next_to_confirm(search, {0: [[10.0]]}, {1: 1, 2: 1}, 5, max_reruns=1) is None


def test_confirmation_finds_better_configs_than_the_search_and_than_even_shares():
    random = np.random.default_rng(0)
    gains = []
    for _ in range(300):
        truth = random.normal(size=20)
        draws = (truth[:, None, None] + random.normal(size=(20, 21, 1))).tolist()
        search = {trial: runs[0] for trial, runs in enumerate(draws)}
        reruns = {trial: [] for trial in search}
        for runs_left in range(20, 0, -1):
            trial = next_to_confirm(search, reruns, {}, runs_left)
            reruns[trial].append(draws[trial][1 + len(reruns[trial])])
        even = {trial: [runs[1]] for trial, runs in enumerate(draws)}
        gains.append([truth[choose_winner(search, each)] for each in ({}, even, reruns)])
    unconfirmed, even_shares, confirmed = np.mean(gains, axis=0)
    assert confirmed > even_shares > unconfirmed


curves = st.lists(st.floats(-1e6, 1e6), min_size=3, max_size=3)
studies = st.dictionaries(
    st.integers(0, 50), st.tuples(curves, st.lists(curves | st.just([]), max_size=3)), min_size=2, max_size=6
)


@seeded
@given(studies, st.integers(1, 20))
def test_answers_name_known_trials_whatever_the_order_of_the_input(study, runs_left):
    search = {trial: curve for trial, (curve, _) in study.items()}
    reruns = {trial: runs for trial, (_, runs) in study.items()}
    backwards = dict(reversed(search.items()))
    assert sorted(rank(search, reruns)) == sorted(search)
    assert rank(backwards, reruns) == rank(search, reruns)
    choice = next_to_confirm(search, reruns, {}, runs_left)
    assert choice in search
    assert next_to_confirm(backwards, reruns, {}, runs_left) == choice


@seeded
@given(studies)
def test_a_failed_run_never_lifts_a_trial_to_the_top(study):
    search = {trial: curve for trial, (curve, _) in study.items()}
    reruns = {trial: [run for run in runs if run] for trial, (_, runs) in study.items()}
    for trial in rank(search, reruns)[1:]:
        assert choose_winner(search, {**reruns, trial: [*reruns[trial], []]}) != trial
