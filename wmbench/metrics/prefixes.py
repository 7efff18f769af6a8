"""The scores of a text's first tokens: taking them during a run, and reading them from records."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from wmbench.lazy import np
from wmbench.plugins.metric import Undefined
from wmbench.records import Prefixes

if TYPE_CHECKING:
    from wmbench.plugins.marker import Marker

DIGITS = 5


async def prefixes_of(markers: Mapping[str, Marker], text: str, lengths: Sequence[int]) -> Prefixes:
    """Under each marker, by label, at those of the rising `lengths` that the text reaches."""
    ruler = next(iter(markers.values())).ruler
    own = sorted({min(length, len(ruler.encode(text))) for length in lengths})
    scores = {}
    for label, marker in markers.items():
        counts = own
        if not marker.ctx.tokenizer.agrees_with(ruler):  # its own tokens within the same characters
            cuts, ends = [0, *ruler.ends(text)], marker.ctx.tokenizer.ends(text)
            counts = [bisect_right(ends, cuts[length]) for length in own]
        distinct = sorted(set(counts))
        found = dict(zip(distinct, await marker.detect_prefixes(text, distinct), strict=True))
        scores[label] = [
            float(f"{d.score:.{DIGITS}g}") if d.scored_tokens else None
            for d in map(found.__getitem__, counts)
        ]
    return Prefixes(lengths=own, scores=scores)


@dataclass(frozen=True)
class Paths:
    """Many texts' scores at the same looks. A text that has ended keeps its last score."""

    scores: np.ndarray
    """[detectors, texts, looks]: NaN where there is none."""
    lengths: np.ndarray
    """[texts, looks]: how many tokens each look saw."""

    @classmethod
    def read(
        cls, records: Sequence[Prefixes], detectors: Sequence[str], looks: Sequence[int]
    ) -> Paths:
        scores = np.full((len(detectors), len(records), len(looks)), np.nan)
        lengths = np.minimum.outer([record.lengths[-1] for record in records], looks)
        for row, record in enumerate(records):
            places = np.searchsorted(record.lengths, lengths[row])
            if (np.take(record.lengths, places) != lengths[row]).any():
                raise Undefined("the records hold prefix scores at other lengths")
            for own, detector in zip(scores, detectors, strict=True):
                if detector in record.scores:
                    own[row] = np.array(record.scores[detector], dtype=float)[places]
        return cls(scores, lengths)

    @property
    def fresh(self) -> np.ndarray:
        """[texts, looks]: whether the look saw more than the one before it."""
        return np.diff(self.lengths, prepend=0) > 0
