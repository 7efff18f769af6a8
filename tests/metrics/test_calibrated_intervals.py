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


@pytest.mark.parametrize(
    ("fpr", "negatives", "samples"), [(0.05, 200, 500), (0.01, 100, 500), (0.01, 100, 32)]
)
@pytest.mark.parametrize("null", [stats.norm, stats.expon])
def test_it_covers_the_rate_at_the_true_threshold(null, fpr, negatives, samples):
    rng, true_threshold, covered = np.random.default_rng(1), null.isf(fpr), 0
    for _ in range(300):
        scores = rng.normal(true_threshold, size=samples)  # half lie above it: the hardest case
        found = calibrated_rate(scores.__gt__, null.rvs(size=negatives, random_state=rng), fpr)
        covered += found.low <= 0.5 <= found.high
    assert covered >= stats.binom.ppf(0.001, 300, 0.95)
