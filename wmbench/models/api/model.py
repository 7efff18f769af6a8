"""A handle on one model behind an API. Nothing here contacts its server."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from wmbench.digests import digest
from wmbench.errors import InputError, RunError, describe
from wmbench.models.api.endpoint import Endpoint
from wmbench.models.api.errors import SetupError
from wmbench.models.api.reply import Reply
from wmbench.models.api.settings import ApiSettings
from wmbench.models.api.vocabulary import Vocabulary
from wmbench.models.model import Model

Request = dict[str, Any]

RECIPE = 1
"""Raise this when a stored reply comes to mean something else."""


def served_revision(name: str) -> str:
    """A server does not say which weights it has, so its address stands for them."""
    provider, _, model = name.partition(":")
    return digest(Endpoint(provider).url, model)


class ApiModel:
    def __init__(self, name: str, settings: ApiSettings, auxiliary: Model) -> None:
        if not (find_spec("openai") and find_spec("tiktoken")):
            raise SetupError(f"'{name}' needs the API client: pip install 'wmbench[openai]'")
        provider, _, self.id = name.partition(":")
        self.name, self.settings, self.auxiliary = name, settings, auxiliary
        self.endpoint = Endpoint(provider)
        self.revision = served_revision(name)
        self.replies: dict[str, dict[str, Reply | None]] = defaultdict(dict)
        """By role and request, cached or not: all that the run has used. None for a failure."""

    @property
    def identity(self) -> str:
        answers = self.settings.model_dump(include={"tokenizer", "bias_limit", "extra"})
        return digest(self.revision, self.auxiliary.identity, answers)

    @cached_property
    def served(self) -> Model | None:
        """The same model's public files, if its name is a hub id or a folder."""
        if "/" in self.id or Path(self.id).is_dir():
            with suppress(InputError):
                return Model(self.id, device="cpu")
        return None

    @cached_property
    def vocabulary(self) -> Vocabulary:
        import tiktoken

        name = self.settings.tokenizer
        if name is None and self.served:
            name = self.id
        elif name is None:
            with suppress(KeyError):
                name = tiktoken.encoding_name_for_model(self.id)
        if name is None:
            raise SetupError(
                f"a bias needs the token ids of '{self.name}', and its tokenizer is not known; "
                "give a tiktoken encoding, hub id or folder with --set api.tokenizer=NAME"
            )
        try:
            if name in tiktoken.list_encoding_names():
                return Vocabulary.of_tiktoken(tiktoken.get_encoding(name))
            return Vocabulary.of_tokenizer(Model(name, device="cpu").tokenizer)
        except InputError as error:
            raise SetupError(f"api.tokenizer: {error}") from error
        except (OSError, ValueError) as error:  # tiktoken downloads on first use
            raise RunError(f"cannot load the tokenizer {name}: {describe(error)}") from error

    def request(
        self, message: str, system: str | None, max_tokens: int, **settings: Any
    ) -> Request:
        turns = [("system", system), ("user", message)] if system else [("user", message)]
        # OpenAI's newer models refuse the older name, and some other servers know no other.
        cap = "max_completion_tokens" if self.endpoint.is_openai else "max_tokens"
        messages = [{"role": role, "content": content} for role, content in turns]
        return {"messages": messages, cap: max_tokens, **settings}

    def key(self, request: Request) -> str:
        return digest(RECIPE, "api", self.revision, request, self.settings.extra)

    def describe(self, role: str) -> dict[str, Any]:
        """Without the URL: records are published, and an address may be private."""
        replies = [reply for reply in self.replies[role].values() if reply]
        return {
            "id": self.name,
            "revision": self.revision,
            "device": "api",
            "served_as": sorted({reply.served_as for reply in replies if reply.served_as}),
            "auxiliary": self.auxiliary.name,
            "usage": {
                "calls": len(replies),
                "failed_calls": len(self.replies[role]) - len(replies),
                "prompt_tokens": _total([reply.prompt_tokens for reply in replies]),
                "completion_tokens": _total([reply.completion_tokens for reply in replies]),
            },
        }

    def summary(self) -> str:
        return f"at {self.endpoint.host} (not contacted), with {self.auxiliary.name} as auxiliary"


def _total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))
