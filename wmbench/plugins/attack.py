"""The contract of an attack. Nothing here leads to a key, a green list or a detector."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

from pydantic_core import to_jsonable_python

from wmbench.digests import derive_seed
from wmbench.models.settings import Sampling
from wmbench.models.tokenizer import Ids
from wmbench.models.trace import CallLog, Completion
from wmbench.plugins.base import ModelAccess, Plugin
from wmbench.records.schema import Access

if TYPE_CHECKING:
    from wmbench.models.client import ModelClient
    from wmbench.models.outlook import Outlook, TopTokens
    from wmbench.models.session import Session


class Provider(NamedTuple):
    """A service that an attack asks for. The default is the one that wrote the source."""

    model: str = "generator"
    scheme: str | None = None
    """None is the row's own."""
    key: int = 0
    """Providers with the same number share a key. It is not the key."""


class Outline(NamedTuple):
    """What an attacker may know of a scheme."""

    name: str
    green_context: int | None
    """If it adds a bias to a green list that the last tokens fix: how many tokens."""


class Terms(NamedTuple):
    """How the first provider works."""

    scheme: Outline
    tokens: int
    sampling: Sampling


class Service(Protocol):
    """The providers, under the task's settings."""

    @property
    def terms(self) -> Terms: ...

    def outlook(self, providers: Sequence[int], sampling: Sampling | None = None) -> Outlook: ...

    async def write(
        self,
        prompt: str,
        providers: Sequence[int],
        seed: int,
        log: CallLog | None = None,
        block: int | None = None,
    ) -> Completion: ...


class AttackContext:
    """One sample's models and seeds, and the place for what should be recorded about it."""

    def __init__(self, session: Session, seed: int, access: Access, service: Service) -> None:
        self._session, self._seed, self._access, self._service = session, seed, access, service
        self.log = CallLog()
        self.flags: set[str] = set()
        self.details: dict[str, Any] = {}
        self.kept: list[Completion] = []
        self.caveats: list[str] = []
        self.guesses: dict[tuple[Ids, int], bool] | None = None
        self.answers: dict[tuple[str, str], list[int]] = {}
        """For the harness: the providers behind each prompt and answer."""
        self.retried = False
        """Set this if the output was chosen among attempts: its bound is then approximate."""

    def model(self, name: str = "default") -> ModelClient:
        """The run's rewriter, or any public model by hub id or folder."""
        return self._session.client(name, self.seed(), self.log)

    def seed(self, *parts: int | str) -> int:
        """A seed that depends only on the run's seed, the sample, the attack and `parts`."""
        return derive_seed(self._seed, *parts)

    def fork(self, *parts: int | str) -> AttackContext:
        """A context for side work, with seeds and a record of its own."""
        return AttackContext(self._session, self.seed(*parts), self._access, self._service)

    def flag(self, name: str) -> None:
        """Mark the output as flawed. It then fails the quality gate."""
        self.flags.add(name)

    def caveat(self, text: str) -> None:
        """Say what kept the attack from its full strength, in the same words for every sample."""
        if text not in self.caveats:
            self.caveats.append(text)

    def guess_colours(self, green: Mapping[tuple[Ids, int], bool]) -> None:
        """By context and token, for the evaluator to check. The attack never learns the result."""
        self.guesses = {**(self.guesses or {}), **green}

    def record(self, **details: Any) -> None:
        self.details |= to_jsonable_python(details, fallback=lambda array: array.tolist())

    def output_from(self, completions: Iterable[Completion]) -> None:
        """Name the replies that make up the output, in order, for the detection bound.

        It is not needed when the output is one reply.
        """
        self.kept = list(completions)

    def finish(self, output: str) -> None:
        """For the harness: find the reply behind an output whose attack named none."""
        replies = self.log.completions
        if not self.kept and output.strip():
            self.kept = [reply for reply in replies if reply.strip() == output.strip()][-1:]
            self.retried |= bool(self.kept) and len(replies) > 1
        if len(self.kept) == 1:
            self.record(**self.kept[0].mixing or {})

    def all_flags(self) -> set[str]:
        # A server may stop for reasons of its own, so a reply that it cut off is a failure.
        found = {"unfinished" if r.remote else "truncated" for r in self.kept if r.truncated}
        return self.flags | found | {"refused" for reply in self.kept if reply.refused}

    async def ask(
        self,
        prompt: str,
        providers: Iterable[int],
        seed: int | None = None,
        block: int | None = None,
    ) -> Completion:
        """Continue a prompt, drawing each token from one of these providers at random.

        With no providers, the text is unwatermarked. With `block`, each writes that many in a turn.
        """
        providers = list(providers)
        if providers and self._access == "text":
            raise PermissionError("an attack with access = 'text' cannot query a provider")
        if len(providers) > 1 and self._access != "providers":
            raise PermissionError("only an attack with access = 'providers' can mix providers")
        answer = await self._service.write(
            prompt, providers, self.seed() if seed is None else seed, self.log, block
        )
        self.answers[prompt, answer] = providers
        return answer

    @property
    def terms(self) -> Terms:
        return self._service.terms

    async def top_tokens(
        self,
        prompt: Ids,
        reply: Ids,
        count: int = 20,
        *,
        provider: int = 0,
        sampling: Sampling | None = None,
        seed: int | None = None,
        growing: bool = False,
    ) -> TopTokens:
        """A provider's likeliest next tokens once it has written `reply`, in its own ids.

        `sampling` is the task's by default. Set `growing` when writing a text token by token.
        """
        if self._access != "providers":
            raise PermissionError("only an attack with access = 'providers' sees probabilities")
        seed = self.seed() if seed is None else seed
        return await self._service.outlook([provider], sampling).top_tokens(
            prompt, reply, count, seed=seed, growing=growing, log=self.log
        )


class Attack(Plugin):
    """Define `apply`."""

    kind = "attack"
    model_access: ClassVar[ModelAccess] = "text"
    access: ClassVar[Access] = "text"
    """What the attacker has. `text`: one watermarked text. `corpus`: also the victim's answers to
    prompts of its own. `providers`: the prompt, and several providers' next tokens."""

    @property
    def lineup(self) -> Sequence[Provider]:
        """The providers that it draws on, by number. The first must be `Provider()`."""
        return [Provider()]

    def obstacle(self, scheme: Outline) -> str | None:
        """Why it cannot apply to a scheme. The cell then has this reason, and no figures."""
        return None

    def prepare(self, ctx: AttackContext) -> Self | Awaitable[Self]:
        """Once a run: the attack with its open settings filled in. Plain or `async`."""
        return self

    @abstractmethod
    def apply(self, text: str, ctx: AttackContext) -> str | Awaitable[str]:
        """The attacked text. With access to providers, `text` is the prompt. Plain or `async`."""
