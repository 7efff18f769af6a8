"""A model as plugins see it. Each call is queued, batched with other samples' and cached."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from wmbench.errors import InputError, validated
from wmbench.lazy import np
from wmbench.models.cache import Arrays
from wmbench.models.calls import Call, Choose, Classify, Embed, Generate, Read
from wmbench.models.ensemble import Ensemble, Member
from wmbench.models.model import Model
from wmbench.models.rules import BiasRule, Rule
from wmbench.models.settings import Sampling
from wmbench.models.statistics import surprisal
from wmbench.models.tokenizer import Ids, Tokenizer
from wmbench.models.trace import CallLog, Completion

if TYPE_CHECKING:
    from torch import Tensor

    from wmbench.models.session import Session

MAX_READ = 2048
"""Longer texts are read in overlapping windows, which bounds the memory of their logits."""


class Classification(NamedTuple):
    probs: dict[str, float]
    """By label, in lower case."""
    truncated: bool


class ModelClient:
    is_remote = False

    def __init__(
        self, session: Session, model: Model, seed: int = 0, log: CallLog | None = None
    ) -> None:
        self._session, self._model, self._seed, self._log = session, model, seed, log
        self.name = model.name

    @property
    def tokenizer(self) -> Tokenizer:
        return self._model.tokenizer

    @property
    def revision(self) -> str:
        return self._model.checkpoint.revision

    @property
    def context_length(self) -> int | None:
        return self._model.context_length

    @property
    def parameters(self) -> int:
        return self._model.parameters

    async def chat(
        self,
        message: str,
        *,
        system: str | None = None,
        max_tokens: int = 1024,
        seed: int | None = None,
        bias: Mapping[int, float] | None = None,
        rule: BiasRule | None = None,
        **sampling: Any,
    ) -> Completion:
        """The reply to one message. `sampling` takes `temperature`, `top_k` and `top_p`."""
        prompt = self.tokenizer.encode_chat(message, system)
        self._model.check_fits(len(prompt), 1)
        room = self.context_length - len(prompt) if self.context_length else max_tokens
        call = Generate(
            self._model,
            prompt,
            min(max_tokens, room),
            validated(Sampling, sampling, "sampling"),
            self._seed if seed is None else seed,
            bias=tuple(sorted((int(t), float(b)) for t, b in (bias or {}).items() if b)),
            bias_rule=rule,
            traced=self._log is not None,
        )
        found = await self._session.call(call)
        completion = call.completion(self.tokenizer.decode(found["tokens"].tolist()), found)
        if self._log is not None:
            self._log.note(found, completion)
        return completion

    async def complete(
        self,
        prompt: str,
        *,
        tokens: int,
        sampling: Sampling,
        seed: int | None = None,
        rules: Sequence[Rule] = (),
    ) -> Completion:
        """Exactly `tokens` more tokens of `prompt`, without the prompt."""
        members = [Member(self._model, rule) for rule in rules] or [Member(self._model)]
        seed = self._seed if seed is None else seed
        return await Ensemble(self._session, members, self._model).write(
            prompt, tokens=tokens, sampling=sampling, seed=seed, log=self._log
        )

    async def read(
        self, tokens: Sequence[int], statistic: Callable[..., Tensor], *arguments: float
    ) -> np.ndarray:
        """`statistic(log_probs, tokens, *arguments)` at each token but the first."""
        if self._model.config.is_encoder_decoder:
            raise InputError(f"'{self.name}' is not a causal model, so it cannot score a text")
        tokens = tuple(map(int, tokens))
        if len(tokens) < 2:
            return np.zeros(0)
        width = min(self.context_length or MAX_READ, MAX_READ)
        stride = width // 2
        starts = range(0, max(1, len(tokens) - width + stride), stride)
        reads = [Read(self._model, tokens[s : s + width], statistic, arguments) for s in starts]
        first, *rest = await asyncio.gather(*map(self._call, reads))
        parts = [first["values"], *(result["values"][width - stride - 1 :] for result in rest)]
        return np.concatenate(parts).astype(np.float64)

    async def surprisal(self, tokens: Sequence[int]) -> np.ndarray:
        """-ln P(token | those before it), at each token but the first."""
        return await self.read(tokens, surprisal)

    async def choose(self, message: str, answers: Sequence[Sequence[str]]) -> np.ndarray:
        """For each answer, the probability that the reply opens with one of its spellings."""
        prompt = self.tokenizer.encode_chat(message)
        self._model.check_fits(len(prompt), 1)
        groups = [self._single_tokens(spellings) for spellings in answers]
        found = await self._call(Choose(self._model, prompt, sum(groups, ())))
        owners = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        return np.bincount(owners, found["probs"], len(groups))

    @property
    def labels(self) -> list[str]:
        """A classifier's, in its own order."""
        names = self._model.config.id2label
        return [names[index].lower() for index in sorted(names)]

    async def classify(self, first: str, second: str) -> Classification:
        found = await self._call(Classify(self._model, first, second))
        probs = dict(zip(self.labels, found["probs"].tolist(), strict=True))
        return Classification(probs, bool(found["cut"][0]))

    async def embed(self, text: str, *, recent: bool = False) -> np.ndarray:
        return (await self._call(Embed(self._model, text, recent)))["vector"]

    def embed_now(self, texts: Sequence[str], *, recent: bool = False) -> np.ndarray:
        """For a watermark's rule, which cannot await."""
        found = self._session.call_now([Embed(self._model, text, recent) for text in texts])
        return np.stack([result["vector"] for result in found])

    def _single_tokens(self, spellings: Sequence[str]) -> Ids:
        encodings = [self.tokenizer.encode(lead + text) for text in spellings for lead in ("", " ")]
        # SentencePiece may write "1" as a bare space and the digit: the digit is the answer.
        cores = [[t for t in ids if self.tokenizer.piece(t).strip()] for ids in encodings]
        return tuple(sorted({core[0] for core in cores if len(core) == 1}))

    async def _call(self, call: Call) -> Arrays:
        found = await self._session.call(call)
        if self._log is not None:
            self._log.note(found)
        return found
