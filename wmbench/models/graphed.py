"""The buffered stepper on a GPU, replayed as a CUDA graph.

Launching a step's several hundred kernels from Python takes far longer than running them.
"""

import warnings
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

from wmbench.models.attention import ATTENTION
from wmbench.models.buffered import BufferedStepper

SPAN_STEP = 256
"""A graph attends over a fixed span of the cache. It is captured again when that is outgrown."""


class _FixedLayer(DynamicLayer):
    """Writes at a column that is held on the device, so that no shape changes between steps."""

    def __init__(self, buffers: list[Tensor], span: int, column: Tensor) -> None:
        super().__init__()
        self.keys, self.values = (buffer[:, :, :span] for buffer in buffers)
        self.column, self.is_initialized = column, True

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self.keys.index_copy_(2, self.column, keys)
        self.values.index_copy_(2, self.column, values)
        return self.keys, self.values


class GraphedStepper(BufferedStepper):
    graph: torch.cuda.CUDAGraph | None = None

    def first(self) -> Tensor:
        config = self.network.module.config
        if self.network.device.type != "cuda" or config._attn_implementation != ATTENTION:
            raise NotImplementedError("graphs need a GPU, and an attention that takes our mask")
        self.slots = list(range(len(self.prompts)))
        logits = super().first()
        # The graph's own mask knows no sliding window, so it serves only within one.
        self.usable = self.mask.shape[1] <= min(self.windows, default=self.mask.shape[1])
        return logits

    def next(self, tokens: Tensor) -> Tensor:
        if not self.usable:
            return super().next(tokens)
        if self.graph is None or self.length >= self.span:
            self._capture()
        assert self.graph is not None
        self.tokens.index_copy_(0, self.live, tokens[:, None])
        self.graph.replay()
        self.length += 1
        return self.logits[self.live]

    def keep(self, rows: list[int]) -> None:
        """Ended rows ride along until they are the majority: a capture costs many steps."""
        self.slots = [self.slots[row] for row in rows]
        if self.graph is None or 2 * len(rows) < len(self.mask):
            for layer in self.cache.layers:
                layer.expose(self.length)
            super().keep(self.slots)
            self.slots, self.graph = list(range(len(rows))), None
        self.live = torch.tensor(self.slots, device=self.network.device)

    def _capture(self) -> None:
        device = self.network.device
        self.span = min(self.mask.shape[1], (self.length // SPAN_STEP + 1) * SPAN_STEP)
        self.live = torch.tensor(self.slots, device=device)
        self.tokens = torch.zeros_like(self.positions)
        self.column = torch.tensor([self.length], device=device)
        for layer in self.cache.layers:
            for buffer in layer.buffers:
                buffer[:, :, self.length : self.span] = 0  # a mask hides only what is finite
        layers = [_FixedLayer(own.buffers, self.span, self.column) for own in self.cache.layers]

        def forward() -> Tensor:
            written = torch.arange(self.span, device=device) <= self.column
            mask = (self.mask[:, : self.span] & written)[:, None, None]
            inputs: dict[str, Any] = {"attention_mask": mask, "position_ids": self.positions}
            return self.network(self.tokens, Cache(layers=layers), use_cache=True, **inputs).logits

        with torch.cuda.device(device):
            # A model that waits for the device cannot be captured, and a failed capture leaves
            # CUDA in a bad state. So find that out in a rehearsal, which also warms the kernels.
            with warnings.catch_warnings(action="ignore"):
                mode = torch.cuda.get_sync_debug_mode()
                torch.cuda.set_sync_debug_mode("error")
                try:
                    forward()
                finally:
                    torch.cuda.set_sync_debug_mode(mode)
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.logits = forward()[:, -1]
                self.column += 1
                self.positions += 1
