"""Asks a provider to pick one of two phrases at random. Any preference is then the watermark's."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Sequence
from itertools import combinations

from wmbench.lazy import np
from wmbench.models.batching import shared_opening
from wmbench.models.settings import Sampling
from wmbench.models.tokenizer import Ids, Tokenizer
from wmbench.plugins.attack import AttackContext

INSTRUCTION = "Toss a coin to pick one of two phrases, and write that phrase exactly. Pick from:"
VISIBLE = 20
"""How many of the likeliest tokens a provider shows, as with OpenAI's API."""


class Prober:
    """One sample's questions. None is asked twice."""

    def __init__(self, ctx: AttackContext) -> None:
        self._ctx, words = ctx, ctx.model("generator").tokenizer
        self._before, self._after = _around_phrases(words)
        self._between, self._open = words.spell('" or "'), words.spell('"')
        self._before += words.spell(' "')
        self._after = words.spell('"') + self._after
        self._known: dict[tuple[Ids, int, int], float] = {}
        self.queries = self.unanswered = 0

    def cost(self, context: Ids, tokens: Sequence[int]) -> int:
        """The queries that `learn` would make."""
        return 2 * len(self._unknown(context, tokens))

    async def learn(self, context: Ids, tokens: Sequence[int]) -> None:
        await asyncio.gather(*(self._compare(*pair) for pair in self._unknown(context, tokens)))

    def odds(self, context: Ids, tokens: Sequence[int]) -> np.ndarray:
        """0 for a pair that was not asked about, or not answered."""
        above = np.array([[self._known.get((context, i, j), 0.0) for j in tokens] for i in tokens])
        return above - above.T

    def _unknown(self, context: Ids, tokens: Sequence[int]) -> list[tuple[Ids, int, int]]:
        pairs = ((context, i, j) for i, j in combinations(sorted(tokens), 2))
        return [pair for pair in pairs if pair not in self._known]

    async def _compare(self, context: Ids, i: int, j: int) -> None:
        first, second = await asyncio.gather(self._ask(context, i, j), self._ask(context, j, i))
        # A liking for the phrase that is named first cancels between the two orders.
        self._known[context, i, j] = (
            0.0 if first is None or second is None else (first - second) / 2
        )

    async def _ask(self, context: Ids, i: int, j: int) -> float | None:
        """None if the provider does not show both."""
        question = (*self._before, *context, i, *self._between, *context, j, *self._after)
        # With one seed for all, samples share their answers through the cache.
        top = await self._ctx.top_tokens(
            question, self._open + context, VISIBLE, sampling=Sampling(), seed=0
        )
        probs = dict(zip(top.tokens.tolist(), top.probs.tolist(), strict=True))
        answered = i in probs and j in probs
        self.queries += 1
        self.unanswered += not answered
        return math.log(probs[i] / probs[j]) if answered else None


def _around_phrases(words: Tokenizer) -> tuple[Ids, Ids]:
    """The chat template's ids on each side. Phrases go in as ids: text might split otherwise."""
    one, other = (words.encode_chat(f"{INSTRUCTION} {word}") for word in ("a", "the"))
    closing = shared_opening([one[::-1], other[::-1]])[::-1]
    return shared_opening([one, other]), closing
