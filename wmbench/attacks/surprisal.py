"""Watermarks act where the model had a choice, so surprising tokens stand in for green ones."""

from __future__ import annotations

from wmbench.lazy import np
from wmbench.models.client import ModelClient


async def surprisal_of(text: str, model: ModelClient) -> np.ndarray:
    """Of each token but the first, in the bare text: no instruction, template or special token."""
    tokens = model.tokenizer.encode(text) if text.strip() else ()
    return np.nan_to_num(await model.surprisal(tokens), posinf=1e9)
