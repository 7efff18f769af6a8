"""Which of a text's tokens a detector counts as green."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wmbench.lazy import np
from wmbench.records import Colours

if TYPE_CHECKING:
    from wmbench.plugins.marker import Marker


async def colours_of(marker: Marker, text: str) -> Colours | None:
    """None for a scheme that does not count green tokens."""
    scheme, tokenizer = marker.watermark, marker.ctx.tokenizer
    if scheme.mean_threshold(1) is None:
        return None
    evidence = await scheme.text_evidence(text, marker.ctx)
    marks = np.where(evidence.counted()[:, 0], np.where(evidence.values[:, 0] > 0.5, "g", "r"), "-")
    return Colours(ends=tokenizer.ends(text), marks="".join(marks.tolist()))
