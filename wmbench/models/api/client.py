"""A model behind an API, as plugins see it."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wmbench.errors import validated
from wmbench.lazy import np
from wmbench.models.api.errors import needs_local
from wmbench.models.api.model import ApiModel
from wmbench.models.client import ModelClient
from wmbench.models.model import Model
from wmbench.models.settings import Sampling
from wmbench.models.tokenizer import Tokenizer
from wmbench.models.trace import CallLog, Completion

if TYPE_CHECKING:
    from wmbench.models.session import Session

SEEDS = 2**31
"""Some servers keep a seed in 32 bits."""


class ApiClient(ModelClient):
    """Replies come from the server. Token ids and surprisal are the auxiliary model's."""

    is_remote = True

    def __init__(
        self, session: Session, model: ApiModel, role: str, seed: int, log: CallLog | None
    ) -> None:
        self._session, self._remote, self._seed, self._log = session, model, seed, log
        self._replies = model.replies[role]
        self._auxiliary = ModelClient(session, model.auxiliary, seed, log)
        self.name = model.name

    @property
    def _model(self) -> Model:  # type: ignore[override]
        """Every inherited method needs weights, and so ends here."""
        raise needs_local(self.name)

    @property
    def tokenizer(self) -> Tokenizer:
        return self._auxiliary.tokenizer

    @property
    def revision(self) -> str:
        return self._remote.revision

    @property
    def context_length(self) -> int | None:
        return self._remote.served.context_length if self._remote.served else None

    @property
    def parameters(self) -> int:
        """A model of unknown size counts as large."""
        return self._remote.served.parameters if self._remote.served else sys.maxsize

    async def surprisal(self, tokens: Sequence[int]) -> np.ndarray:
        return await self._auxiliary.surprisal(tokens)

    async def chat(
        self,
        message: str,
        *,
        system: str | None = None,
        max_tokens: int = 1024,
        seed: int | None = None,
        bias: Mapping[int, float] | None = None,
        rule: object = None,
        **sampling: Any,
    ) -> Completion:
        """Past the server's limit, the last entries of `bias` are dropped."""
        model, settings = self._remote, validated(Sampling, sampling, "sampling")
        if rule is not None:
            raise needs_local(self.name, "a bias that changes at each step")
        if settings.top_k or settings.no_repeat_ngram:
            raise needs_local(self.name, "top_k or no_repeat_ngram")
        request = model.request(
            message,
            system,
            max_tokens,
            temperature=settings.temperature,
            top_p=settings.top_p or 1.0,  # left out, it would be the server's choice
            seed=(self._seed if seed is None else seed) % SEEDS,
        )
        bias = {token: value for token, value in (bias or {}).items() if value}
        translated = model.vocabulary.translate(bias, self.tokenizer) if bias else {}
        if sent := list(translated)[: model.settings.bias_limit]:
            request["logit_bias"] = {str(token): translated[token] for token in sent}

        if self._log is not None:
            self._log.calls += 1
            if model.served:
                self._session.authors.add(model.served.checkpoint.revision)
        key = model.key(request)
        self._replies.setdefault(key, None)
        reply = self._replies[key] = await self._session.exchange.ask(model, request)

        completion = Completion(reply.text)
        completion.tokens = self.tokenizer.encode(reply.text)
        completion.truncated, completion.refused = reply.truncated, reply.refused
        completion.remote = True
        completion.bias_dropped = len(translated) - len(sent)
        if self._log is not None:
            self._log.completions.append(completion)
        return completion
