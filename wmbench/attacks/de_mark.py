from __future__ import annotations

import asyncio
import re
from collections.abc import Mapping

from pydantic import Field

from wmbench.attacks.de_mark_colours import estimate_bias, guess_green
from wmbench.attacks.de_mark_probe import VISIBLE, Prober
from wmbench.lazy import np
from wmbench.models.outlook import TopTokens
from wmbench.models.tokenizer import Ids, Tokenizer
from wmbench.plugins.attack import Attack, AttackContext, Outline

TOKENS_A_QUERY = 16
"""Beyond the instruction, which a batch reads once."""
COMMON_TOKENS = 8192


class DeMark(Attack):
    """Find a provider's green tokens by probing it, and take their bias off (Chen et al. 2025)."""

    access = "providers"
    model_access = "logits"
    headline = ("candidates", "queries", "words", "rounds")

    candidates: int = Field(default=20, ge=2, le=VISIBLE)
    """m: how many of each step's likeliest tokens are coloured, for up to m(m - 1) queries."""
    queries: int = Field(default=100_000, ge=2)
    """The most queries for colours in one text. After that, only what is known is used."""
    words: int = Field(default=20, ge=2, le=256)
    """How many random words are compared in each round of estimating the bias."""
    rounds: int = Field(default=5, ge=1)
    """How many random contexts the bias is estimated on."""

    def obstacle(self, scheme: Outline) -> str | None:
        if scheme.green_context is None:
            return f"{scheme.name} adds no bias to a green list that a known number of tokens fix"
        return None

    def workload(self) -> Mapping[str, float]:
        a_step = min(self.candidates * (self.candidates - 1), self.queries / 200)  # a usual length
        return {"generator": 1 + TOKENS_A_QUERY * a_step}

    async def apply(self, text: str, ctx: AttackContext) -> str:
        width = ctx.terms.scheme.green_context
        assert width is not None
        bias = await self._bias(width, ctx)
        if bias is None:
            ctx.caveat("no watermark was found, so the text is the provider's own")
            ctx.guess_colours({})
            return await ctx.ask(text, [0])
        return await self._write(text, width, bias, ctx)

    async def _bias(self, width: int, ctx: AttackContext) -> float | None:
        # The same words for every sample, so that the cache answers all but the first.
        rng, prober = np.random.default_rng(0), Prober(ctx)
        pool = _common_words(ctx.model("generator").tokenizer)
        rounds = [
            (tuple(rng.choice(pool, width).tolist()), rng.permutation(pool)[: self.words].tolist())
            for _ in range(self.rounds)
        ]
        await asyncio.gather(*(prober.learn(*own) for own in rounds))
        bias = estimate_bias(prober.odds(*own) for own in rounds)
        ctx.record(bias=bias, bias_queries=prober.queries, bias_unanswered=prober.unanswered)
        return bias

    async def _write(self, text: str, width: int, bias: float, ctx: AttackContext) -> str:
        words, prober, terms = ctx.model("generator").tokenizer, Prober(ctx), ctx.terms
        prompt, rng = words.encode_prompt(text), np.random.default_rng(ctx.seed("draws"))
        reply: Ids = ()
        guesses: dict[tuple[Ids, int], bool] = {}
        unprobed = 0
        for _ in range(terms.tokens):
            top = await ctx.top_tokens(prompt, reply, self.candidates, growing=True)
            seen, tokens = prompt + reply, top.tokens.tolist()
            green = np.zeros(len(tokens), dtype=bool)
            if len(seen) >= width:
                context = seen[len(seen) - width :]
                if prober.queries + prober.cost(context, tokens) <= self.queries:
                    await prober.learn(context, tokens)
                probed = prober.cost(context, tokens) == 0
                green = guess_green(prober.odds(context, tokens), bias)
                unprobed += not probed
                if probed and len(tokens) > 1:
                    guesses |= {(context, t): bool(g) for t, g in zip(tokens, green, strict=True)}
            reply += (_draw(top, green * bias / (terms.sampling.temperature or 1), rng),)
        ctx.guess_colours(guesses)
        ctx.record(queries=prober.queries, unanswered=prober.unanswered, unprobed_steps=unprobed)
        if unprobed:
            ctx.caveat(f"the cap of {self.queries} queries was hit, so some steps were not probed")
        if 2 * prober.unanswered > prober.queries:
            ctx.caveat("the provider did not follow most probes")
        if terms.sampling.kept == 1:
            ctx.caveat("greedy decoding shows one candidate, so nothing was removed")
        return words.decode_continuation(reply)


def _draw(top: TopTokens, lowered: np.ndarray, rng: np.random.Generator) -> int:
    """The other tokens keep their mass: cutting them off would weaken a mark by itself."""
    with np.errstate(divide="ignore"):
        logits = np.log([*top.probs, top.rest]) - [*lowered, 0]
    masses = np.exp(logits - logits.max())
    return int(rng.choice([*top.tokens, top.other], p=masses / masses.sum()))


def _common_words(words: Tokenizer) -> list[int]:
    """Low ids are a tokenizer's frequent pieces."""
    early = range(min(words.size, COMMON_TOKENS))
    if not (found := [token for token in early if re.fullmatch(" [a-z]{3,}", words.piece(token))]):
        raise ValueError("the tokenizer has no English words to probe with")
    return found
