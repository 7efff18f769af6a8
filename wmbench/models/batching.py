"""Cuts work into batches that waste little on padding."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import TypeVar

from wmbench.lazy import torch

Item = TypeVar("Item")


def tokens_per_pass(device: torch.device) -> int:
    """Enough to keep the matrix units busy; more only costs memory."""
    return 768 if device.type == "cpu" else 8192


def length_buckets(
    items: Iterable[Item], size: Callable[[Item], int], budget: int, most: int | None = None
) -> Iterator[list[Item]]:
    """Batches of similar size, largest first, each within `budget` once padded."""
    ordered = sorted(items, key=size, reverse=True)
    start = 0
    while start < len(ordered):
        left = len(ordered) - start
        fits = max(1, min(budget // max(1, size(ordered[start])), most or left))
        # Even batches: a last one of two rows would take nearly as long as a full one.
        count = -(-left // -(-left // fits))
        yield ordered[start : start + count]
        start += count


def shared_opening(sequences: Iterable[Sequence[int]]) -> tuple[int, ...]:
    columns = zip(*sequences, strict=False)
    return tuple(ids[0] for ids in takewhile(lambda ids: len(set(ids)) == 1, columns))
