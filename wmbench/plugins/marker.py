"""A watermark at work: prepared for one generator, it writes texts and detects them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from wmbench.digests import code_digest, digest
from wmbench.models.calls import RECIPE
from wmbench.models.rules import Step
from wmbench.models.session import Session
from wmbench.models.settings import Sampling
from wmbench.models.tokenizer import Tokenizer
from wmbench.plugins.base import resolved
from wmbench.plugins.watermark import UNSCORABLE, Score, Watermark, WatermarkContext

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Detection:
    score: float
    """Higher means more watermarked."""
    p_value: float | None
    """Nominal, over random keys. None if the scheme has no null distribution."""
    scored_tokens: int
    """0 means that the text cannot be scored."""
    detected: bool
    """At the scheme's own threshold."""
    details: dict[str, Any] = field(default_factory=dict, repr=False)


class Marker:
    def __init__(
        self, watermark: Watermark, session: Session, generator: str = "generator"
    ) -> None:
        self.watermark, self._session = watermark, session
        self.ctx = WatermarkContext(session, generator)
        self.secret = (type(watermark), watermark.key)
        self.max_bias = watermark.max_bias

    @classmethod
    async def prepare(cls, watermark: Watermark, session: Session) -> Marker:
        return await cls(watermark, session).prepared()

    async def prepared(self) -> Marker:
        self.ctx.prepared = await resolved(self.watermark.prepare(self.ctx))
        return self

    @cached_property
    def identity(self) -> str:
        scheme = self.watermark
        parameters = scheme.model_dump(mode="json", exclude=set(scheme.detector_parameters))
        names = [self.ctx.generator if name == "generator" else name for name in scheme.workload()]
        models = [self._session.model(name).identity for name in names]
        return digest(code_digest(type(scheme)), parameters, self.ctx.weight_digests, models)

    @property
    def detector_identity(self) -> str:
        """All that a score depends on, beside the text."""
        generator = self._session.model(self.ctx.generator).identity
        return digest(RECIPE, self.identity, self.watermark.model_dump(mode="json"), generator)

    @property
    def ruler(self) -> Tokenizer:
        """What the run counts lengths in. Another provider's model may have its own."""
        return self._session.model("generator").tokenizer

    def bias(self, logits: Tensor, step: Step) -> Tensor:
        return self.watermark.bias(logits, step, self.ctx)

    def reweight(self, probs: Tensor, step: Step) -> Tensor:
        return self.watermark.reweight(probs, step, self.ctx)

    async def write(self, prompt: str, *, tokens: int, sampling: Sampling, seed: int) -> str:
        settings: dict[str, Any] = {"tokens": tokens, "sampling": sampling, "seed": seed}
        if self.watermark.is_token_level:
            return str(await self.ctx.model().complete(prompt, rules=[self], **settings))
        return str(await self.watermark.generate(prompt, self.ctx, **settings))

    async def detect(self, text: str) -> Detection:
        found = await resolved(self.watermark.score(text, self.ctx)) if text else UNSCORABLE
        return self._checked(found)

    async def detect_prefixes(self, text: str, lengths: Sequence[int]) -> list[Detection]:
        """Of the text's first tokens, for each of the rising `lengths`."""
        found = await resolved(self.watermark.score_prefixes(text, lengths, self.ctx))
        if len(found) != len(lengths):
            raise ValueError(f"{self.watermark.name} must return a Score for each prefix")
        return [self._checked(score) for score in found]

    def _checked(self, found: Score) -> Detection:
        if not isinstance(found, Score) or not math.isfinite(found.score):
            raise ValueError(f"{self.watermark.name} must return a finite Score, not {found!r}")
        if found.scored_tokens == 0:
            return Detection(0.0, 1.0, 0, detected=False)
        score, p_value = float(found.score), None if found.p_value is None else float(found.p_value)
        if p_value is not None and not 0 <= p_value <= 1:
            raise ValueError(f"{self.watermark.name} returned the p-value {p_value}")
        detected = score > self.watermark.threshold
        return Detection(score, p_value, int(found.scored_tokens), detected, found.details)
