"""Requests to one model, and the verdict on a failure: the sample's, or the run's."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any, NamedTuple, NoReturn

import openai

from wmbench.errors import RunError, describe
from wmbench.models.api.endpoint import LONG_SECRET, OPENAI_URL
from wmbench.models.api.errors import CallFailed, SetupError
from wmbench.models.api.model import ApiModel, Request
from wmbench.models.api.reply import Reply
from wmbench.models.api.vocabulary import STRONGEST

GREETING = "Say hello."
SHORT = 16
CONNECT_SECONDS = 10.0
RESUME = "finished calls are kept, so repeat the command to resume"


class Failure(NamedTuple):
    cause: str
    status: int | None = None

    @property
    def is_rejection(self) -> bool:
        """The same request would fail again."""
        return self.status in range(400, 500) and self.status not in (408, 409, 429)


class Server:
    def __init__(self, model: ApiModel) -> None:
        self._model, self._endpoint, settings = model, model.endpoint, model.settings
        if self._endpoint.url == OPENAI_URL and not self._endpoint.authorization:
            raise SetupError(f"'{model.name}' needs a key: set {self._endpoint.key_variable}")
        self._client = openai.AsyncOpenAI(
            base_url=self._endpoint.url,
            api_key="unused",  # left out, OPENAI_API_KEY would be sent to any provider
            max_retries=settings.retries,
            timeout=openai.Timeout(
                settings.timeout, connect=min(settings.timeout, CONNECT_SECONDS)
            ),
        )
        self._failures = 0
        self._stopped: RunError | None = None
        self._bias_check: asyncio.Task[None] | None = None

    async def close(self) -> None:
        await self._client.close()

    async def check(self, bias: bool) -> None:
        if bias:
            self._bias_check = self._bias_check or asyncio.create_task(self._check_bias())
            await self._bias_check
        elif isinstance(found := await self._send(self._greeting()), Failure):
            self._give_up(found)

    async def reply(self, request: Request) -> Reply:
        if "logit_bias" in request:  # in each run: the server may have been set up anew
            await self.check(bias=True)
        found = await self._send(request)
        if isinstance(found, Reply):
            self._failures = 0
            return found
        # If a harmless message fails in the same way, the sample is not at fault.
        control = self._greeting()
        if found.is_rejection:
            control = request | {"messages": control["messages"]}
        if isinstance(again := await self._send(control), Failure):
            self._give_up(again)
        self._failures += 1
        if self._failures >= self._model.settings.max_failures:
            count = f"{self._failures} calls in a row failed (api.max_failures)"
            self._stop(RunError, f"{count}, the last with {found.cause}; {RESUME}")
        raise CallFailed(f"'{self._model.name}': {found.cause}")

    async def _check_bias(self) -> None:
        """Forcing one token shows both that the field is honoured and that the ids are right."""
        advice = "check --set api.tokenizer=NAME, or use another server"
        if not (rare := self._model.vocabulary.rare_word):
            self._stop(SetupError, f"its tokenizer has no word to test logit_bias with; {advice}")
        token, word = rare[0], rare[1].strip()
        found = await self._send(self._greeting(temperature=0, logit_bias={str(token): STRONGEST}))
        if isinstance(found, Failure):
            await self.check(bias=False)
            if not found.is_rejection:
                self._stop(RunError, f"a test of logit_bias failed with {found.cause}; {RESUME}")
            self._stop(SetupError, f"it rejects logit_bias with {found.cause}; {advice}")
        if not found.text.lstrip().startswith(word):
            self._stop(
                SetupError,
                f"it ignores logit_bias or has other token ids: +100 on {word!r} gave "
                f"{found.text[:40]!r}; {advice}",
            )

    def _greeting(self, **settings: Any) -> Request:
        return self._model.request(GREETING, None, SHORT, **settings)

    async def _send(self, request: Request) -> Reply | Failure:
        """The client's errors end here: they hold the key, and a traceback would chain them."""
        if self._stopped:
            raise self._stopped
        headers: dict[str, Any] = dict.fromkeys(self._endpoint.foreign_headers(), openai.omit)
        headers.pop("Authorization", None)  # it must come last, after any other spelling
        headers["Authorization"] = self._endpoint.authorization or openai.omit
        try:
            response = await self._client.chat.completions.with_raw_response.create(
                model=self._model.id,
                extra_headers=headers,
                extra_body=self._model.settings.extra,
                **request,
            )
        except openai.APIStatusError as error:
            # The body of a 401 may quote a part of the key, which no search would find.
            said = "" if error.status_code == 401 else self._safe(_message(error.body))
            return Failure(f"HTTP {error.status_code} {said}".strip(), error.status_code)
        except openai.APITimeoutError:
            return Failure(f"no answer in time (api.timeout is {self._model.settings.timeout:g} s)")
        except openai.APIError as error:
            return Failure(f"no connection ({self._safe(describe(error.__cause__ or error))})")
        reply = Reply.parse(response.content, partial(self._endpoint.redact, shortest=LONG_SECRET))
        return reply or Failure("a reply that is not a finished chat completion")

    def _safe(self, text: str) -> str:
        return " ".join(self._endpoint.redact(text).split())[:200].rstrip(".")

    def _give_up(self, failure: Failure) -> NoReturn:
        if not failure.is_rejection:
            self._stop(RunError, f"{failure.cause}; {RESUME}")
        key = f"; check {self._endpoint.key_variable}"
        name = f"; check the model's name and {self._endpoint.url_variable}"
        advice: dict[int | None, str] = {401: key, 403: key, 404: name}
        self._stop(SetupError, failure.cause + advice.get(failure.status, ""))

    def _stop(self, kind: type[RunError], reason: str) -> NoReturn:
        where = f"'{self._model.name}' at {self._endpoint.host}"
        self._stopped = self._stopped or kind(f"{where}: {reason}")
        raise self._stopped


def _message(body: object) -> str:
    """Only the text meant for people. Another field may echo the request's headers."""
    if isinstance(body, dict):
        body = body.get("message") or body.get("detail")
    return body if isinstance(body, str) else ""
