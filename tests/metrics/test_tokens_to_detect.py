"""Handmade prefix scores. The negatives are -1 and 1 at every look, so a score of 9 crosses."""

import numpy as np
import pytest
from metrics.handmade import failed, records, sample
from scipy import stats

from wmbench.metrics.prefixes import Paths
from wmbench.metrics.sequential import Scale
from wmbench.metrics.tokens_to_detect import TokensToDetect
from wmbench.records import Prefixes
from wmbench.runner.aggregate import aggregate

METRIC = TokensToDetect()
LOOKS = np.array(METRIC.prefix_lengths(100))
LEVEL = [(-1) ** i * np.ones(len(LOOKS)) for i in range(100)]


def prefixes(first, second=None, tokens=100):
    lengths = np.unique(LOOKS.clip(max=tokens))
    named = {"kgw": first} | ({} if second is None else {"kgw#2": second})
    scores = {name: list(path[: len(lengths)]) for name, path in named.items()}
    return Prefixes(lengths=lengths.tolist(), scores=scores)


def at(length):
    """Above any threshold at this look only."""
    return np.where(length == LOOKS, 9.0, 0.0)


def text(*paths, tokens=100):
    return sample(prefixes=prefixes(*paths, tokens=tokens))


def figures(samples, attack="vanilla", calibration=LEVEL, held_out=LEVEL, metric=METRIC):
    counts = {"calibration": [0.0] * len(calibration), "held_out": [0.0] * len(held_out)}
    manifest, samples, negatives = records({attack: samples}, **counts)
    for negative, path in zip(negatives, [*calibration, *held_out], strict=True):
        negative.prefixes = prefixes(*(path if isinstance(path, tuple) else (path, path)))
    return aggregate(manifest, samples, negatives, [metric]).cells[-1].metrics


@pytest.mark.parametrize("tokens", [1, 24, 120, 1000])
def test_looks_end_at_the_runs_length_and_miss_at_most_a_tenth(tokens):
    looks = np.array(METRIC.prefix_lengths(tokens))
    assert (looks[0], looks[-1]) == (1, tokens)
    assert (np.diff(looks) <= np.maximum(1, looks[:-1] / 10)).all()
    assert len(looks) < 90


def test_texts_that_never_cross_raise_the_median():
    found = figures([text(at(10) + at(90)), text(at(20)), text(at(60)), *[text(at(0))] * 2])
    assert (found["tokens_to_detect"].value, found["tokens_to_detect"].high) == (60, None)
    assert (found["never_crossed"].value, found["fpr_sequential"].value) == (0.4, 0)


@pytest.mark.parametrize(("never", "median"), [(2, 30), (3, None)])
def test_the_median_needs_half_of_the_texts_to_cross(never, median):
    found = figures([text(at(10)), text(at(30)), *[text(at(0))] * never])["tokens_to_detect"]
    assert found.value == median
    assert median or found.reason.startswith("not reached")


def test_the_interval_lies_between_order_statistics():
    found = figures([text(at(length)) for length in range(1, 21)])["tokens_to_detect"]
    assert (found.value, found.low, found.high) == (10, 6, 15)  # the sign test's ranks for n = 20


def test_one_odd_negative_shows_in_the_medians_interval():
    odd = [*LEVEL[:-1], 0.6 * at(3)]
    found = figures([text(at(10) / 3 + at(80))] * 40, calibration=odd)["tokens_to_detect"]
    assert (found.value, found.low, found.high) == (80, 10, 80)


def test_a_text_that_ends_early_is_scored_whole():
    found = figures([text(at(60), tokens=57)] * 3)
    assert found["tokens_to_detect"].value == 57
    assert (found["tpr@1%:50"].value, found["tpr@1%:50"].reason) == (0, None)
    assert found["tpr@1%:100"].value == 1
    assert found["tpr@1%:100"].reason.startswith("3 of 3 texts are shorter")


def test_each_fixed_length_has_its_own_threshold():
    calibration = [LOOKS * i / 100 for i in range(1, 101)]  # at L: L at 1%, and 0.96 L at 5%
    found = figures([text(np.full(len(LOOKS), 49.0))], calibration=calibration)
    rates = [found[f"tpr@{rate}%:{length}"].value for rate in (1, 5) for length in (25, 50, 100)]
    assert rates == [1, 0, 0, 1, 1, 0]


@pytest.mark.parametrize("attack", ["vanilla", "wash"])
def test_a_failed_attack_crosses_with_its_source_or_at_the_end(attack):
    samples = [failed(prefixes=prefixes(at(length))) for length in (50, 50, 0)]
    found = figures(samples, attack)
    for suffix in ("", "_any", "_each:2") if attack == "wash" else ("",):
        assert found[f"tokens_to_detect{suffix}"].value == 50
        assert found[f"never_crossed{suffix}"].value == 0
    assert found["tpr@1%:50"].value == (1 if attack == "wash" else 2 / 3)


def test_any_provider_has_its_own_threshold_and_each_can_be_read():
    found = figures([text(at(50), at(20))] * 3, "wash")
    names = ("", "_any", "_each:1", "_each:2")
    assert [found[f"tokens_to_detect{suffix}"].value for suffix in names] == [50, 20, 50, 20]
    assert "tokens_to_detect_any" not in figures([text(at(50))])

    loud = [*LEVEL[:-1], (LEVEL[-1], 2 * at(50))]  # only under the second key
    found = figures([text(at(50), at(0))] * 3, "wash", calibration=loud)
    assert [found[f"tpr{name}:50"].value for name in ("@1%", "_any@1%", "_any@5%")] == [1, 0, 1]
    assert (found["never_crossed"].value, found["never_crossed_any"].value) == (0, 1)


def test_missing_scores_are_named_and_never_taken_for_evasions():
    lost = sample(reasons={"prefixes": "error: OSError"})
    found = figures([text(at(10)), lost])["never_crossed"]
    assert (found.value, found.n, found.reason) == (0, 1, "1 of 2 samples left out: error: OSError")
    assert figures([lost])["tokens_to_detect"].reason == "error: OSError"


@pytest.mark.parametrize(
    ("calibration", "reason"), [([], "needs 99"), (LEVEL[:20], "needs 99"), ([at(0)] * 100, "vary")]
)
def test_negatives_that_give_no_threshold_give_no_figure(calibration, reason):
    found = figures([text(at(10))], calibration=calibration)
    for name in ("tokens_to_detect", "never_crossed", "fpr_sequential"):
        assert found[name].value is None
        assert reason in found[name].reason


def walks(rng, count, green=0.5):
    """Sums of +1 for green and -1 for red, at each look."""
    return np.where(rng.random((count, 100)) < green, 1.0, -1.0).cumsum(1)[:, LOOKS - 1]


def test_a_mean_and_a_z_score_of_the_same_tokens_cross_together():
    rng = np.random.default_rng(0)
    marked, calibration = walks(rng, 50, green=0.85), walks(rng, 100)
    z, mean = (
        figures([text(w / unit) for w in marked], calibration=calibration / unit)[
            "tokens_to_detect"
        ]
        for unit in (np.sqrt(LOOKS), LOOKS)
    )
    assert z.value == mean.value
    assert 10 < z.value < 35  # z grows as 0.7 sqrt(L), and the threshold is near 3


def test_each_calibration_negative_is_scaled_by_the_others():
    scores = np.random.default_rng(0).normal(size=(1, 9, 1))
    expected = [stats.zmap(x, np.delete(scores, i), ddof=1) for i, x in enumerate(scores.ravel())]
    found = Scale(Paths(scores, np.ones((9, 1)))).calibration
    assert found.ravel() == pytest.approx(np.ravel(expected))


def test_repeated_looks_keep_the_false_positive_rate():
    rng, rates = np.random.default_rng(0), []
    for _ in range(40):
        splits = {name: walks(rng, 99) / np.sqrt(LOOKS) for name in ("calibration", "held_out")}
        found = figures([text(at(10))], metric=TokensToDetect(fpr=0.05), **splits)
        rates.append(found["fpr_sequential"].value)
    # The standard error is 0.005. A 5% threshold for one look would flag over a quarter.
    assert np.mean(rates) == pytest.approx(0.05, abs=0.015)
