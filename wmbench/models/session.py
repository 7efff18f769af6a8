"""Turns many coroutines' model calls into few batches.

Plugins handle one sample and await their calls. Whenever every coroutine is waiting, the queue is
run in batches. Nothing depends on timing, so a fresh run forms the same batches again: requests
to an API travel meanwhile, and their replies are handed out together once the queue is empty.
"""

from __future__ import annotations

import asyncio
import selectors
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from wmbench.errors import RunError
from wmbench.lazy import np, torch
from wmbench.models.api.client import ApiClient
from wmbench.models.api.errors import needs_local
from wmbench.models.api.exchange import Exchange
from wmbench.models.api.model import ApiModel
from wmbench.models.api.names import is_api_name
from wmbench.models.api.reply import Reply
from wmbench.models.api.settings import ApiSettings
from wmbench.models.cache import Arrays, CallCache, default_cache_folder
from wmbench.models.calls import Call
from wmbench.models.client import ModelClient
from wmbench.models.hardware import return_free_memory
from wmbench.models.model import Model
from wmbench.models.trace import CallLog

Result = TypeVar("Result")
_ALIASES = {"default": "rewriter"}


class Observer:
    """Hears what the models are doing. By default, says nothing."""

    def worked(self, model: Model | ApiModel, tokens: int, cached: bool) -> None: ...

    def doing(self, activity: str) -> None: ...


class Session:
    def __init__(
        self,
        roles: Mapping[str, str | Model],
        *,
        folder: Path | None = None,
        keep_calls: bool = False,
        device: str | None = None,
        dtype: str | None = None,
        api: ApiSettings | None = None,
    ) -> None:
        self.folder = folder or default_cache_folder()
        self._calls_folder = self.folder if keep_calls else None
        self.cache = CallCache(self._calls_folder)
        self.observer = Observer()
        self.models = {model.name: model for model in roles.values() if isinstance(model, Model)}
        self.computed = self.reused = 0
        self.asked_for: set[str] = set()
        self.authors: set[str] = set()
        """Revisions of the models that have been asked to generate."""
        self._roles = {role: m if isinstance(m, str) else m.name for role, m in roles.items()}
        self._placement = {"device": device, "dtype": dtype}
        self._queue: dict[str, Call] = {}
        self._waiting: dict[str, list[asyncio.Future[Arrays]]] = {}
        self._interrupted = threading.Event()
        self._api = api or ApiSettings()
        self._api_models: dict[str, ApiModel] = {}
        self._exchange: Exchange | None = None

    def resolve(self, name: str) -> str:
        return self._roles.get(_ALIASES.get(name, name), name)

    def model(self, name: str) -> Model:
        """A local model by its role in the run, hub id or folder."""
        role, name = _ALIASES.get(name, name), self.resolve(name)
        if is_api_name(name):
            raise needs_local(name, "the generator") if role == "generator" else needs_local(name)
        if name not in self.models:
            self.models[name] = Model(name, **self._placement)
        self.asked_for.add(role)
        return self.models[name]

    def handle(self, name: str) -> Model | ApiModel:
        """As `model`, but it may also be behind an API."""
        if not is_api_name(full := self.resolve(name)):
            return self.model(name)
        self.asked_for.add(_ALIASES.get(name, name))
        return self.api_model(full)

    def api_model(self, name: str) -> ApiModel:
        if name not in self._api_models:
            self._api_models[name] = ApiModel(name, self._api, self.model(self._api.auxiliary))
        return self._api_models[name]

    def client(self, name: str, seed: int = 0, log: CallLog | None = None) -> ModelClient:
        if isinstance(model := self.handle(name), ApiModel):
            return ApiClient(self, model, _ALIASES.get(name, name), seed, log)
        return ModelClient(self, model, seed, log)

    @property
    def exchange(self) -> Exchange:
        self._exchange = self._exchange or Exchange(self._calls_folder, self._api.concurrency)
        return self._exchange

    def release_models(self, keep: Iterable[str] = ()) -> None:
        for name in self.models.keys() - map(self.resolve, keep):
            self.models[name].release()

    def close(self) -> None:
        self._close_exchange()
        self.release_models()
        self.cache.close()

    async def call(self, call: Call) -> Arrays:
        if call.writes:
            self.authors.update(model.checkpoint.revision for model in call.models)
        if call.key not in self._waiting and (found := self._recall(call)) is not None:
            return found
        future: asyncio.Future[Arrays] = asyncio.get_running_loop().create_future()
        self._queue.setdefault(call.key, call)
        self._waiting.setdefault(call.key, []).append(future)
        return await future

    def call_now(self, calls: Sequence[Call]) -> list[Arrays]:
        """For code that cannot await, such as a rule inside the decode loop."""
        results: dict[str, Any] = {call.key: self._recall(call) for call in calls}
        missing = {call.key: call for call in calls if results[call.key] is None}
        if missing:
            self._compute(list(missing.values()), results.__setitem__)
        for result in results.values():
            if isinstance(result, Exception):
                raise result
        return [results[call.key] for call in calls]

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:  # a notebook: its loop owns this thread
            with ThreadPoolExecutor(1) as pool:
                try:
                    return pool.submit(self._run_loop, work).result()
                except KeyboardInterrupt:
                    self._interrupted.set()
                    raise
        return self._run_loop(work)

    def _run_loop(self, work: Coroutine[Any, Any, Result]) -> Result:
        loop = asyncio.SelectorEventLoop(_IdleSelector(self._use_idle_time))
        try:
            return loop.run_until_complete(work)
        finally:
            loop.set_exception_handler(lambda *_: None)  # the cause is already on its way up
            self._queue.clear()
            self._waiting.clear()
            self._close_exchange()
            tasks = asyncio.all_tasks(loop)
            for task in tasks:
                task.cancel()
            if tasks:
                loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
            loop.close()

    def _close_exchange(self) -> None:
        exchange, self._exchange = self._exchange, None
        if exchange:
            exchange.close()

    def _use_idle_time(self) -> bool:
        if self._run_next_group():
            return True
        if self._exchange is None:
            return False
        return self._exchange.finish_round(self._count_reply, self._interrupted)

    def _count_reply(self, model: ApiModel, reply: Reply, cached: bool) -> None:
        self.reused += cached
        self.computed += not cached
        tokens = (reply.prompt_tokens or 0) + (reply.completion_tokens or 0)
        self.observer.worked(model, tokens, cached)

    def _recall(self, call: Call) -> Arrays | None:
        found = self.cache.get(call.key)
        if found is not None:
            self.reused += 1
            self.observer.worked(call.model, call.size, cached=True)
        return found

    def _run_next_group(self) -> bool:
        if not self._queue:
            return False
        first = min(self._queue.values(), key=lambda call: call.writes)
        group = [
            c for c in self._queue.values() if type(c) is type(first) and c.models == first.models
        ]
        for call in group:
            del self._queue[call.key]
        self._compute(group, self._deliver)
        return True

    def _deliver(self, key: str, result: Arrays | Exception) -> None:
        for future in self._waiting.pop(key):
            if future.cancelled():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)

    def _compute(self, calls: list[Call], deliver: Callable[[str, Any], None]) -> None:
        if absent := [model.name for model in calls[0].models if not model.is_loaded]:
            self.observer.doing(f"loading {', '.join(absent)}")
            calls[0].load()  # outside the guard below: a model that cannot load ends the run
            return_free_memory()
            self.observer.doing("")
        for batch in calls[0].batches(calls):
            if batch[0].writes:
                return_free_memory()
            self._run_batch(batch, deliver)

    def _run_batch(self, batch: list[Call], deliver: Callable[[str, Any], None]) -> None:
        """A batch that fails is halved until the calls at fault stand alone, or memory suffices."""
        left = dict(enumerate(batch))
        share, last = 0.0, time.perf_counter()
        try:
            for tokens, results in batch[0].run(batch):
                share += (time.perf_counter() - last) / len(left)
                last = time.perf_counter()
                for result in results.values():
                    result["seconds"] = np.array([share])
                if results:
                    self.cache.put({batch[index].key: results[index] for index in results})
                    self.computed += len(results)
                for index, result in results.items():
                    deliver(left.pop(index).key, result)
                self.observer.worked(batch[0].model, tokens, cached=False)
                if self._interrupted.is_set():
                    raise KeyboardInterrupt
        except RunError:
            raise
        except Exception as error:
            if len(batch) == 1 and isinstance(error, torch.OutOfMemoryError):
                raise RunError(f"'{batch[0].model.name}' is out of memory on one text") from error
            if len(batch) == 1 and left:
                deliver(batch[0].key, error)
                return
        rest = list(left.values())
        for half in (rest[: len(rest) // 2], rest[len(rest) // 2 :]):
            if half:
                self._run_batch(half, deliver)


class _IdleSelector(selectors.DefaultSelector):
    """asyncio blocks in `select` exactly when no coroutine can go on: the moment to run a batch."""

    def __init__(self, on_idle: Callable[[], bool]) -> None:
        super().__init__()
        self._on_idle = on_idle

    def select(self, timeout: float | None = None) -> Any:
        return super().select(0 if timeout != 0 and self._on_idle() else timeout)
