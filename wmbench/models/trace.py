"""What a model returns: its text, and the distribution that each token was drawn from."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from wmbench.lazy import np
from wmbench.models.tokenizer import Ids, Tokenizer

if TYPE_CHECKING:
    from wmbench.models.cache import Arrays

TRACE_WIDTH = 256


@dataclass(frozen=True)
class Trace:
    """The likeliest candidates of each step, given that the text did not end there."""

    tokenizer: Tokenizer
    tokens: Ids
    candidates: np.ndarray
    """[steps, width]"""
    probs: np.ndarray
    """[steps, width]. What a row lacks to sum to 1 lay outside the trace."""

    @staticmethod
    def pack(candidates: np.ndarray, probs: np.ndarray, stops: Collection[int]) -> Arrays:
        """For the cache: without stop tokens, and without the zeros that truncation leaves."""
        is_stop = np.isin(candidates, list(stops))
        outside = np.maximum(1 - probs.sum(1, keepdims=True, dtype=np.float64), 0)
        outside[(probs > 0).sum(1) < TRACE_WIDTH] = 0  # rounding only: the trace is complete
        probs = np.where(is_stop, 0, probs)
        probs = (probs / (probs.sum(1, keepdims=True) + outside)).astype(np.float32)
        kept = probs > 0
        return {"widths": kept.sum(1), "candidates": candidates[kept], "probs": probs[kept]}

    @classmethod
    def unpack(cls, tokenizer: Tokenizer, stored: Arrays) -> Trace:
        kept = np.arange(stored["widths"].max(initial=1)) < stored["widths"][:, None]
        candidates, probs = np.zeros(kept.shape, np.int64), np.zeros(kept.shape)
        candidates[kept], probs[kept] = stored["candidates"], stored["probs"]
        return cls(tokenizer, tuple(stored["tokens"].tolist()), candidates, probs)

    def part(self, steps: list[int], tokenizer: Tokenizer) -> Trace:
        tokens = tuple(self.tokens[step] for step in steps)
        return Trace(tokenizer, tokens, self.candidates[steps], self.probs[steps])


class Completion(str):
    """A model's text. It is a `str` that also knows how it came about."""

    tokens: Ids = ()
    truncated: bool = False
    """It reached its token cap before the model ended it."""
    refused: bool = False
    bias_dropped: int = 0
    """How many biased tokens were past a server's limit."""
    remote: bool = False
    traces: Sequence[Trace] = ()
    """One for each stretch that one model wrote."""
    mixing: Mapping[str, Any] | None = None
    """How several models shared the work."""


class CallLog:
    """The calls that one sample's attack made."""

    def __init__(self) -> None:
        self.calls = 0
        self.seconds = 0.0
        """Its share of the batches that they ran in, when they were first made."""
        self.completions: list[Completion] = []

    def note(self, found: Arrays, completion: Completion | None = None) -> None:
        self.calls += 1
        self.seconds += float(found["seconds"][0])
        if completion is not None:
            self.completions.append(completion)
