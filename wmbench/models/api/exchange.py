"""Carries requests on a thread of its own, which a local batch cannot hold up.

A request leaves at once, and its reply is cached on arrival. Replies reach their coroutines in
rounds, in the order asked, so the local batches that follow are full and do not depend on timing.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from wmbench.models.api.errors import CallFailed
from wmbench.models.api.model import ApiModel, Request
from wmbench.models.api.reply import Reply
from wmbench.models.cache import CallCache

if TYPE_CHECKING:
    from wmbench.models.api.server import Server

POLL_SECONDS = 0.2


@dataclass
class _Flight:
    model: ApiModel
    outcome: futures.Future[tuple[Reply, bool]]
    """The reply, and whether it came from the cache."""
    waiting: list[asyncio.Future[Reply]] = field(default_factory=list)


class Exchange:
    def __init__(self, folder: Path | None, concurrency: int) -> None:
        self._cache = CallCache(folder)  # its own connection: transactions belong to one thread
        self._slots = asyncio.Semaphore(concurrency)
        self._servers: dict[str, Server] = {}
        self._flights: dict[str, _Flight] = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def check(self, model: ApiModel, bias: bool) -> None:
        """Try a server before any work, unless it has passed before: a rerun may need none."""
        key = model.key({"check": model.vocabulary.rare_word if bias else None})

        async def check() -> None:
            if self._cache.get(key) is None:
                await self._server(model).check(bias)
                self._cache.put({key: {}})

        asyncio.run_coroutine_threadsafe(check(), self._loop).result()

    async def ask(self, model: ApiModel, request: Request) -> Reply:
        if (key := model.key(request)) not in self._flights:
            work = self._fetch(model, key, request)
            self._flights[key] = _Flight(model, asyncio.run_coroutine_threadsafe(work, self._loop))
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._flights[key].waiting.append(future)
        return await future

    def finish_round(
        self, arrived: Callable[[ApiModel, Reply, bool], None], interrupted: threading.Event
    ) -> bool:
        """Wait for every request under way, and hand out the replies. False if there was none."""
        left = {flight.outcome: flight.model for flight in self._flights.values()}
        while left:
            for outcome in futures.wait(left, POLL_SECONDS).done:
                model = left.pop(outcome)
                if outcome.exception() is None:
                    arrived(model, *outcome.result())
            if interrupted.is_set():
                raise KeyboardInterrupt
        flights, self._flights = self._flights, {}
        for flight in flights.values():
            error = flight.outcome.exception()
            if error and not isinstance(error, CallFailed):
                raise error
            for future in (f for f in flight.waiting if not f.cancelled()):
                if error:
                    future.set_exception(error)
                else:
                    future.set_result(flight.outcome.result()[0])
        return bool(flights)

    def close(self) -> None:
        """Requests still under way are dropped."""

        async def close() -> None:
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            for server in self._servers.values():
                await server.close()
            await self._loop.shutdown_asyncgens()

        asyncio.run_coroutine_threadsafe(close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._cache.close()

    async def _fetch(self, model: ApiModel, key: str, request: Request) -> tuple[Reply, bool]:
        if (stored := self._cache.get(key)) is not None:
            return Reply.unpack(stored), True
        async with self._slots:
            reply = await self._server(model).reply(request)
        self._cache.put({key: reply.pack()})
        return reply, False

    def _server(self, model: ApiModel) -> Server:
        if model.name not in self._servers:
            from wmbench.models.api.server import Server

            self._servers[model.name] = Server(model)
        return self._servers[model.name]
