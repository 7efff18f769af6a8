import numpy as np
import pytest
from scipy import stats

from wmbench.metrics.thresholds import calibrated_rate

NEGATIVES = stats.norm.ppf((np.arange(100) + 0.5) / 100)


def test_one_odd_negative_moves_the_rate_but_not_out_of_its_interval():
    scores = np.linspace(2.7, 3.7, 32)  # all above a true 1% threshold of 2.33
    found = calibrated_rate(lambda t: scores > t, [*NEGATIVES[:-1], 4.2], 0.01)
    assert (found.value, found.low) == (0, 0)
    assert found.high > 0.95


def test_far_from_the_threshold_the_interval_is_wilsons():
    found = calibrated_rate(lambda t: np.full(16, 9.0) > t, NEGATIVES, 0.01)
    wilson = stats.binomtest(16, 16).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(wilson)


def test_it_covers_the_true_rate_when_samples_outnumber_negatives():
    rng, truth, covered = np.random.default_rng(1), stats.norm.sf(stats.norm.isf(0.05) - 2), 0
    for _ in range(300):
        scores = rng.normal(2, size=500)
        found = calibrated_rate(scores.__gt__, rng.normal(size=200), 0.05)
        covered += found.low <= truth <= found.high
    assert covered >= stats.binom.ppf(0.001, 300, 0.95)
