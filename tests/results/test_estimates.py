"""The paper's statistics on fixed numbers, against sums by hand, every possible bootstrap draw, and SciPy."""

import itertools
import statistics

import numpy as np
import pytest
from scipy import stats

from tune.results.paper.estimates import Estimate, improvement, iqm, mean, mean_curve

X = [
    [0.9, 0.2, 0.7, 0.4, 0.8, 0.75, 0.1],
    [0.3, 0.35, 0.1, 0.6, 0.5, 0.45, 0.2],
    [1.4, 0.9, 1.0, 0, 1.1, 1.2, 0.7],
]
Y = [[0.5, 0.2, 0.3, 0.6, 0.1], [0.4, 0.35, 0.7, 0.1, 0.15], [0.8, 0.9, 0.2, 0.3, 1.05]]


def test_values_worked_out_by_hand():
    assert mean([[1, 2, 6], [10, 20]]).value == pytest.approx((3 + 15) / 2)
    assert iqm([[1, 2, 3, 100], [4, 5, 9, -50]]).value == pytest.approx((2 + 3 + 4 + 5) / 4)
    assert iqm([[1, 2, 4, 9, 1e150]]).value == pytest.approx(5)
    assert iqm([[1, 2, 9]]).value == pytest.approx(4)  # too few to leave any out
    # Each run of the smaller task counts as three: 0 0 0 1 2 3 4 5 6 9 9 9, less a quarter at each end.
    assert iqm([[1, 2, 3, 4, 5, 6], [0, 9]]).value == pytest.approx((1 + 2 + 3 + 4 + 5 + 6) / 6)
    # Of 6 pairs, 4 wins and a tie. Then of 4 pairs, 1 win.
    assert improvement([[1, 3, 5], [0, 2]], [[0, 3], [1, 4]]).value == pytest.approx((4.5 / 6 + 1 / 4) / 2)


def test_an_interval_is_that_of_all_possible_draws():
    """Of the 27 draws from three runs, 1 is all the worst and 1 all the best: each is more than 2.5%."""
    assert mean([[1, 2, 6]]) == Estimate(pytest.approx(3), pytest.approx(1), pytest.approx(6))
    scores = [[1, 2, 6, 7], [10, 30, 35]]
    every = list(itertools.product(*(itertools.product(own, repeat=len(own)) for own in scores)))
    means = [statistics.mean(map(statistics.mean, draw)) for draw in every]
    found = mean(scores)
    assert np.mean(np.less(means, found.low - 1e-9)) < 0.03 > np.mean(np.greater(means, found.high + 1e-9))
    assert np.mean(np.less(means, found.low + 1e-9)) > 0.02 < np.mean(np.greater(means, found.high - 1e-9))


def mean_of_means(*tasks, axis):
    return np.mean([own.mean(axis) for own in tasks], axis=0)


def trimmed(*tasks, axis):
    return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)


def mann_whitney(*sides, axis):
    pairs = zip(sides[:3], sides[3:], strict=True)
    return np.mean(
        [stats.mannwhitneyu(x, y, axis=axis, method="asymptotic").statistic / 35 for x, y in pairs], 0
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "sides"),
    [(mean, mean_of_means, [X]), (iqm, trimmed, [X]), (improvement, mann_whitney, [X, Y])],
)
def test_scipys_stratified_bootstrap_agrees(ours, theirs, sides):
    samples = [np.array(own) for side in sides for own in side]
    expected = stats.bootstrap(
        samples, theirs, method="percentile", n_resamples=20_000, rng=1
    ).confidence_interval
    found = ours(*sides)
    assert found.value == pytest.approx(theirs(*samples, axis=-1))
    assert (found.low, found.high) == pytest.approx(expected, abs=0.01)
    assert found == ours(*([own[::-1] for own in side] for side in sides))


def test_no_interval_is_claimed_without_a_spread_to_measure():
    assert mean([[1, 2, 3], [4]]) == Estimate(pytest.approx(3))
    assert iqm([[500] * 7]) == Estimate(500)
    assert mean([[0.1] * 7, [0.1] * 3]) == Estimate(0.1)
    assert improvement([[3, 4, 5]], [[0, 1, 2]]) == Estimate(1)


def test_a_curve_has_the_interval_of_the_mean_at_each_point():
    centre, low, high = mean_curve(np.array([[1.0, 10], [2, 10], [6, 40]]))
    assert np.stack([centre, low, high]) == pytest.approx(np.array([[3, 20], [1, 10], [6, 40]]))
