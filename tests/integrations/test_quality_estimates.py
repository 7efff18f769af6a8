import numpy as np
import pytest

from wmbench.integrations.lm_eval.estimates import means, resampled


def compared(plain, marked, shares=True):
    values = {"plain": dict(enumerate(plain)), "marked": dict(enumerate(marked))}
    return means(values, {"marked": ["plain"]}, shares)["marked"]


def test_the_paired_interval_of_right_and_wrong_answers_is_bonett_and_prices():
    plain, marked = [1] * 7 + [0] * 1 + [1] * 13, [0] * 7 + [1] * 1 + [1] * 13
    step = compared(plain, marked).differences["plain"]
    gain, loss = 2 / 23, 8 / 23
    radius = 1.959964 * ((gain + loss - (gain - loss) ** 2) / 23) ** 0.5
    expected = (-6 / 21, gain - loss - radius, gain - loss + radius, 21)
    assert (step.value, step.low, step.high, step.n) == pytest.approx(expected)


def test_the_paired_interval_covers_a_rare_loss():
    random, covered = np.random.default_rng(0), 0
    for _ in range(400):
        plain = random.random(30) < 0.5
        step = compared(plain, plain & (random.random(30) > 0.06)).differences["plain"]
        covered += step.low <= -0.03 <= step.high
    assert covered >= 380  # Student's interval is empty whenever no answer is lost: 40% of draws


def test_equal_values_give_no_empty_interval():
    figure = compared([7.0] * 9, [7.0] * 9, shares=False)
    assert (figure.value, figure.low, figure.differences["plain"].high) == (7, None, None)


def test_resampling_agrees_with_the_standard_error():
    values = np.random.default_rng(1).normal(size=400).tolist()
    figure = resampled({"row": [values]}, lambda parts: float(np.mean(parts[0])))["row"]
    assert figure.high - figure.low == pytest.approx(2 * 1.96 * np.std(values) / 20, rel=0.2)
