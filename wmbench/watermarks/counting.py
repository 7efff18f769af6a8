"""What detectors that add up evidence token by token have in common."""

from __future__ import annotations

import math
from abc import abstractmethod

from pydantic import Field

from wmbench.lazy import np, special
from wmbench.plugins.watermark import UNSCORABLE, Evidence, Score, Watermark, WatermarkContext
from wmbench.watermarks import keyed


class TokenCounter(Watermark):
    """Scores a text from the `evidence` of the tokens that count."""

    detector_parameters = frozenset({"threshold", "count_repeats"})

    count_repeats: bool = False
    """Count repeated evidence again, as the papers do. P-values are then only nominal."""

    async def score(self, text: str, ctx: WatermarkContext) -> Score:
        tokens = np.array(ctx.tokenizer.encode(text), dtype=np.int64)
        evidence = await self.evidence(tokens[:, None], ctx)
        counted = evidence.counted()[:, 0]
        if not counted.any():
            return UNSCORABLE
        weights = None if evidence.weights is None else evidence.weights[counted]
        return self.total(evidence.values[counted, 0], weights)

    @abstractmethod
    def total(self, values: np.ndarray, weights: np.ndarray | None) -> Score: ...


class ContextHashed(TokenCounter):
    """Each token's evidence follows from the key, the token and the few before it."""

    context: int = Field(default=1, ge=0, le=64)
    """How many earlier tokens seed each step."""

    async def evidence(self, candidates: np.ndarray, ctx: WatermarkContext) -> Evidence:
        contexts = keyed.text_contexts(candidates[:, 0], self.context)
        hashed = keyed.hashes(keyed.seeds(self.key, contexts), candidates)
        scorable = np.arange(len(candidates)) >= self.context
        return Evidence(self.values(hashed), scorable, None if self.count_repeats else hashed)

    @abstractmethod
    def values(self, hashed: keyed.Integers) -> keyed.Integers:
        """The evidence that goes with each hash, in numpy or torch."""


def binomial_score(green: np.ndarray, share: float) -> Score:
    """The z-score of the green count, with its exact tail."""
    count, n = int(green.sum()), len(green)
    z = (count - share * n) / math.sqrt(n * share * (1 - share))
    return Score(z, float(special.bdtrc(count - 1, n, share)), n)


def share_at_z(z: float, share: float, n: float) -> float:
    return share + z * math.sqrt(share * (1 - share) / n)
