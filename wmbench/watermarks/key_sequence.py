"""Schemes whose key is a cycle of rows, found again by edit distance (Kuditipudi et al. 2024)."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from wmbench.lazy import np, torch
from wmbench.models.rules import Step
from wmbench.plugins.watermark import UNSCORABLE, Score, Watermark, WatermarkContext
from wmbench.watermarks import keyed

if TYPE_CHECKING:
    from torch import Tensor

    from wmbench.models.cache import Arrays

BLOCK = 256
"""A longer text is aligned in blocks, each at its own shift, so that time grows linearly."""
KEYS_AT_ONCE = 8
"""Their costs stay in the processor's cache."""


class KeySequence(Watermark):
    detector_parameters = frozenset({"threshold", "gap", "null_keys"})
    lowest_cost: ClassVar[float]
    """Costs below this count as this."""

    key: int = Field(default=42, ge=0, lt=2**64)
    """The secret of a real deployment; here it is public and recorded."""
    rows: int = Field(default=256, ge=1, le=4096)
    """The length of the key's cycle. Each response starts at a random row."""
    gap: float = Field(default=0.0, ge=0, le=2)
    """The cost of an insertion or a deletion."""
    null_keys: int = Field(default=200, ge=20, le=100_000)
    """How many other keys the text is aligned to. No p-value is below 1 / (this + 1)."""

    @abstractmethod
    def choose(self, probs: Tensor, tokens: Tensor, row: Tensor) -> Tensor:
        """All the probability, on the token that each key `row` picks. `row` is [rows, 1]."""

    @abstractmethod
    def costs(self, keys: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """[keys, tokens, key rows], for `keys` of [keys, 1, 1] and `tokens` of [tokens, 1]."""

    def reweight(self, probs: Tensor, step: Step, ctx: WatermarkContext) -> Tensor:
        shift = keyed.per_response(self.key, step, self.rows)
        return self.choose(probs, step.tokens, (shift + step.written[:, None]) % self.rows)

    def score(self, text: str, ctx: WatermarkContext) -> Score:
        tokens = ctx.tokenizer.encode(text)
        return self._scores(tokens, [len(tokens)], ctx)[0]

    def score_prefixes(
        self, text: str, lengths: Sequence[int], ctx: WatermarkContext
    ) -> Sequence[Score]:
        return self._scores(ctx.tokenizer.encode(text), lengths, ctx)

    def distances(
        self, keys: np.ndarray, tokens: Sequence[int], lengths: Sequence[int]
    ) -> np.ndarray:
        """[keys, lengths]: the edit distance from the first tokens to each key, at its best shift.

        Costs are rounded to 256 levels, alike for all keys, so that sums are small exact integers.
        """
        from wmbench.watermarks.alignment import best_gains

        ends = np.array(lengths)
        unit = (2 * self.gap - self.lowest_cost) / 255
        total = np.zeros((len(keys), len(ends)), dtype=np.int64)
        for start in range(0, ends.max(), BLOCK):
            distinct, places = np.unique(tokens[start : start + BLOCK], return_inverse=True)
            gains = self.costs(keys[:, None, None], distinct[:, None])
            gains *= -1 / unit
            gains += 2 * self.gap / unit + 0.5
            best = best_gains(gains.clip(0, 255, out=gains).astype(np.uint8), places)
            total += np.pad(best, ((0, 0), (1, 0)))[:, (ends - start).clip(0, len(places))]
        return 2 * self.gap * ends - unit * total

    def _scores(
        self, tokens: Sequence[int], lengths: Sequence[int], ctx: WatermarkContext
    ) -> list[Score]:
        lengths = [min(int(length), len(tokens)) for length in lengths]
        if not any(lengths):
            return [UNSCORABLE] * len(lengths)
        # One null serves every key, as it must for WASH's providers to cost little.
        keyless = self.model_copy(update={"key": 0, "threshold": 0.0})
        null = ctx.cached(keyless._null, tokens, lengths)["distances"]
        own = ctx.cached(self._own, tokens, lengths)["distances"]
        p_values = (1 + (null <= own).sum(0)) / (1 + len(null))
        # Equal distances can have a deviation of 1e-17, from the rounding of their mean.
        spread = np.where(np.ptp(null, axis=0) > 0, null.std(0, ddof=1), np.inf)
        scores = (null.mean(0) - own[0]) / spread
        return list(map(Score, scores.tolist(), p_values.tolist(), lengths))

    def _own(self, tokens: Sequence[int], lengths: Sequence[int]) -> Arrays:
        return {"distances": self.distances(np.array([keyed.signed(self.key)]), tokens, lengths)}

    def _null(self, tokens: Sequence[int], lengths: Sequence[int]) -> Arrays:
        # Keys shared by all texts would give them all the same sampling error. The first token
        # varies from text to text, and is the same for a text and its prefixes.
        keys = keyed.step(keyed.root(tokens[0], keyed.Stream.NULL_KEYS), np.arange(self.null_keys))
        groups = np.split(keys, range(KEYS_AT_ONCE, len(keys), KEYS_AT_ONCE))
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            parts = pool.map(partial(self.distances, tokens=tokens, lengths=lengths), groups)
            return {"distances": np.concatenate(list(parts))}
