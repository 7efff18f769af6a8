"""What detectors that add up evidence token by token have in common."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence

from pydantic import Field

from wmbench.lazy import np, special
from wmbench.plugins.base import resolved
from wmbench.plugins.watermark import UNSCORABLE, Evidence, Score, Watermark, WatermarkContext
from wmbench.watermarks import keyed


class TokenCounter(Watermark):
    """Scores a text from the `evidence` of the tokens that count.

    A token's evidence must not depend on later tokens: prefixes are scored from the whole text's.
    """

    detector_parameters = frozenset({"threshold", "count_repeats"})

    count_repeats: bool = False
    """Count repeated evidence again, as the papers do. P-values are then only nominal."""

    async def score(self, text: str, ctx: WatermarkContext) -> Score:
        evidence = await self.text_evidence(text, ctx)
        return self._total_of(evidence, evidence.counted()[:, 0])

    async def score_prefixes(
        self, text: str, lengths: Sequence[int], ctx: WatermarkContext
    ) -> Sequence[Score]:
        if type(self).score is not TokenCounter.score:  # it may be more than the evidence's total
            return await resolved(super().score_prefixes(text, lengths, ctx))
        evidence = await self.text_evidence(text, ctx)
        counted = evidence.counted()[:, 0]
        return [self._total_of(evidence, counted[:length]) for length in lengths]

    def _total_of(self, evidence: Evidence, counted: np.ndarray) -> Score:
        """`counted` may stop before the text does."""
        if not counted.any():
            return UNSCORABLE
        weights = self.weights_up_to(evidence, length := len(counted))
        values = evidence.values[:length, 0]
        return self.total(values[counted], None if weights is None else weights[counted])

    def weights_up_to(self, evidence: Evidence, length: int) -> np.ndarray | None:
        """The weights that the first `length` tokens would have if the text ended there."""
        return None if evidence.weights is None else evidence.weights[:length]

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
