"""Running many samples at once, so that none of them can end the run."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from typing import Any, TypeVar

from wmbench.errors import RunError

Result = TypeVar("Result")
IN_FLIGHT = 512
"""Enough to fill batches. More would hold every sample's trace in memory at once."""


async def guarded(work: Awaitable[Result]) -> Result | Exception:
    """One sample's fault is that sample's result; it does not end the run."""
    try:
        return await work
    except RunError:
        raise
    except Exception as error:
        return error


async def each(
    work: Callable[..., Awaitable[Result]], jobs: Iterable[tuple[Any, ...]]
) -> list[Result]:
    results: list[Result] = []
    pending = iter(jobs)
    while chunk := list(islice(pending, IN_FLIGHT)):
        results += await asyncio.gather(*(work(*job) for job in chunk))
    return results
