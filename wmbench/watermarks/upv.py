from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from pydantic import Field

from wmbench.lazy import np, torch
from wmbench.models.rules import Step
from wmbench.plugins.watermark import Evidence, Score, WatermarkContext
from wmbench.watermarks import keyed
from wmbench.watermarks.kgw import KGW
from wmbench.watermarks.networks import Trained
from wmbench.watermarks.upv_network import greenness, train

if TYPE_CHECKING:
    from torch import Tensor

CANDIDATES_WITHOUT_TOP_K = 20


class UPV(KGW):
    """A secret network, not a hash, says which tokens are green (Liu et al. 2024)."""

    context: int = Field(default=1, ge=1, le=16)
    """How many earlier tokens the network sees."""
    sigma: float = Field(default=0.01, ge=0)
    """How far the network's green share may stray; it widens the null."""

    async def prepare(self, ctx: WatermarkContext) -> Trained:
        inputs = (self.key, self.context, self.gamma)
        recipe = partial(train, *inputs, ctx.tokenizer)
        return Trained(await ctx.trained(recipe, *inputs, ctx.tokenizer.vocabulary_digest))

    def bias(self, logits: Tensor, step: Step, ctx: WatermarkContext) -> Tensor:
        # Greedy decoding keeps one token, and biasing that one alone would leave no mark.
        count = min(step.sampling.top_k or CANDIDATES_WITHOUT_TOP_K, logits.shape[1])
        best = logits.topk(count).indices
        green = _green(step.context(self.context), step.tokens.gather(1, best), ctx)
        favoured = (green & step.has_context(self.context)).to(logits.dtype)
        return logits.scatter_add(1, best, self.delta * favoured)

    async def evidence(self, candidates: np.ndarray, ctx: WatermarkContext) -> Evidence:
        contexts = keyed.text_contexts(candidates[:, 0], self.context)
        green = _green(torch.from_numpy(contexts), torch.from_numpy(candidates), ctx)
        return replace(await super().evidence(candidates, ctx), values=green.numpy())

    def total(self, values: np.ndarray, weights: np.ndarray | None) -> Score:
        n = len(values)  # similar ids get similar colours, so there is no exact null
        return Score((values.mean() - self.gamma) / self._spread(n), None, n)

    def mean_threshold(self, n: float) -> float:
        return self.gamma + self.threshold * self._spread(n)

    def _spread(self, n: float) -> float:
        return math.sqrt((self.gamma * (1 - self.gamma) + self.sigma**2) / n)


def _green(contexts: Tensor, tokens: Tensor, ctx: WatermarkContext) -> Tensor:
    return greenness(ctx.prepared.on(tokens.device), contexts, tokens) > 0
