"""Finished model calls, by content, in SQLite. Values are safetensors: nothing is unpickled."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from wmbench.errors import RunError

if TYPE_CHECKING:
    import numpy as np

Arrays: TypeAlias = "dict[str, np.ndarray]"


def default_cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("WMBENCH_CACHE") or user_cache_path("wmbench"))


class CallCache:
    """With no folder, it lasts as long as this object."""

    def __init__(self, folder: Path | None) -> None:
        self.path = folder / "calls.sqlite" if folder else ":memory:"
        with self._explained():
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.execute("CREATE TABLE IF NOT EXISTS calls (key TEXT PRIMARY KEY, value BLOB)")

    def get(self, key: str) -> Arrays | None:
        from safetensors.numpy import load

        with self._explained():
            row = self._db.execute("SELECT value FROM calls WHERE key = ?", (key,)).fetchone()
        return load(row[0]) if row else None

    def put(self, results: Mapping[str, Arrays]) -> None:
        from safetensors.numpy import save

        # safetensors writes an array's memory as it lies, so views are copied first.
        rows = [
            (key, save({name: array.copy() for name, array in arrays.items()}))
            for key, arrays in results.items()
        ]
        with self._explained(), self._db:
            self._db.executemany("INSERT OR REPLACE INTO calls VALUES (?, ?)", rows)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise RunError(
                f"cannot use the cache {self.path}: {error}; choose another folder with --cache"
            ) from error
