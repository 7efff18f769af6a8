"""A statistic's file is part of its calls' cache keys, so this one imports nothing beside it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wmbench.lazy import torch

if TYPE_CHECKING:
    from torch import Tensor


def surprisal(log_probs: Tensor, tokens: Tensor) -> Tensor:
    width = log_probs.shape[1]  # a tokenizer may hold ids that its model never predicts
    found = -log_probs.gather(1, tokens.clamp(max=width - 1)[:, None])[:, 0]
    return found.masked_fill(tokens >= width, torch.inf)
