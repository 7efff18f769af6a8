from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, partial

from wmbench.lazy import np
from wmbench.metrics.gate import MIN_SIMILARITY, passes_gate
from wmbench.metrics.thresholds import threshold_at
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
        @cache
        def threshold() -> float:
            return threshold_at(cell.negative_scores("calibration"), CALIBRATED_FPR)

        def caught() -> np.ndarray:
            return cell.source_scores > threshold()

        def creditable() -> np.ndarray:
            if not cell.marked:
                raise Undefined("the unattacked texts show no watermark to remove")
            return ~cell.failures

        def evaded() -> np.ndarray:
            return creditable() & (cell.scores <= threshold())

        def among_caught(outcomes: np.ndarray) -> np.ndarray:
            if len(outcomes) and not caught().any():
                raise Undefined(NONE_CAUGHT)
            return outcomes[caught()]

        def gated(cutoff: float = MIN_SIMILARITY) -> np.ndarray:
            return among_caught(evaded() & passes_gate(cell, cutoff))

        # Each on its own, so that a figure is null only for want of something that it needs.
        outcomes: dict[str, Callable[[], np.ndarray]] = {
            "asr": lambda: creditable() & np.array([not s.detected for s in cell.samples], bool),
            "asr_calibrated": evaded,
            "asr_conditional": lambda: among_caught(evaded()),
            "asr_gated": gated,
            "clean_tpr": caught,
            "gate_pass": lambda: passes_gate(cell),
            "never_detected": lambda: ~caught(),
            "still_detected": lambda: ~evaded() & caught(),
            "evaded": lambda: evaded() & caught() & passes_gate(cell),
            "evaded_but_ruined": lambda: evaded() & caught() & ~passes_gate(cell),
        }
        for cutoff in () if cell.generated else OTHER_CUTOFFS:
            outcomes[f"asr_gated@{cutoff}"] = partial(gated, cutoff)
        return {name: _rate(outcome) for name, outcome in outcomes.items()}


def _rate(outcomes: Callable[[], np.ndarray]) -> Estimate:
    try:
        return proportion(outcomes())
    except Undefined as reason:
        return Estimate(reason=str(reason))
