from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from wmbench.lazy import np, torch
from wmbench.watermarks import keyed
from wmbench.watermarks.key_sequence import KeySequence
from wmbench.watermarks.keyed import Stream

if TYPE_CHECKING:
    from torch import Tensor


class ITSEdit(KeySequence):
    """Pick keyed quantiles of shuffled tokens; detect by edit distance (Kuditipudi et al. 2024)."""

    lowest_cost = 0.0

    threshold: float = 4.0
    """In deviations of the null. MarkLLM's p <= 0.1 is 1.3, and flags a tenth of all texts."""
    gap: float = Field(default=1.0, gt=0, le=2)
    """The cost of an insertion or a deletion."""

    def choose(self, probs: Tensor, tokens: Tensor, row: Tensor) -> Tensor:
        from wmbench.models.sampling import draw

        tokens = tokens[:1] if tokens.stride(0) == 0 else tokens  # one sort serves equal rows
        ranks = keyed.rank(self._hashes(tokens, Stream.TOKEN_ORDER))
        order = ranks.argsort(1).expand_as(probs)
        quantile = keyed.uniform(self._hashes(row, Stream.QUANTILES))
        column = draw(order, probs.gather(1, order), quantile[:, 0])[:, None]
        # A row that is no distribution stays none, for the sampler to report.
        return torch.zeros_like(probs).scatter_(1, column.clamp(min=0), (column >= 0).to(probs))

    def costs(self, keys: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        place, quantile = (
            keyed.uniform(keyed.hashes(keyed.roots(keys, stream), of)).astype(np.float32)
            for stream, of in (
                (Stream.TOKEN_ORDER, tokens),
                (Stream.QUANTILES, np.arange(self.rows)),
            )
        )
        return np.abs(place - quantile)

    def _hashes(self, values: Tensor, stream: Stream) -> Tensor:
        return keyed.hashes(keyed.seeds(self.key, values[:1, :0], stream), values)
