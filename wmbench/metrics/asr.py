from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, partial

from wmbench.lazy import np
from wmbench.metrics.gate import MIN_SIMILARITY, passes_gate
from wmbench.metrics.thresholds import calibrated_rate, threshold_at
from wmbench.plugins.intervals import proportion
from wmbench.plugins.metric import Cell, Metric, Rate, Undefined, or_reason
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
        own = _Verdicts(cell)
        caught, evaded, good = own.caught, own.evaded, own.good
        by_threshold: dict[str, Callable[[float], np.ndarray]] = {
            "asr_calibrated": evaded,
            "asr_conditional": Rate(evaded, own.credit_among, CALIBRATED_FPR).outcomes,
            "asr_gated": own.gated().outcomes,
            "clean_tpr": caught,
            "never_detected": lambda t: ~caught(t),
            "still_detected": lambda t: ~evaded(t) & caught(t),
            "evaded": lambda t: evaded(t) & caught(t) & good(),
            "evaded_but_ruined": lambda t: evaded(t) & caught(t) & ~good(),
        }
        for cutoff in () if cell.generated else OTHER_CUTOFFS:
            by_threshold[f"asr_gated@{cutoff}"] = own.gated(cutoff).outcomes

        undetected = np.array([not sample.detected for sample in cell.samples], bool)
        figures: dict[str, Callable[[], Estimate]] = {
            "asr": lambda: proportion(own.creditable() & undetected),
            "gate_pass": lambda: proportion(good()),
        }
        for name, outcomes in by_threshold.items():
            figures[name] = partial(calibrated_rate, outcomes, own.negatives, CALIBRATED_FPR)
        return {name: or_reason(figure) for name, figure in figures.items()}

    def comparable(self, cell: Cell) -> Mapping[str, Rate]:
        return {"asr_gated": _Verdicts(cell).gated()}


class _Verdicts:
    """On each sample of a cell, at a threshold t."""

    def __init__(self, cell: Cell) -> None:
        self.cell, self.negatives = cell, cell.negative_scores("calibration")

    def good(self, cutoff: float = MIN_SIMILARITY) -> np.ndarray:
        return self.cell.once(passes_gate, cutoff)

    def creditable(self) -> np.ndarray:
        if not self.cell.marked:
            raise Undefined("the unattacked texts show no watermark to remove")
        return ~self.cell.failures

    def caught(self, t: float) -> np.ndarray:
        return self.cell.source_scores > t

    def evaded(self, t: float) -> np.ndarray:
        return self.creditable() & (self.cell.scores <= t)

    def credit_among(self, t: float) -> np.ndarray:
        if self._none_caught:
            raise Undefined(NONE_CAUGHT)
        return self.caught(t)

    def gated(self, cutoff: float = MIN_SIMILARITY) -> Rate:
        return Rate(lambda t: self.evaded(t) & self.good(cutoff), self.credit_among, CALIBRATED_FPR)

    @cached_property
    def _none_caught(self) -> bool:
        caught = self.caught(threshold_at(self.negatives, CALIBRATED_FPR))
        return len(caught) > 0 and not caught.any()
