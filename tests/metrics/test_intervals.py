import numpy as np
import pytest
from scipy import stats

from wmbench.metrics.auroc import auroc
from wmbench.metrics.best_f1 import best_f1
from wmbench.plugins.intervals import mean, proportion, quantile


def share(successes, n):
    return proportion(np.arange(n) < successes)


def covers(estimate, truth):
    low = -np.inf if estimate.low is None else estimate.low
    return low <= truth <= (np.inf if estimate.high is None else estimate.high)


@pytest.mark.parametrize(
    ("successes", "n", "low", "high"),
    [(45, 50, 0.786, 0.957), (16, 16, 0.806, 1), (0, 8, 0, 0.324)],
)
def test_wilson(successes, n, low, high):
    found = share(successes, n)
    reference = stats.binomtest(successes, n).proportion_ci(method="wilson")
    assert (found.value, found.n) == (successes / n, n)
    assert (found.low, found.high) == pytest.approx((low, high), abs=5e-4)
    assert (found.low, found.high) == pytest.approx(tuple(reference))


@pytest.mark.parametrize("n", [8, 50])
def test_wilson_covers_95_per_cent_on_average(n):
    found = [share(k, n) for k in range(n + 1)]
    coverage = [
        stats.binom.pmf(range(n + 1), n, p) @ [covers(e, p) for e in found]
        for p in np.linspace(0.05, 0.95, 91)
    ]
    assert 0.945 < np.mean(coverage) < 0.965
    assert min(coverage) > 0.88


def test_mean_has_students_interval():
    values = [1.0, 2.0, 4.0, 9.0]
    found = mean(values)
    reference = stats.ttest_1samp(values, 0).confidence_interval()
    assert (found.value, found.low, found.high) == pytest.approx((4, *reference))


def test_one_value_has_the_whole_range_as_its_interval():
    assert (mean([3.0], (1, 5)).low, mean([3.0], (1, 5)).high) == (1, 5)
    assert mean([3.0]).low is mean([3.0]).high is None


def test_no_values_are_null_and_not_zero():
    for found in (proportion([]), mean([]), quantile([], 0.5)):
        assert found.value is None
        assert found.reason


def test_median_interval_equals_the_sign_tests_table():
    found = quantile(np.arange(1.0, 21), 0.5)
    assert (found.value, found.low, found.high) == (10.5, 6, 15)


def test_eight_values_cannot_bound_their_90th_percentile_from_above():
    assert quantile(np.linspace(0.1, 0.2, 8), 0.9, (0, 1)).high == 1


@pytest.mark.parametrize(("n", "level"), [(8, 0.5), (8, 0.9), (100, 0.5), (100, 0.9)])
def test_quantile_coverage_on_skewed_values(n, level):
    law = stats.lognorm(1.5)
    truth = law.ppf(level)
    draws = law.rvs((2000, n), random_state=0)
    assert np.mean([covers(quantile(row, level), truth) for row in draws]) > 0.94


@pytest.mark.parametrize(("n", "shift"), [(8, 0), (8, 2.5), (100, 1)])
def test_auroc_coverage(n, shift):
    rng, truth = np.random.default_rng(0), stats.norm.cdf(shift / 2**0.5)
    found = [auroc(rng.normal(shift, 1, n), rng.normal(0, 1, 100)) for _ in range(300)]
    assert np.mean([covers(estimate, truth) for estimate in found]) > 0.92
    assert np.mean([covers(estimate, truth - 0.3) for estimate in found]) < 0.3


@pytest.mark.parametrize(("n", "shift"), [(8, 1), (100, 2)])
def test_balanced_best_f1_coverage(n, shift):
    thresholds, rng = np.linspace(-6, 6, 1201), np.random.default_rng(0)
    tpr, fpr = stats.norm.sf(thresholds - shift), stats.norm.sf(thresholds)
    truth = max(2 * tpr / (1 + tpr + fpr))
    found = [best_f1(rng.normal(shift, 1, n), rng.normal(0, 1, 100), True) for _ in range(300)]
    assert np.mean([covers(estimate, truth) for estimate in found]) > 0.92
