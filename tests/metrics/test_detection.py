"""Thresholds, TPR, AUROC and best F1."""

import math

import numpy as np
import pytest
from metrics.handmade import CALIBRATION, failed, result, sample
from scipy import stats

from wmbench.metrics.auroc import auroc
from wmbench.metrics.best_f1 import best_f1
from wmbench.metrics.thresholds import threshold_at
from wmbench.plugins.metric import Undefined


def minus_log_p(z):
    return -stats.norm.logsf(z) / math.log(10)


@pytest.mark.parametrize("scale", [np.array, minus_log_p], ids=["z", "p-value"])
def test_worked_example_on_either_scale(scale):
    negatives, positives = scale([0, 1, 2, 2]), scale([2, 3])
    threshold = threshold_at(negatives, 0.25)
    assert threshold == negatives[-1]
    assert ((negatives > threshold).mean(), (positives > threshold).mean()) == (0, 0.5)
    assert auroc(positives, negatives).value == pytest.approx(0.875)
    assert best_f1(positives, negatives).value == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("count", "fpr", "rank"),
    [(99, 0.01, 1), (198, 0.01, 1), (199, 0.01, 2), (100, 0.05, 5), (99, 0.29, 29)],
)
def test_threshold_is_an_order_statistic(count, fpr, rank):
    negatives = np.random.default_rng(0).permutation(count)
    assert threshold_at(negatives, fpr) == count - rank


def test_too_few_negatives_give_no_threshold():
    with pytest.raises(Undefined, match="needs 99 calibration negatives, not 98"):
        threshold_at(range(98), 0.01)


@pytest.mark.parametrize("tied", [False, True])
def test_new_negatives_exceed_the_threshold_no_more_often_than_promised(tied):
    null = stats.binom(10, 0.5) if tied else stats.norm()
    draws = null.rvs((4000, 39), random_state=0)
    rate = null.sf([threshold_at(row, 0.05) for row in draws]).mean()
    assert rate < 0.052
    assert tied or rate > 0.048


def test_threshold_comes_from_calibration_and_fpr_from_held_out_negatives():
    held_out = [9.0] * 3 + [1.95] * 7 + [0.0] * 40
    figures = result([sample(s) for s in (2.5, 2.0, 1.9, 1.0)], held_out=held_out).metrics
    assert [figures[f"tpr@{r}%"].value for r in (1, 5, 10)] == [1 / 4, 2 / 4, 3 / 4]
    assert [figures[f"fpr@{r}%"].value for r in (1, 5, 10)] == [3 / 50, 10 / 50, 10 / 50]
    assert (figures["fpr"].value, figures["fpr"].n) == (3 / 50, 50)


def test_negatives_that_cannot_be_scored_are_not_counted_as_passed():
    figures = result([sample()], held_out=[9.0, 0.0, None, None]).metrics
    assert (figures["fpr@1%"].value, figures["fpr@1%"].n) == (0.5, 2)


def test_only_the_rates_that_the_negatives_cannot_reach_are_null():
    figures = result([sample(9.0)], calibration=CALIBRATION[:19]).metrics
    assert figures["tpr@1%"].value is None
    assert "99" in figures["tpr@1%"].reason
    assert figures["tpr@5%"].value == 1


def test_any_provider_is_held_to_a_threshold_on_the_highest_score():
    calibration = [(score, score + 1) for score in CALIBRATION]  # at 1%: 2 alone, 3 for either
    scores = [(2.5, 0.0), (0.0, 2.5), (0.0, 3.5), (0.0, 3.5)]
    samples = [sample(own[0], details={"provider_scores": list(own)}) for own in scores]
    figures = result(samples, "wash", calibration=calibration).metrics
    assert (figures["tpr@1%"].value, figures["tpr_any@1%"].value) == (1 / 4, 2 / 4)


def test_failed_generation_counts_as_detected_even_if_its_source_was_not():
    figures = result([failed(source_score=-1.0)] * 2, "wash").metrics
    assert [figures[name].value for name in ("tpr@1%", "tpr_any@1%", "auroc")] == [1, 1, 1]


@pytest.mark.parametrize("seed", range(5))
def test_auroc_and_best_f1_equal_a_count_over_all_pairs_and_thresholds(seed):
    rng = np.random.default_rng(seed)
    positives, negatives = rng.integers(1, 8, 9), rng.integers(0, 6, 23)
    wins = [(p > n) + (p == n) / 2 for p in positives for n in negatives]
    assert auroc(positives, negatives).value == pytest.approx(np.mean(wins))
    for balanced, weight in ((False, 1), (True, 9 / 23)):
        counts = [((positives > t).sum(), weight * (negatives > t).sum()) for t in range(-1, 8)]
        expected = max(2 * tp / (2 * tp + fp + (9 - tp)) for tp, fp in counts)
        assert best_f1(positives, negatives, balanced).value == pytest.approx(expected)


def test_over_suppression_is_not_folded_back_above_one_half():
    assert auroc([-3, -2], [0, 1]).value == 0
    assert best_f1([-3, -2], [0, 1]).value == pytest.approx(2 / 3)


@pytest.mark.parametrize("figure", [auroc, best_f1])
def test_separated_classes_keep_an_interval_and_an_empty_class_has_no_value(figure):
    perfect = figure(np.arange(8) + 100, np.arange(100))
    assert perfect.low < 0.9 < perfect.value == perfect.high == 1
    assert figure([], [1.0]).value is figure([1.0], []).value is None
