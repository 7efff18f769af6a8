"""The calibrated threshold of these cells is 2, and the scheme's own is 4."""

import pytest
from metrics.handmade import CALIBRATION, failed, result, sample

FORMS = ("asr", "asr_calibrated", "asr_conditional", "asr_gated")
OUTCOMES = ("never_detected", "still_detected", "evaded", "evaded_but_ruined")


def counts(cell, names):
    found = [cell.metrics[name] for name in names]
    return [(round(estimate.value * estimate.n), estimate.n) for estimate in found]


def test_the_four_forms_and_the_four_outcomes():
    cell = result(
        [
            sample(5.0),  # detected at both thresholds
            *[sample(3.0)] * 2,  # only at the calibrated one
            *[sample(2.0)] * 3,  # on the threshold, so undetected
            sample(0.0, metrics={"similarity": 0.65}),
            sample(0.0, flags=["degenerate"]),
            sample(0.0, source_score=2.0),
            sample(3.0, source_score=1.0),  # never detected, whatever came of it
            failed(),
        ]
    )
    assert counts(cell, FORMS) == [(9, 11), (6, 11), (5, 9), (3, 9)]
    assert counts(cell, OUTCOMES) == [(2, 11), (4, 11), (3, 11), (2, 11)]
    assert counts(cell, ["clean_tpr", "gate_pass"]) == [(9, 11), (8, 11)]
    assert counts(cell, ["asr_gated@0.6", "asr_gated@0.8"]) == [(4, 9), (3, 9)]


@pytest.mark.parametrize("attack", ["vanilla", "wash"])
@pytest.mark.parametrize("flag", ["error", "empty", "refused", "too_short"])
def test_a_failed_attack_stays_in_the_denominator_and_never_evades(attack, flag):
    cell = result([sample(), failed(flag), failed(flag, source_score=0.0)], attack)
    assert counts(cell, FORMS) == [(1, 3), (1, 3), (1, 2), (1, 2)]
    assert cell.flags == {flag: 2}


def test_detector_errors_leave_the_denominator():
    cell = result([sample()] * 7 + [sample(None, error="detector: OSError")] * 3)
    assert (cell.n, cell.failed, cell.errors) == (7, 3, {"detector: OSError": [7, 8, 9]})
    assert counts(cell, FORMS) == [(7, 7)] * 4
    assert cell.metrics["asr"].low == pytest.approx(7 / (7 + 1.96**2), abs=1e-4)


def test_a_cell_with_no_scored_sample_has_no_figure_about_samples():
    cell = result([sample(None, None, error="source: OSError")] * 2)
    about_samples = [e for name, e in cell.metrics.items() if not name.startswith("fpr")]
    assert {estimate.value for estimate in about_samples} == {None}
    assert all(e.reason and "error" not in e.reason for e in about_samples)


def test_no_detected_source_leaves_the_conditional_forms_null():
    figures = result([sample(source_score=1.0)]).metrics
    assert figures["asr_calibrated"].value == 1
    assert figures["asr_conditional"].value is figures["asr_gated"].value is None


@pytest.mark.parametrize(
    "control",
    [
        [sample(8.0, plain="Same text", source="Same text")] * 8,
        [sample(score, score) for score in (-1, 0, 0, 0, 0.1, 0.5, 1, 1.5)],
    ],
    ids=["text unchanged", "scores like the negatives"],
)
def test_no_attack_is_credited_with_removing_a_mark_that_was_never_there(control):
    cell = result([sample(source_score=0.0)] * 8, control=control)
    assert cell.notes == ["unmarked"]
    assert all("no watermark" in cell.metrics[name].reason for name in (*FORMS, "evaded"))
    assert {cell.metrics[name].value for name in FORMS} == {None}
    assert cell.metrics["clean_tpr"].value == 0


@pytest.mark.parametrize(("ruined", "notes"), [(2, []), (3, ["weak_attack"])])
@pytest.mark.parametrize("negatives", [100, 20])
def test_an_attack_that_ruins_most_texts_is_marked_weak(ruined, notes, negatives):
    samples = [sample(flags=["degenerate"] * (i < ruined)) for i in range(4)]
    assert result(samples, calibration=CALIBRATION[:negatives]).notes == notes


def test_a_missing_similarity_is_neither_a_pass_nor_a_fail():
    broken = sample(reasons={"similarity": "error: OSError"})
    figures = result([sample(), broken, failed(), failed()]).metrics
    for name in ("asr_gated", "evaded", "evaded_but_ruined"):
        assert figures[name].value is None
        assert "OSError" in figures[name].reason
    assert figures["asr_conditional"].value == figures["still_detected"].value == 0.5
