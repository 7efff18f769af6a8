"""Ways of getting a batch's next-token logits, one token at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from wmbench.models.tokenizer import Ids

if TYPE_CHECKING:
    from wmbench.models.network import Network

PAD = -1


def pad(sequences: Sequence[Sequence[int]], device: torch.device, side: str = "left") -> Tensor:
    """Padding is no token's id, so it cannot be mistaken for text."""
    width = max(map(len, sequences))
    ids = np.full((len(sequences), width), PAD, dtype=np.int64)
    for row, sequence in zip(ids, sequences, strict=True):
        start = width - len(sequence) if side == "left" else 0
        row[start : start + len(sequence)] = sequence
    return torch.from_numpy(ids).to(device)


class Stepper(ABC):
    def __init__(self, network: Network, prompts: Sequence[Ids], steps: int) -> None:
        self.network, self.prompts, self.steps = network, prompts, steps

    @abstractmethod
    def first(self) -> Tensor:
        """Read the prompts; return the logits that follow them, [rows, vocabulary]."""

    @abstractmethod
    def next(self, tokens: Tensor) -> Tensor:
        """Append one token to each row; return the logits that follow."""

    @abstractmethod
    def keep(self, rows: list[int]) -> None:
        """Go on with these rows only, in this order."""


class UncachedStepper(Stepper):
    """Reads every row again at each step. Slow, but right for any causal model."""

    def first(self) -> Tensor:
        logits = self.network.read(self.prompts)
        return torch.stack([row[len(p) - 1] for row, p in zip(logits, self.prompts, strict=True)])

    def next(self, tokens: Tensor) -> Tensor:
        self.prompts = [(*p, t) for p, t in zip(self.prompts, tokens.tolist(), strict=True)]
        return self.first()

    def keep(self, rows: list[int]) -> None:
        self.prompts = [self.prompts[row] for row in rows]


class NativeStepper(Stepper):
    """Uses whatever cache the model makes for itself, such as a recurrent state."""

    cache: Any = None

    def first(self) -> Tensor:
        ids = pad(self.prompts, self.network.device)
        self.mask = (ids != PAD).long()
        return self._forward(ids.clamp(min=0))

    def next(self, tokens: Tensor) -> Tensor:
        self.mask = torch.nn.functional.pad(self.mask, (0, 1), value=1)
        return self._forward(tokens[:, None])

    def keep(self, rows: list[int]) -> None:
        self.mask = self.mask[rows]
        self.cache.reorder_cache(torch.tensor(rows, device=self.network.device))

    def _forward(self, ids: Tensor) -> Tensor:
        positions = (self.mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        inputs: dict[str, Any] = {"attention_mask": self.mask, "position_ids": positions}
        output = self.network(ids, self.cache, last_only=True, use_cache=True, **inputs)
        self.cache = getattr(output, str(self.network.cache_keyword))
        return output.logits[:, -1]


class Seq2SeqStepper(NativeStepper):
    """Encodes the prompts once, then steps the decoder."""

    def first(self) -> Tensor:
        module = self.network.module
        ids = pad(self.prompts, self.network.device, side="right")
        self.mask = (ids != PAD).long()
        self.encoded = module.get_encoder()(input_ids=ids.clamp(min=0), attention_mask=self.mask)
        start = module.generation_config.decoder_start_token_id
        return self.next(torch.full_like(ids[:, 0], start))

    def next(self, tokens: Tensor) -> Tensor:
        keyword = str(self.network.cache_keyword)
        output = self.network.module(
            encoder_outputs=self.encoded,
            attention_mask=self.mask,
            decoder_input_ids=tokens[:, None],
            use_cache=True,
            **{keyword: self.cache},
        )
        self.cache = getattr(output, keyword)
        return output.logits[:, -1]

    def keep(self, rows: list[int]) -> None:
        super().keep(rows)
        self.encoded.last_hidden_state = self.encoded.last_hidden_state[rows]
