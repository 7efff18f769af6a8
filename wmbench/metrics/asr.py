from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, partial

from wmbench.lazy import np
from wmbench.metrics.gate import MIN_SIMILARITY, passes_gate
from wmbench.metrics.thresholds import calibrated_rate, threshold_at
from wmbench.plugins.intervals import proportion
from wmbench.plugins.metric import Cell, Metric, Undefined
from wmbench.records import Estimate

CALIBRATED_FPR = 0.01
OTHER_CUTOFFS = (0.5, 0.6, 0.8, 0.9)
FORMS = ("asr", "asr_calibrated", "asr_conditional", "asr_gated")
NONE_CAUGHT = "no unattacked text was detected at 1% FPR"


class ASR(Metric):
    """Attack success rate: raw, calibrated, conditional, and gated by quality."""

    needs = ("similarity", "perplexity")
    figures = (*FORMS, "clean_tpr", "gate_pass")

    def summarise(self, cell: Cell) -> Mapping[str, Estimate]:
        negatives = cell.negative_scores("calibration")
        good = cache(partial(passes_gate, cell))

        def creditable() -> np.ndarray:
            if not cell.marked:
                raise Undefined("the unattacked texts show no watermark to remove")
            return ~cell.failures

        def caught(t: float) -> np.ndarray:
            return cell.source_scores > t

        def evaded(t: float) -> np.ndarray:
            return creditable() & (cell.scores <= t)

        def among_caught(outcomes: np.ndarray, t: float) -> np.ndarray:
            if len(outcomes) and not caught(threshold_at(negatives, CALIBRATED_FPR)).any():
                raise Undefined(NONE_CAUGHT)
            return outcomes[caught(t)]

        def gated(cutoff: float, t: float) -> np.ndarray:
            return among_caught(evaded(t) & good(cutoff), t)

        by_threshold: dict[str, Callable[[float], np.ndarray]] = {
            "asr_calibrated": evaded,
            "asr_conditional": lambda t: among_caught(evaded(t), t),
            "asr_gated": partial(gated, MIN_SIMILARITY),
            "clean_tpr": caught,
            "never_detected": lambda t: ~caught(t),
            "still_detected": lambda t: ~evaded(t) & caught(t),
            "evaded": lambda t: evaded(t) & caught(t) & good(MIN_SIMILARITY),
            "evaded_but_ruined": lambda t: evaded(t) & caught(t) & ~good(MIN_SIMILARITY),
        }
        for cutoff in () if cell.generated else OTHER_CUTOFFS:
            by_threshold[f"asr_gated@{cutoff}"] = partial(gated, cutoff)

        undetected = np.array([not sample.detected for sample in cell.samples], bool)
        figures: dict[str, Callable[[], Estimate]] = {
            "asr": lambda: proportion(creditable() & undetected),
            "gate_pass": lambda: proportion(good(MIN_SIMILARITY)),
        }
        for name, outcomes in by_threshold.items():
            figures[name] = partial(calibrated_rate, outcomes, negatives, CALIBRATED_FPR)
        return {name: _or_reason(figure) for name, figure in figures.items()}


def _or_reason(figure: Callable[[], Estimate]) -> Estimate:
    """Each on its own, so that a figure is null only for want of something that it needs."""
    try:
        return figure()
    except Undefined as reason:
        return Estimate(reason=str(reason))
