"""Questions about the next token of one provider or of several. The answers hold no key."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from wmbench.errors import InputError
from wmbench.lazy import np
from wmbench.models.ensemble import Member
from wmbench.models.model import Model
from wmbench.models.next_token import Gap, Likeliest, Reading
from wmbench.models.settings import Sampling
from wmbench.models.tokenizer import Ids
from wmbench.models.trace import CallLog

if TYPE_CHECKING:
    from wmbench.models.session import Session


class TopTokens(NamedTuple):
    tokens: np.ndarray
    """The likeliest first. Where tokenizers differ, a number stands for a string of bytes."""
    probs: np.ndarray
    rest: float
    """The probability of all other tokens."""
    other: int
    """One of those, drawn by its probability; -1 if there is none."""
    by_response: bool = False
    """Whether the probabilities differ from one response to the next."""


class Outlook:
    """A `prompt` or `reply` is text, or ids if there is only one model. `reply` is the part of the
    response that is already written."""

    def __init__(self, session: Session, members: Sequence[Member], sampling: Sampling) -> None:
        self._session, self._members, self.sampling = session, members, sampling

    def unmarked(self) -> Outlook:
        """The same models in the same shares, without watermarks."""
        return Outlook(self._session, [Member(m.model) for m in self._members], self.sampling)

    async def top_tokens(
        self,
        prompt: str | Ids,
        reply: str | Ids,
        count: int,
        *,
        seed: int,
        responses: int = 1,
        chat: bool = False,
        growing: bool = False,
        log: CallLog | None = None,
    ) -> TopTokens:
        """A scheme that chooses once per response is averaged over that many `responses`."""
        own = self._readings(prompt, reply, chat)
        call = Likeliest(own[0].model, own, self.sampling, seed, responses, growing, count)
        found = await self._session.call(call)
        if log is not None:
            log.note(found)
        more = (found[name].item() for name in ("rest", "other", "by_response"))
        return TopTokens(found["tokens"], found["probs"].astype(np.float64), *more)

    async def gap(self, prompt: str, reply: str, *, seed: int) -> tuple[float, float]:
        """From the unmarked mean, in one response: the largest gap, and the total variation."""
        own = self._readings(prompt, reply, chat=False)
        found = await self._session.call(Gap(own[0].model, own, self.sampling, seed))
        largest, variation = found["gaps"].tolist()
        return largest, variation

    def _readings(self, prompt: str | Ids, reply: str | Ids, chat: bool) -> tuple[Reading, ...]:
        models = dict.fromkeys(member.model for member in self._members)
        return tuple(self._reading(model, prompt, reply, chat) for model in models)

    def _reading(self, model: Model, prompt: str | Ids, reply: str | Ids, chat: bool) -> Reading:
        if model.config.is_encoder_decoder:
            raise InputError(f"'{model.name}' is not a causal model, so it cannot be probed")
        words = model.tokenizer
        if isinstance(prompt, str):
            prompt = words.encode_chat(prompt) if chat else words.encode_prompt(prompt)
        if isinstance(reply, str):
            reply = words.spell(reply) if reply else ()
        if not prompt:
            raise InputError("the prompt is empty")
        model.check_fits(len(prompt), len(reply) + 1)
        rules = [member.rule for member in self._members if member.model is model]
        shares = tuple((r, rules.count(r) / len(self._members)) for r in dict.fromkeys(rules))
        return Reading(model, tuple(map(int, prompt)), tuple(map(int, reply)), shares)
