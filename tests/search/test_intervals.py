import math
import subprocess
import sys

import numpy as np
import pytest

from tune.search.finalists import seed_noise
from tune.search.intervals import difference, limits_of, mean_interval, verdict_on


def compare(winner, baseline, noise=0.0):
    return verdict_on(difference(mean_interval(winner, noise), mean_interval(baseline, noise))[1], 1)


def test_a_known_interval():
    # The standard error is sqrt(2.5 / 5), and Student's t at 97.5% with 4 degrees of freedom is 2.776445.
    mean, interval = mean_interval([1, 2, 3, 4, 5])
    assert mean == 3
    assert interval == pytest.approx((3 - 1.963243, 3 + 1.963243))


def test_one_score_has_no_interval_nor_have_equal_scores_without_noise():
    assert mean_interval([7.0], noise=1) == (7.0, None)
    assert mean_interval([0.1] * 3) == (0.1, None)
    assert mean_interval([1e9] * 3, noise=1e-12) == (1e9, None)


def test_scores_that_agree_by_luck_get_the_noise_of_the_search():
    margin = 2.776445 * 20 / math.sqrt(5)
    assert mean_interval([500] * 5, noise=20)[1] == pytest.approx((500 - margin, 500 + margin))
    assert mean_interval([1, 2, 3, 4, 5], noise=1) == mean_interval([1, 2, 3, 4, 5])


def test_the_noise_is_between_seeds_or_else_half_of_that_between_trials():
    assert seed_noise([(0, [10]), (0, [14]), (1, [100]), (1, [])]) == pytest.approx(math.sqrt(8))
    assert seed_noise([(0, [10]), (0, [10]), (1, [30])]) == 5
    assert seed_noise([(0, [10])]) == seed_noise([]) == 0


def test_a_rare_failure_is_covered_with_the_noise_and_missed_without():
    samples = np.random.default_rng(0).choice([500, 100], (1000, 5), p=[0.85, 0.15])

    def coverage(noise):
        found = (mean_interval(scores, noise)[1] for scores in samples)
        return np.mean([bool(interval) and interval[0] <= 440 <= interval[1] for interval in found])

    assert coverage(0) < 0.6 < 0.95 < coverage(60)


@pytest.mark.parametrize("scores", [[], [1.0, math.nan], [math.inf]])
def test_unusable_scores_are_refused(scores):
    with pytest.raises(ValueError, match="finite numbers"):
        mean_interval(scores)


@pytest.mark.parametrize("holdout", [2, 5, 10])
def test_the_interval_covers_the_truth_95_times_in_100(holdout):
    samples = np.random.default_rng(holdout).normal(-150, 40, (4000, holdout))
    coverage = np.mean([low <= -150 <= high for _, (low, high) in map(mean_interval, samples)])
    assert coverage == pytest.approx(0.95, abs=0.01)  # three standard errors


@pytest.mark.parametrize(
    ("winner", "baseline", "verdict"),
    [
        ([10, 11, 12], [1, 2, 3], "better"),
        ([1, 2, 3], [10, 11, 12], "worse"),
        ([1, 5, 9], [2, 4, 6], "unclear"),
        ([500, 500], [500, 500], "unclear"),
        ([500, 500], [9, 9], "better"),
        ([500] * 5, [100, 120, 90, 150, 110], "better"),
    ],
)
def test_verdicts(winner, baseline, verdict):
    assert compare(winner, baseline) == verdict


def test_the_verdict_turns_where_the_two_intervals_say():
    gap, interval = difference((10, (7, 11)), (5, (0, 9)))
    assert (gap, interval) == (5, pytest.approx((0, 5 + math.sqrt(26))))
    assert [verdict_on((low, 9), sign) for low, sign in ((0, 1), (0.1, 1), (0.1, -1))] == [
        "unclear",
        "better",
        "worse",
    ]


def test_scores_that_agree_by_luck_do_not_beat_a_baseline_whose_interval_overlaps():
    assert compare([500] * 5, [480] * 5, noise=100) == "unclear"


@pytest.mark.parametrize(
    ("scores", "others", "limits"),
    [
        ([500, 500, 300], [9, 120, 500], (9, 500)),
        ([500, 500, 300], [9, 120], (9, 500)),
        ([0.0, 0.3], [], (0, 1)),
        ([-120, -90], [-900], (-900, 0)),
        ([98, 103, 100], [1, 2], (1, math.inf)),  # The holdout is on another scale than the search.
        ([-3, 4], [], (-math.inf, math.inf)),
    ],
)
def test_what_a_score_can_be(scores, others, limits):
    assert limits_of(scores, others) == limits


def test_an_interval_ends_at_a_ceiling_and_still_holds_its_mean():
    random = np.random.default_rng(0)
    samples = np.minimum(random.normal(480, 80, (2000, 5)), 500)
    found = [mean_interval(scores, 40, limits_of(scores, [9, 500]))[1] for scores in samples.tolist()]
    assert max(high for _, high in found) == 500
    assert np.mean([low <= samples.mean() <= high for low, high in found]) > 0.95


def test_equal_configs_are_told_apart_at_most_5_times_in_100():
    random = np.random.default_rng(0)
    verdicts = map(compare, random.normal(0, 1, (2000, 5)), random.normal(0, 4, (2000, 5)))
    assert np.mean([verdict != "unclear" for verdict in verdicts]) <= 0.05


def test_importing_the_selection_rules_loads_neither_scipy_nor_torch():
    code = (
        "import sys; from tune.search import curve_pruner, finalists, intervals;"
        "print(sorted({'scipy', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
