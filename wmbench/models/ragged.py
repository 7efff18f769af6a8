"""A key-value cache whose rows advance, rest and roll back on their own.

The new tokens of any rows are laid end to end as one sequence, so the linear layers see no padding
and no resting row. Only attention takes them apart again.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import DynamicCache

from wmbench.models.attention import ATTENTION
from wmbench.models.batching import length_buckets, tokens_per_pass
from wmbench.models.steppers import UncachedStepper

if TYPE_CHECKING:
    from wmbench.models.network import Network

GROWTH = 64


class RereadingRows:
    """Reads each row whole every time. Slow, but right for any causal model."""

    def __init__(self, network: Network, rows: int, capacity: int) -> None:
        self.network, self.rows, self.capacity = network, rows, capacity

    def logits(self, texts: Mapping[int, Sequence[int]]) -> Tensor:
        """After each of these rows' ids, [len(texts), vocabulary]."""
        return UncachedStepper(self.network, [tuple(ids) for ids in texts.values()], 1).first()


class RaggedRows(RereadingRows):
    def __init__(self, network: Network, rows: int, capacity: int) -> None:
        if network.module.config._attn_implementation != ATTENTION:
            raise NotImplementedError("the model has an attention of its own")
        super().__init__(network, rows, capacity)
        self.cached: list[list[int]] = [[] for _ in range(rows)]
        self.layers: list[list[Tensor]] = []
        own_layers = DynamicCache(config=network.module.config).layers
        self.windows = [layer.sliding_window if layer.is_sliding else None for layer in own_layers]

    def logits(self, texts: Mapping[int, Sequence[int]]) -> Tensor:
        """Only the ids past what a row shares with its last text are read."""
        starts = {row: _shared(self.cached[row], ids) for row, ids in texts.items()}
        budget = 2 * tokens_per_pass(self.network.device)
        found: dict[int, Tensor] = {}
        for rows in length_buckets(texts, lambda row: len(texts[row]) - starts[row], budget):
            new = [texts[row][starts[row] :] for row in rows]
            found |= zip(rows, self._read(rows, [starts[row] for row in rows], new), strict=True)
            for row in rows:
                self.cached[row] = list(texts[row])
        return torch.stack([found[row] for row in texts])

    def _read(self, rows: list[int], starts: list[int], new: list[Sequence[int]]) -> Tensor:
        step = _Pass(self, rows, np.array(starts), np.array([len(ids) for ids in new]))
        ids = torch.tensor([[token for own in new for token in own]], device=self.network.device)
        # A mask of four dimensions is passed on untouched, so none is built.
        inputs: dict[str, Any] = {"attention_mask": ids.new_ones(1, 1, 1, 1, dtype=torch.bool)}
        inputs |= {"position_ids": step.column[None], "logits_to_keep": step.last}
        return self.network(ids, use_cache=False, wmbench_rows=step, **inputs).logits[0]

    def buffers(self, depth: int, length: int, like: Sequence[Tensor]) -> list[Tensor]:
        """A layer's keys and values. A mask hides only what is finite, so they start as zeros."""
        if depth == len(self.layers):
            shapes = [(self.rows, x.shape[1], self.capacity, x.shape[3]) for x in like]
            self.layers.append([like[0].new_zeros(shape) for shape in shapes])
        if (lacking := length - self.layers[depth][0].shape[2]) > 0:
            more = (0, 0, 0, lacking + GROWTH)
            self.layers[depth] = [nn.functional.pad(x, more) for x in self.layers[depth]]
        return self.layers[depth]


class _Pass:
    """Where each token of one forward pass belongs. Every layer's attention calls `attend`."""

    def __init__(
        self, cache: RaggedRows, rows: list[int], starts: np.ndarray, counts: np.ndarray
    ) -> None:
        def placed(array: Any) -> Tensor:
            return torch.as_tensor(array, device=cache.network.device)

        firsts, slot = counts.cumsum() - counts, np.repeat(np.arange(len(rows)), counts)
        offset = np.arange(len(slot)) - firsts[slot]
        # Queries are regrouped by row. A short row repeats its last one, and that is thrown away.
        offsets = np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        self.cache, self.depth, self.length = cache, 0, int((starts + counts).max())
        self.rows, self.row = placed(rows), placed(np.array(rows)[slot])
        self.slot, self.offset, self.column = map(placed, (slot, offset, starts[slot] + offset))
        self.grid, self.last = placed(firsts[:, None] + offsets), placed(firsts + counts - 1)
        self.age = placed((starts[:, None] + offsets)[:, :, None] - np.arange(self.length))
        self.masks: dict[tuple[int, int | None], Tensor] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, **extra: Any) -> Tensor:
        """[1, heads, tokens, width] -> [1, tokens, heads, width]"""
        if any(extra.get(name) is not None for name in ("position_bias", "softcap", "s_aux")):
            raise NotImplementedError("the model changes its attention scores")
        buffers = self.cache.buffers(self.depth, self.length, (key, value))
        window = self.cache.windows[self.depth]
        self.depth += 1
        for buffer, new in zip(buffers, (key, value), strict=True):
            buffer[self.row, :, self.column] = new[0].transpose(0, 1)
        keys, values = (x[:, :, : self.length].index_select(0, self.rows) for x in buffers)
        (rows, widest), heads, shared = self.grid.shape, query.shape[1], key.shape[1]
        queries = query[0][:, self.grid].transpose(0, 1).reshape(rows, shared, -1, query.shape[3])
        mask = self._mask(heads // shared, window, query.dtype)
        output = nn.functional.scaled_dot_product_attention(
            queries, keys, values, mask, scale=extra.get("scaling")
        )
        return output.reshape(rows, heads, widest, -1)[self.slot, :, self.offset][None]

    def _mask(self, group: int, window: int | None, dtype: torch.dtype) -> Tensor:
        if (group, window) not in self.masks:
            hidden = (self.age < 0) | (self.age >= (window or self.length))
            mask = torch.where(hidden, -torch.inf, 0.0).to(dtype)
            self.masks[group, window] = mask.repeat(1, group, 1)[:, None]
        return self.masks[group, window]


def _shared(cached: list[int], ids: Sequence[int]) -> int:
    """How many ids need not be read again. The last always is, since its logits are wanted."""
    count = min(len(cached), len(ids) - 1)
    while cached[:count] != list(ids[:count]):
        count -= 1
    return count
