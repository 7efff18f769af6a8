from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from pydantic import Field

from wmbench.lazy import np, special, torch
from wmbench.models.rules import Step
from wmbench.plugins.watermark import UNSCORABLE, Evidence, Score, Watermark, WatermarkContext
from wmbench.watermarks import keyed
from wmbench.watermarks.counting import binomial_score

if TYPE_CHECKING:
    from torch import Tensor

_is_green = partial(keyed.is_below, share=0.5)
"""Only at a half is a list's inverse as large as the list."""


class WaterBag(Watermark):
    """KGW under one of several keys or its inverse, drawn for each response (Liu et al. 2025)."""

    # It has no `evidence`: the score is a maximum over keys, and the bound is for a single mean.
    detector_parameters = frozenset({"threshold", "count_repeats"})

    keys: int = Field(default=4, ge=1, le=256)
    """How many keys are derived from `key`. Each also has an inverse."""
    delta: float = Field(default=2.0, ge=0)
    """What is added to green tokens' logits."""
    context: int = Field(default=4, ge=0, le=64)
    """How many earlier tokens seed each step."""
    count_repeats: bool = False
    """Count repeated evidence again, as the papers do. P-values are then only nominal."""

    @property
    def max_bias(self) -> float:
        return self.delta

    def bias(self, logits: Tensor, step: Step, ctx: WatermarkContext) -> Tensor:
        choice = keyed.per_response(self.key, step, 2 * self.keys)
        roots = torch.tensor(self._roots(), device=logits.device)[choice // 2]
        seed = keyed.fold(roots, step.context(self.context))
        green = keyed.over_candidates(seed, step.tokens, _is_green).view(torch.uint8)
        boost = green.bitwise_xor_((choice % 2).to(torch.uint8)).to(logits.dtype)
        return boost.mul_(self.delta * step.has_context(self.context)).add_(logits)

    def score(self, text: str, ctx: WatermarkContext) -> Score:
        green, counted = self._colours(text, ctx)
        return self._best_key(green[counted])

    def score_prefixes(
        self, text: str, lengths: Sequence[int], ctx: WatermarkContext
    ) -> Sequence[Score]:
        green, counted = self._colours(text, ctx)
        return [self._best_key(green[:length][counted[:length]]) for length in lengths]

    def _roots(self) -> list[int]:
        return [keyed.root(self.key, keyed.Stream.BAG + index) for index in range(self.keys)]

    def _colours(self, text: str, ctx: WatermarkContext) -> tuple[np.ndarray, np.ndarray]:
        """[positions, keys]: whether the token is green; and [positions]: whether it counts."""
        tokens = np.array(ctx.tokenizer.encode(text), dtype=np.int64)
        seeds = keyed.fold(np.array([self._roots()]), keyed.text_contexts(tokens, self.context))
        hashed = keyed.hashes(seeds, tokens[:, None])
        green, scorable = _is_green(hashed), np.arange(len(tokens)) >= self.context
        units = None if self.count_repeats else hashed[:, :1]
        return green, Evidence(green[:, :1], scorable, units).counted()[:, 0]

    def _best_key(self, green: np.ndarray) -> Score:
        if not len(green):
            return UNSCORABLE
        choices = np.stack([green, ~green], axis=2).reshape(len(green), -1)
        best = binomial_score(choices[:, choices.sum(0).argmax()], 0.5)
        assert best.p_value is not None
        # 1 - (1 - tail)^keys, with a small two-sided tail kept exact.
        p_value = -special.expm1(special.xlog1py(self.keys, -min(1.0, 2 * best.p_value)))
        return Score(best.score, p_value, len(green))
