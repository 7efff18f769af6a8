"""The contract of a watermark scheme."""

from __future__ import annotations

import asyncio
import hashlib
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from wmbench.digests import code_digest, digest
from wmbench.lazy import np
from wmbench.plugins.base import Plugin, resolved

if TYPE_CHECKING:
    from torch import Tensor

    from wmbench.models.cache import Arrays
    from wmbench.models.client import ModelClient
    from wmbench.models.rules import Step
    from wmbench.models.session import Session
    from wmbench.models.settings import Sampling
    from wmbench.models.tokenizer import Tokenizer


@dataclass(frozen=True)
class Score:
    score: float
    """Higher means more watermarked. Give a p-value as -log10(p)."""
    p_value: float | None
    """None if the scheme has no null distribution."""
    scored_tokens: int
    details: dict[str, Any] = field(default_factory=dict)
    """Anything else that was read from the text, such as a payload."""


UNSCORABLE = Score(0.0, 1.0, 0)


@dataclass(frozen=True)
class Evidence:
    """What each candidate token would add to a detector's mean, at each position of one text."""

    values: np.ndarray
    """[positions, candidates]. The bound needs them in [0, 1]."""
    scorable: np.ndarray
    """[positions]: false where the detector skips, as before a full context."""
    units: np.ndarray | None = None
    """[positions, candidates]: equal numbers are one piece of evidence. None counts repeats."""
    weights: np.ndarray | None = None
    """[positions]"""

    def counted(self) -> np.ndarray:
        """[positions, candidates]: whether it would count, after the text up to there."""
        if self.units is None or not self.scorable.any():
            return np.broadcast_to(self.scorable[:, None], self.values.shape)
        positions = np.flatnonzero(self.scorable)
        seen, first = np.unique(self.units[positions, 0], return_index=True)
        slot = np.searchsorted(seen, self.units).clip(max=len(seen) - 1)
        earlier = positions[first][slot] < np.arange(len(self.units))[:, None]
        return self.scorable[:, None] & ~((seen[slot] == self.units) & earlier)


class WatermarkContext:
    """The models and the stored state of one watermark, under one key."""

    def __init__(self, session: Session, generator: str = "generator") -> None:
        self._session = session
        self.generator = generator
        """The model that it marks: the run's, or another provider's."""
        self.prepared: Any = None
        """What `Watermark.prepare` returned."""
        self.weight_digests: list[str] = []
        self._code_digest: Callable[[type], str] = cache(code_digest)

    @property
    def tokenizer(self) -> Tokenizer:
        """The generator's."""
        return self._session.model(self.generator).tokenizer

    def model(self, name: str = "generator") -> ModelClient:
        return self._session.client(self.generator if name == "generator" else name)

    def cached(self, method: Callable[..., Arrays], *inputs: Any) -> Arrays:
        """`method(*inputs)`, kept with the run's model calls: for a detector that is slow.

        `method` is a scheme's. It may depend only on that scheme's code and parameters, and on
        `inputs`, which must be JSON.
        """
        scheme = method.__self__  # type: ignore[attr-defined]
        code = self._code_digest(type(scheme))
        key = digest(code, method.__qualname__, scheme.model_dump(mode="json"), inputs)
        if (found := self._session.cache.get(key)) is None:
            self._session.cache.put({key: (found := method(*inputs))})
        return found

    async def trained(
        self, train: Callable[[], Awaitable[Arrays] | Arrays], *inputs: Any
    ) -> Arrays:
        """The weights that `train` makes, kept on disk until `inputs` or its file change."""
        from safetensors import SafetensorError
        from safetensors.numpy import load, save

        from wmbench.errors import RunError
        from wmbench.records.run import write_file

        recipe = code_digest(getattr(train, "func", train))
        path = self._session.folder / "keys" / f"{digest(recipe, inputs)}.safetensors"
        if not path.exists():
            weights = await resolved(train())
            path.parent.mkdir(parents=True, exist_ok=True)
            write_file(path, save({name: array.copy() for name, array in weights.items()}))
        stored = path.read_bytes()
        self.weight_digests.append(hashlib.sha256(stored).hexdigest()[:32])
        try:
            return load(stored)
        except SafetensorError as error:
            raise RunError(f"the trained key {path} is damaged; restore or delete it") from error


class Watermark(Plugin):
    """Define `score`, and one of `bias`, `reweight` and `generate`."""

    kind = "watermark"
    detector_parameters: ClassVar[frozenset[str]] = frozenset({"threshold"})
    """Changing these leaves the generated text as it is."""

    key: int = Field(default=15485863, ge=0, lt=2**64)
    """The secret of a real deployment; here it is public and recorded."""
    threshold: float = 4.0
    """A text is detected when its score is above this."""

    def prepare(self, ctx: WatermarkContext) -> Any:
        """One-time work such as training, plain or `async`. The result is `ctx.prepared`."""

    @property
    def max_bias(self) -> float | None:
        """Set this if `bias` treats each token on its own and adds at most this much.

        Under top-k, it is then shown only the tokens that could reach the top.
        """
        return 0.0 if type(self).bias is Watermark.bias else None

    def bias(self, logits: Tensor, step: Step, ctx: WatermarkContext) -> Tensor:
        """New logits for `step.tokens`, before temperature and truncation."""
        return logits

    def reweight(self, probs: Tensor, step: Step, ctx: WatermarkContext) -> Tensor:
        """New probabilities for `step.tokens`, after temperature and truncation."""
        return probs

    async def generate(
        self, prompt: str, ctx: WatermarkContext, *, tokens: int, sampling: Sampling, seed: int
    ) -> str:
        """Override this for a scheme that is not a rule over the next token."""
        raise NotImplementedError

    @property
    def is_token_level(self) -> bool:
        return type(self).generate is Watermark.generate

    @abstractmethod
    def score(self, text: str, ctx: WatermarkContext) -> Score | Awaitable[Score]:
        """Score a text, never its prompt. Plain or `async`."""

    def score_prefixes(
        self, text: str, lengths: Sequence[int], ctx: WatermarkContext
    ) -> Sequence[Score] | Awaitable[Sequence[Score]]:
        """The score of the text's first tokens, for each of the rising `lengths`. Plain or `async`.

        Override this if there is a faster way than to cut the text and score it again.
        """
        ends = [0, *ctx.tokenizer.ends(text)]

        async def scored(prefix: str) -> Score:
            return await resolved(self.score(prefix, ctx)) if prefix else UNSCORABLE

        return asyncio.gather(*(scored(text[: ends[length]]) for length in lengths))

    async def evidence(self, candidates: np.ndarray, ctx: WatermarkContext) -> Evidence:
        """Per-token scores. Column 0 of `candidates` is the text; the others are alternatives."""
        raise NotImplementedError

    async def text_evidence(self, text: str, ctx: WatermarkContext) -> Evidence:
        """`evidence` for a text's own tokens."""
        tokens = np.array(ctx.tokenizer.encode(text), dtype=np.int64)
        return await self.evidence(tokens[:, None], ctx)

    def mean_threshold(self, n: float) -> float | None:
        """The mean of `evidence` that n tokens must exceed to be detected.

        A scheme that defines both gets the per-sample detection bound, and coloured tokens.
        """
        return None
