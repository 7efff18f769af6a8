"""Keys and values kept between calls, for texts that are written one call to a token."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from wmbench.models.tokenizer import Ids

if TYPE_CHECKING:
    from torch import Tensor

    from wmbench.models.network import Network


class _Shelf:
    def __init__(self, network: Network, rows: int, capacity: int) -> None:
        # It must not keep a released model's weights alive.
        self.rows = network.ragged(cast("Network", weakref.proxy(network)), rows, capacity)
        self.texts: dict[int, Ids] = dict.fromkeys(range(rows), ())
        """By row, the one that was used longest ago first."""

    def logits(self, contexts: Sequence[Ids]) -> Tensor:
        held = {text: row for row, text in self.texts.items()}
        found = [held.pop(ids[:-1], None) for ids in contexts]
        spare = iter([row for row in self.texts if row not in found])
        placed = {
            next(spare) if r is None else r: ids for r, ids in zip(found, contexts, strict=True)
        }
        self.texts = {row: text for row, text in self.texts.items() if row not in placed} | placed
        return self.rows.logits(placed)


_SHELVES: weakref.WeakKeyDictionary[Network, _Shelf] = weakref.WeakKeyDictionary()


def grown_logits(network: Network, contexts: Sequence[Ids]) -> Tensor:
    """A context that was last seen one token shorter costs one token. Others are read whole."""
    shelf = _SHELVES.pop(network, None)  # a pass that fails leaves its rows half written
    if shelf is None or len(shelf.texts) < len(contexts):
        shelf = _Shelf(network, 2 * len(contexts), max(map(len, contexts)))
    logits = shelf.logits(contexts)
    _SHELVES[network] = shelf
    return logits
