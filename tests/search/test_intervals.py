import math
import subprocess
import sys

import numpy as np
import pytest

from tune.search.finalists import seed_noise
from tune.search.intervals import compare, mean_interval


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
        ([500], [1, 2, 3], "unclear"),
        ([1, 2, 3], [], "unclear"),
    ],
)
def test_verdicts(winner, baseline, verdict):
    assert compare(winner, baseline) == verdict


def test_the_verdict_turns_at_welchs_margin():
    # Squared standard errors of 1/2 and 4/3 give (11/6)^2 / (1/16 + 8/9) = 3.533 degrees of freedom,
    # where t is 2.927. The margin is 2.927 * sqrt(11/6) = 3.964.
    winner, baseline = np.array([-2, -1, 0, 1, 2]), [-2, 0, 2]
    assert compare(winner + 3.95, baseline) == "unclear"
    assert compare(winner + 3.98, baseline) == "better"


def test_equal_configs_are_told_apart_about_5_times_in_100():
    random = np.random.default_rng(0)
    verdicts = map(compare, random.normal(0, 1, (2000, 5)), random.normal(0, 4, (2000, 5)))
    assert np.mean([verdict != "unclear" for verdict in verdicts]) == pytest.approx(0.05, abs=0.015)


def test_importing_the_selection_rules_loads_neither_scipy_nor_torch():
    code = (
        "import sys; from tune.search import curve_pruner, finalists, intervals;"
        "print(sorted({'scipy', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
