"""Attention for one new token, registered with transformers so that any architecture can use it."""

from typing import Any

from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

ATTENTION = "wmbench_sdpa"


def use_grouped_attention(module: Any) -> None:
    if module.config._attn_implementation == "sdpa" and module._supports_attention_backend:
        module.set_attn_implementation(ATTENTION)


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **extra: Any
) -> tuple[Tensor, None]:
    """For one new token, the heads that share keys become rows of one query: no key is copied."""
    if ragged := extra.get("wmbench_rows"):
        return ragged.attend(query, key, value, **extra), None
    rows, heads, length, width = query.shape
    unusual = extra.get("position_bias") is not None or extra.get("softcap") is not None
    if length > 1 or unusual or (mask is not None and mask.shape[1] > 1):
        return sdpa_attention_forward(module, query, key, value, mask, **extra)
    grouped = query.reshape(rows, key.shape[1], -1, width)
    output = nn.functional.scaled_dot_product_attention(
        grouped, key, value, mask, scale=extra.get("scaling")
    )
    return output.reshape(rows, 1, heads, -1), None


AttentionInterface.register(ATTENTION, _attend)
AttentionMaskInterface.register(ATTENTION, sdpa_mask)
