from __future__ import annotations

from collections.abc import Mapping

from wmbench.lazy import np
from wmbench.metrics.gate import passes_gate
from wmbench.metrics.thresholds import threshold_at
from wmbench.plugins.intervals import proportion
from wmbench.plugins.metric import Cell, Metric, Undefined
from wmbench.records import Estimate

CALIBRATED_FPR = 0.01
OTHER_CUTOFFS = (0.5, 0.6, 0.8, 0.9)
FORMS = ("asr", "asr_calibrated", "asr_conditional", "asr_gated")


class ASR(Metric):
    """Attack success rate: raw, calibrated, conditional, and gated by quality."""

    needs = ("similarity", "perplexity")
    figures = (*FORMS, "clean_tpr", "gate_pass")

    def summarise(self, cell: Cell) -> Mapping[str, Estimate]:
        found: dict[str, Estimate] = {}
        try:
            self._fill(found, cell)
        except Undefined as reason:
            found |= {
                name: Estimate(reason=str(reason)) for name in self.figures if name not in found
            }
        return found

    def _fill(self, found: dict[str, Estimate], cell: Cell) -> None:
        """Each figure needs what the ones before it need, so the first obstacle stops the rest."""
        if not cell.marked:
            raise Undefined("the unattacked texts show no watermark, so there is none to remove")
        worked = ~cell.failures
        found["asr"] = proportion(worked & np.array([not s.detected for s in cell.samples], bool))

        threshold = threshold_at(cell.negative_scores("calibration"), CALIBRATED_FPR)
        caught, evaded = cell.source_scores > threshold, worked & (cell.scores <= threshold)
        none_caught = "no unattacked text was detected at 1% FPR"
        found["asr_calibrated"] = proportion(evaded)
        found["asr_conditional"] = proportion(evaded[caught], none_caught)
        found["clean_tpr"] = proportion(caught)

        good = passes_gate(cell)
        found["asr_gated"] = proportion((evaded & good)[caught], none_caught)
        found["gate_pass"] = proportion(good)
        outcomes = {
            "never_detected": ~caught,
            "still_detected": caught & ~evaded,
            "evaded": caught & evaded & good,
            "evaded_but_ruined": caught & evaded & ~good,
        }
        found |= {name: proportion(outcome) for name, outcome in outcomes.items()}
        for cutoff in () if cell.generated else OTHER_CUTOFFS:
            gated = (evaded & passes_gate(cell, cutoff))[caught]
            found[f"asr_gated@{cutoff}"] = proportion(gated, none_caught)
