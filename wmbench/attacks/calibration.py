"""Finds BIRA's beta for a rewriter, on unwatermarked texts that no task reports on."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Literal

from wmbench.data.passages import reserve
from wmbench.metrics.gate import flags_of, passes_as_rewrite
from wmbench.metrics.similarity import ENCODER, cosine
from wmbench.plugins.attack import Attack, AttackContext
from wmbench.plugins.base import resolved

Mode = Literal["quality", "paper"]

BETAS = [float(-strength) for strength in range(1, 13)]
ALLOWED_LOSS = 0.10


async def calibrate_beta(
    attack_at: Callable[[float], Attack], mode: Mode, count: int, ctx: AttackContext
) -> float:
    """Records the rate that it measured at each beta, and a warning if none qualified."""
    sides = [ctx.fork("calibration", index) for index in range(count)]
    texts = await asyncio.gather(
        *(s.ask(p.prompt, []) for s, p in zip(sides, reserve(), strict=False))
    )
    rates: dict[float, float] = {}

    async def rate(beta: float) -> float:
        trials = (
            _trial(attack_at(beta), mode, t, s.fork()) for t, s in zip(texts, sides, strict=True)
        )
        rates[beta] = sum(await asyncio.gather(*trials)) / count
        ctx.record(calibration={"mode": mode, "texts": count, "rates": rates})
        return rates[beta]

    if mode == "paper":
        for beta in BETAS:
            if await rate(beta) > 0:
                return beta
        ctx.record(warning=f"no text degenerated down to beta {BETAS[-1]:g}, so that is used")
        return BETAS[-1]

    needed, best = await rate(0.0) - ALLOWED_LOSS - 1e-9, None
    for beta in BETAS if needed > 0 else []:
        if await rate(beta) >= needed:
            best = beta
        elif beta <= (best or 0) - 2:  # quality falls with the bias: two misses end the search
            break
    if best is None:
        ctx.record(warning=f"no beta keeps this rewriter's quality, so {BETAS[0]:g} is used")
    return best or BETAS[0]


async def _trial(attack: Attack, mode: Mode, source: str, ctx: AttackContext) -> bool:
    """In the paper's mode, whether the rewrite degenerates; otherwise whether it is good."""
    text = await resolved(attack.apply(source, ctx))
    if mode == "paper":
        return "degenerate" in ctx.flags
    flags = ctx.all_flags() | flags_of(source, text, ctx.model("generator").tokenizer)
    return passes_as_rewrite(source, text, flags, await cosine(ctx.model(ENCODER), source, text))
