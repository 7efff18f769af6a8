from __future__ import annotations

import asyncio
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from pydantic import Field

from wmbench.lazy import np, torch
from wmbench.models.rules import Step
from wmbench.plugins.watermark import Evidence, Score, WatermarkContext
from wmbench.watermarks import keyed
from wmbench.watermarks.counting import TokenCounter
from wmbench.watermarks.networks import Trained
from wmbench.watermarks.sir_network import SLOTS, train, transform

if TYPE_CHECKING:
    from torch import Tensor

    from wmbench.models.tokenizer import Tokenizer

MAX_CONTEXT_WORDS = 512
"""More than any encoder of sentences reads; it keeps the work linear in the text's length."""


class SIR(TokenCounter):
    """The meaning of the text so far says which tokens are green (Liu et al. 2024)."""

    threshold: float = 0.2
    """On the score, which is the mean of +1 for green and -1 for red; it is not a z-score."""
    delta: float = Field(default=1.0, ge=0)
    """What is added to green tokens' logits and taken from red ones'."""
    chunk: int = Field(default=10, ge=1)
    """The green list changes after this many words."""
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The sentence encoder. It is part of the key."""

    def workload(self) -> Mapping[str, float]:
        return {self.encoder: 60 / self.chunk}

    async def prepare(self, ctx: WatermarkContext) -> Trained:
        encoder = ctx.model(self.encoder)
        return Trained(
            await ctx.trained(partial(train, self.key, encoder), self.key, encoder.revision)
        )

    @property
    def max_bias(self) -> float:
        return self.delta

    def bias(self, logits: Tensor, step: Step, ctx: WatermarkContext) -> Tensor:
        contexts = [self._latest_context(ids, ctx.tokenizer) for ids in step.responses()]
        if not (rows := [row for row, context in enumerate(contexts) if context]):
            return logits
        vectors = ctx.model(self.encoder).embed_now([contexts[row] for row in rows], recent=True)
        signs = torch.zeros(len(logits), SLOTS)
        signs[rows] = torch.where(_green_slots(vectors, ctx), self.delta, -self.delta)
        tokens = step.tokens[:1] if step.tokens.stride(0) == 0 else step.tokens
        return logits + signs.to(logits.device).gather(1, self._slots(tokens).expand_as(logits))

    async def evidence(self, candidates: np.ndarray, ctx: WatermarkContext) -> Evidence:
        tokens = candidates[:, 0].tolist()
        ends, words = self._chunk_ends(tokens, ctx.tokenizer)
        chunks = np.searchsorted(ends, np.arange(len(tokens)), side="right")
        green = np.zeros((len(ends) + 1, SLOTS), dtype=bool)
        if len(ends):
            contexts = [self._context(words, done + 1) for done in range(len(ends))]
            embed = partial(ctx.model(self.encoder).embed, recent=True)
            green[1:] = _green_slots(np.stack(await asyncio.gather(*map(embed, contexts))), ctx)
        slots = self._slots(candidates)
        units = None if self.count_repeats else chunks[:, None] * SLOTS + slots
        return Evidence(green[chunks[:, None], slots], chunks > 0, units)

    def total(self, values: np.ndarray, weights: np.ndarray | None) -> Score:
        # Successive chunks have similar green lists, so there is no exact null.
        return Score((2 * int(values.sum()) - len(values)) / len(values), None, len(values))

    def mean_threshold(self, n: float) -> float:
        return (1 + self.threshold) / 2

    def _slots(self, tokens: keyed.Integers) -> keyed.Integers:
        seed = keyed.seeds(self.key, tokens[:, :0], keyed.Stream.TOKEN_MAP)
        hashed = keyed.hashes(seed, tokens)
        return (hashed % SLOTS + (hashed < 0) * (2**64 % SLOTS)) % SLOTS  # as if unsigned

    def _chunk_ends(self, ids: Sequence[int], tokenizer: Tokenizer) -> tuple[np.ndarray, list[str]]:
        """How many tokens it takes to finish each chunk, and the finished words.

        A word is finished once whitespace follows it, which a generator can know too.
        """
        pieces = [tokenizer.piece(token) for token in ids]
        finished = [match.end() for match in re.finditer(r"\S\s", "".join(pieces))]
        offsets = np.cumsum([len(piece) for piece in pieces])
        ends = np.searchsorted(offsets, finished[self.chunk - 1 :: self.chunk]) + 1
        return ends, "".join(pieces).split()[: len(finished)]

    def _latest_context(self, ids: Sequence[int], tokenizer: Tokenizer) -> str:
        ends, words = self._chunk_ends(ids, tokenizer)
        return self._context(words, len(ends))

    def _context(self, words: list[str], chunks: int) -> str:
        end = chunks * self.chunk
        return " ".join(words[max(0, end - MAX_CONTEXT_WORDS) : end])


def _green_slots(embeddings: np.ndarray, ctx: WatermarkContext) -> Tensor:
    vectors = torch.from_numpy(embeddings).double()
    y = transform(ctx.prepared.on(vectors.device), vectors)
    return y > y.mean(1, keepdim=True)
