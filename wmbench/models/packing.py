"""Faster linear layers on the CPU, swapped into any architecture."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D


class PackedLinear(nn.Module):
    """A linear layer whose weight is laid out for oneDNN once, instead of at every call."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), 64)
        self.bias = None if bias is None else bias.detach().clone()
        # Models look up a layer's dtype and device here. One that computes with it fails loudly.
        self.weight = weight.new_empty(0)
        self._multiply = torch.ops.mkldnn._linear_pointwise.default

    def forward(self, x: Tensor) -> Tensor:
        return self._multiply(x, self.packed, self.bias, "none", [], "")


def pack_weights(root: nn.Module) -> None:
    """Replace the plain linear layers that are on the CPU, where torch has the operators."""
    # By name, so that each old layer is freed before the next is copied.
    names = [name for name, layer in root.named_modules() if type(layer) in (nn.Linear, Conv1D)]
    for name in names:
        layer: Any = root.get_submodule(name)
        weight = layer.weight if type(layer) is nn.Linear else layer.weight.T
        if _can_pack(weight):
            root.set_submodule(name, PackedLinear(weight, layer.bias))
    # What is left may still point into the checkpoint's file, and keep all of it in memory.
    for parameter in root.parameters():
        if parameter.is_cpu:
            parameter.data = parameter.data.clone()


def _can_pack(weight: Tensor) -> bool:
    # These operators are private to torch, so their absence must cost speed only.
    operators = ("_reorder_linear_weight", "_linear_pointwise", "_is_mkldnn_bf16_supported")
    if weight.device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    if not all(hasattr(torch.ops.mkldnn, name) for name in operators):
        return False
    if weight.dtype == torch.bfloat16:
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return weight.dtype == torch.float32
