"""The fast stepper: a key-value cache allocated once, and no prompt token read twice.

Prompts are read in buckets of similar length with no mask. Equal prompts, and an opening that all
share, are read once. Their keys and values are then copied, right-aligned, into the batch's cache.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from wmbench.models.batching import length_buckets, shared_opening, tokens_per_pass
from wmbench.models.steppers import PAD, Stepper, pad
from wmbench.models.tokenizer import Ids

MIN_SHARED_OPENING = 8


class BufferLayer(DynamicLayer):
    """Writes in place where transformers' layer concatenates. `keys` and `values` are views."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity
        self.buffers: list[Tensor] = []

    def allocate(self, rows: int, filled: int, like: Sequence[Tensor]) -> None:
        self.buffers = [x.new_empty(rows, x.shape[1], self.capacity, x.shape[3]) for x in like]
        self.dtype, self.device, self.is_initialized = like[0].dtype, like[0].device, True
        for view in self.expose(filled):
            view.zero_()  # a mask hides padding only if it is finite

    def expose(self, length: int) -> tuple[Tensor, Tensor]:
        self.keys, self.values = (buffer[:, :, :length] for buffer in self.buffers)
        return self.keys, self.values

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if not self.buffers:
            self.allocate(len(keys), 0, (keys, values))
        start = self.keys.shape[2]
        end = start + keys.shape[2]
        self.buffers[0][:, :, start:end] = keys
        self.buffers[1][:, :, start:end] = values
        return self.expose(end)


class BufferedStepper(Stepper):
    def first(self) -> Tensor:
        own_layers = DynamicCache(config=self.network.module.config).layers
        # A sliding window is applied by the mask, so it can share the plain layer.
        if {type(layer) for layer in own_layers} - {DynamicLayer, DynamicSlidingWindowLayer}:
            raise NotImplementedError("the model keeps more than keys and values")
        self.depth = len(own_layers)
        ids = pad(self.prompts, self.network.device)
        self.length = ids.shape[1] - 1
        self.mask = torch.nn.functional.pad(ids != PAD, (0, self.steps), value=True)
        self.positions = self.mask[:, : self.length].sum(1, keepdim=True)
        self.cache = self._empty_cache(self.length + self.steps)
        for read, source in self._read_prompts():
            self._place(read, source)
        return self._forward(ids[:, -1])

    def next(self, tokens: Tensor) -> Tensor:
        return self._forward(tokens)

    def _forward(self, tokens: Tensor) -> Tensor:
        self.length += 1
        inputs: dict[str, Any] = {
            "attention_mask": self.mask[:, : self.length],
            "position_ids": self.positions,
        }
        logits = self.network(tokens[:, None], self.cache, use_cache=True, **inputs).logits[:, -1]
        self.positions = self.positions + 1
        return logits

    def keep(self, rows: list[int]) -> None:
        self.mask, self.positions = self.mask[rows], self.positions[rows]
        moves = [(new, old) for new, old in enumerate(rows) if new != old]
        new, old = torch.tensor(moves, dtype=torch.long, device=self.network.device).view(-1, 2).T
        for layer in self.cache.layers:
            if layer.buffers:
                layer.keys[new], layer.values[new] = layer.keys[old], layer.values[old]
                layer.buffers = [buffer[: len(rows)] for buffer in layer.buffers]
                layer.expose(self.length)

    def _empty_cache(self, capacity: int) -> Any:
        return Cache(layers=[BufferLayer(capacity) for _ in range(self.depth)])

    def _read_prompts(self) -> Iterator[tuple[list[Ids], Any]]:
        """Caches of the distinct prompts, less the last token, which is the first step's input."""
        distinct = [head for head in dict.fromkeys(p[:-1] for p in self.prompts) if head]
        opening = shared_opening(head[:-1] for head in distinct)
        if len(distinct) < 2 or len(opening) < MIN_SHARED_OPENING:
            opening = ()
        shared = self._read([opening], 0, None) if opening else None
        budget = tokens_per_pass(self.network.device)
        for bucket in length_buckets(distinct, lambda head: len(head) - len(opening), budget):
            yield bucket, self._read(bucket, len(opening), shared)

    def _read(self, sequences: list[Ids], known: int, shared: Any) -> Any:
        ids = pad(sequences, self.network.device, side="right").clamp_(min=0)
        cache = self._empty_cache(ids.shape[1])
        for layer, source in zip(cache.layers, shared.layers if shared else (), strict=False):
            if source.buffers:
                layer.update(*(x.expand(len(ids), -1, -1, -1) for x in source.buffers))
        self.network(ids[:, known:], cache, last_only=True, use_cache=True)
        return cache

    def _place(self, read: list[Ids], source: Any) -> None:
        origin = {head: index for index, head in enumerate(read)}
        copies = [
            np.broadcast_arrays(row, columns + self.length - len(columns), origin[p[:-1]], columns)
            for row, p in enumerate(self.prompts)
            if p[:-1] in origin
            for columns in [np.arange(len(p) - 1)]
        ]
        indices = torch.from_numpy(np.concatenate(copies, axis=1)).to(self.network.device)
        row, column, source_row, source_column = indices
        for layer, filled in zip(self.cache.layers, source.layers, strict=True):
            if filled.buffers and not layer.buffers:
                layer.allocate(len(self.prompts), self.length, filled.buffers)
            for buffer, values in zip(layer.buffers, filled.buffers, strict=True):
                buffer[row, :, column] = values[source_row, :, source_column]
