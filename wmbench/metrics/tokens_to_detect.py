from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

from pydantic import Field

from wmbench.lazy import np
from wmbench.metrics.prefixes import Paths
from wmbench.metrics.sequential import Scale, censored_median, first_crossings
from wmbench.metrics.thresholds import calibrated_rate, percent, threshold_at
from wmbench.plugins.intervals import proportion
from wmbench.plugins.metric import Cell, Metric, Undefined, or_reason
from wmbench.records import Estimate

RATES = (0.01, 0.05)
FIXED_LENGTHS = (25, 50, 100, 200, 300, 500, 750, 1000, 2000, 4000)
GAPS = (1, 2, 5, 10, 20, 50, 100, 200, 500)
SHORT = 0.9
"""A text with less than this share of a length is counted in that length's caveat."""
OWN, ANY = slice(0, 1), slice(None)


class TokensToDetect(Metric):
    """How many tokens detection takes, and the detection rate at fixed lengths."""

    figures = ("tokens_to_detect", "tokens_to_detect_any", "never_crossed", "fpr_sequential")

    fpr: float = Field(default=0.01, gt=0, lt=1)
    """The share of negatives that may cross at some look."""

    def prefix_lengths(self, tokens: int) -> Sequence[int]:
        """Every token at first, and then gaps of at most a tenth of the length."""
        looks = [1]
        while looks[-1] < tokens:
            looks.append(looks[-1] + max(gap for gap in GAPS if gap <= max(1, looks[-1] / 10)))
        return sorted({*looks[:-1], *_fixed_lengths(tokens)})

    def summarise(self, cell: Cell) -> Mapping[str, Estimate]:
        reading = _Reading(cell, self.prefix_lengths(cell.tokens))
        providers = len(cell.spec.detectors)
        found: dict[str, Estimate] = {}
        for suffix, detectors in {"": OWN, "_any": ANY}.items() if providers > 1 else [("", OWN)]:
            found |= reading.sequential(suffix, detectors, self.fpr)
            found |= reading.at_fixed_lengths(suffix, detectors)
        for index in range(providers if providers > 1 else 0):
            found |= reading.sequential(f"_each:{index + 1}", slice(index, index + 1), self.fpr)
        return found


class _Reading:
    """A cell's prefix scores. `detectors` picks those whose highest score counts."""

    def __init__(self, cell: Cell, looks: Sequence[int]) -> None:
        self.cell, self.looks = cell, looks
        kept = [sample for sample in cell.samples if sample.prefixes]
        self.caveat = None
        if len(kept) < len(cell.samples):
            why = cell.why_missing("prefixes")
            if not kept:
                raise Undefined(why)
            self.caveat = (
                f"{len(cell.samples) - len(kept)} of {len(cell.samples)} samples left out: {why}"
            )
        self.failed = np.array([sample.attack_failed for sample in kept], dtype=bool)
        self.samples = Paths.read(
            [s.prefixes for s in kept if s.prefixes], cell.spec.detectors, looks
        )
        self.calibration, held_out = map(self._negatives, ("calibration", "held_out"))
        self.scale = Scale(self.calibration)
        self.scaled, self.held_out = self.scale(self.samples), self.scale(held_out)
        self.scaled[:, self.failed] = self.scaled[0, self.failed]  # the source has one key

    def sequential(self, suffix: str, detectors: slice, fpr: float) -> dict[str, Estimate]:
        scores, tokens = self.scaled[detectors].max(0), self.cell.tokens
        peaks = self.scale.calibration[detectors].max((0, 2))

        @cache
        def crossings(t: float) -> np.ndarray:
            if not self.scale.usable[detectors].all():
                raise Undefined("the negatives' scores do not vary at any length")
            found = first_crossings(scores, self.samples.lengths, t)
            return np.where(self.failed, found.clip(max=tokens), found)  # never an evasion

        def false_alarms() -> Estimate:
            crossings(threshold := threshold_at(peaks, fpr))
            return proportion(self.held_out[detectors].max((0, 2)) > threshold)

        median = partial(censored_median, crossings, peaks, fpr, tokens)
        never = partial(calibrated_rate, lambda t: np.isinf(crossings(t)), peaks, fpr)
        return {
            f"tokens_to_detect{suffix}": self._figure(median),
            f"never_crossed{suffix}": self._figure(never),
            f"fpr_sequential{suffix}": or_reason(false_alarms),
        }

    def at_fixed_lengths(self, suffix: str, detectors: slice) -> dict[str, Estimate]:
        scores, negatives = (
            np.where(np.isnan(paths.scores), -np.inf, paths.scores)[detectors].max(0)
            for paths in (self.samples, self.calibration)
        )
        scores[self.failed & self.cell.generated] = np.inf
        found = {}
        for rate in RATES:
            for length in _fixed_lengths(self.cell.tokens):
                look = self.looks.index(length)
                short = np.count_nonzero(self.samples.lengths[:, look] < SHORT * length)
                caveat = f"{short} of {len(scores)} texts are shorter, and were scored whole"
                figure = partial(calibrated_rate, scores[:, look].__gt__, negatives[:, look], rate)
                name = f"tpr{suffix}@{percent(rate)}:{length}"
                found[name] = self._figure(figure, caveat if short else None)
        return found

    def _figure(self, figure: Callable[[], Estimate], caveat: str | None = None) -> Estimate:
        found = or_reason(figure)
        caveats = [self.caveat, None if found.value is None else caveat]
        found.reason = "; ".join(filter(None, [found.reason, *caveats])) or None
        return found

    def _negatives(self, split: str) -> Paths:
        detectors = self.cell.spec.detectors
        records = [n.prefixes for n in self.cell.negatives if n.split == split and n.prefixes]
        whole = [record for record in records if record.scores.keys() >= set(detectors)]
        return Paths.read(whole, detectors, self.looks)


def _fixed_lengths(tokens: int) -> list[int]:
    return [*(length for length in FIXED_LENGTHS if length < tokens), tokens]
