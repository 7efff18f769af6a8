"""What the decode loop asks of a watermark. A rule is a pure function of the tokens so far, so
rows share no state, and rolling a row back needs no help from the rule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from wmbench.lazy import torch
from wmbench.models.settings import Sampling

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Step:
    """One decoding step of a batch of rows."""

    tokens: Tensor
    """[rows, candidates]: the id that each logit or probability belongs to."""
    history: Tensor
    """[rows, length]: prompt and response so far, padded on the left with -1."""
    written: Tensor
    """[rows]: how many of the history's last tokens are the response."""
    seeds: Tensor
    """[rows]: each row's seed, for a choice that is made once per response."""
    sampling: Sampling

    def context(self, width: int) -> Tensor:
        """[rows, width]: the last tokens; -1 where a row has fewer."""
        return self._recent(width)

    def has_context(self, width: int) -> Tensor:
        """[rows, 1]: whether the row has `width` tokens to look back on."""
        return (self.context(width) >= 0).all(1, keepdim=True)

    def context_is_new(self, width: int) -> Tensor:
        """[rows, 1]: whether no earlier token of the response followed the same context."""
        if width == 0:
            return self.written[:, None] == 0
        contexts = self._recent(self.history.shape[1] + width).unfold(1, width, 1)
        age = torch.arange(self.history.shape[1], 0, -1, device=self.history.device)
        repeated = (contexts[:, :-1] == contexts[:, -1:]).all(2) & (age <= self.written[:, None])
        return ~repeated.any(1, keepdim=True)

    def responses(self) -> list[list[int]]:
        rows = zip(self.history.tolist(), self.written.tolist(), strict=True)
        return [row[len(row) - written :] for row, written in rows]

    def _recent(self, count: int) -> Tensor:
        spare = self.history.shape[1] - count
        if spare >= 0:
            return self.history[:, spare:]
        return torch.nn.functional.pad(self.history, (-spare, 0), value=-1)


class Rule(Protocol):
    @property
    def identity(self) -> str:
        """Changes whenever the rule's behaviour might."""

    @property
    def secret(self) -> object:
        """Equal for rules that are meant as one watermark."""

    @property
    def max_bias(self) -> float | None:
        """The most that `bias` adds to a token outside the top k; None if it needs all logits."""

    def bias(self, logits: Tensor, step: Step) -> Tensor:
        """New logits, before temperature and truncation."""

    def reweight(self, probs: Tensor, step: Step) -> Tensor:
        """New probabilities, after temperature and truncation."""


class BiasRule(Protocol):
    """An attack's logit bias that follows the reply. It is added to any fixed bias."""

    @property
    def identity(self) -> str:
        """Changes whenever the rule's behaviour might."""

    def __call__(self, written: Sequence[int]) -> Mapping[int, float]:
        """The bias on the token after those `written` so far."""
