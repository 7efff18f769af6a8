"""The providers of one cell, as an attack may use them: it gets their text, never their keys."""

from __future__ import annotations

from collections.abc import Sequence

from wmbench.errors import RunError
from wmbench.models.ensemble import Ensemble, Member
from wmbench.models.outlook import Outlook
from wmbench.models.session import Session
from wmbench.models.settings import Sampling
from wmbench.models.trace import CallLog, Completion
from wmbench.plugins.attack import Terms
from wmbench.plugins.marker import Marker
from wmbench.plugins.metric import Undefined
from wmbench.runner.cells import outline
from wmbench.runner.task import Task


class Providers:
    def __init__(self, session: Session, task: Task, markers: Sequence[Marker]) -> None:
        self._session, self._task, self._markers = session, task, markers

    async def write(
        self,
        prompt: str,
        providers: Sequence[int],
        seed: int,
        log: CallLog | None = None,
        block: int | None = None,
    ) -> Completion:
        markers, task = self._chosen(providers), self._task
        if markers and not markers[0].watermark.is_token_level:  # as a rule it would mark nothing
            written = markers[0].write(
                prompt, tokens=task.tokens, sampling=task.sampling, seed=seed
            )
            return Completion(await written)
        return await self.ensemble(providers).write(
            prompt, tokens=task.tokens, sampling=task.sampling, seed=seed, block=block, log=log
        )

    async def write_unmarked(self, prompt: str, provider: int, seed: int) -> Completion:
        """What that provider's model writes without its watermark."""
        model = self._session.model(self._markers[provider].ctx.generator)
        ensemble = Ensemble(self._session, [Member(model)], self._session.model("generator"))
        task = self._task
        return await ensemble.write(prompt, tokens=task.tokens, sampling=task.sampling, seed=seed)

    def ensemble(self, providers: Sequence[int]) -> Ensemble:
        """With no providers, the generator without a watermark."""
        return Ensemble(self._session, self._members(providers), self._session.model("generator"))

    def outlook(self, providers: Sequence[int], sampling: Sampling | None = None) -> Outlook:
        for marker in self._chosen(providers):
            if not marker.watermark.is_token_level:
                raise Undefined(f"{marker.watermark.name} has no next-token distribution")
        return Outlook(self._session, self._members(providers), sampling or self._task.sampling)

    @property
    def terms(self) -> Terms:
        (first,) = self._chosen([0])
        return Terms(outline(first.watermark), self._task.tokens, self._task.sampling)

    def _members(self, providers: Sequence[int]) -> list[Member]:
        members = [Member(self._session.model(m.ctx.generator), m) for m in self._chosen(providers)]
        return members or [Member(self._session.model("generator"))]

    def _chosen(self, providers: Sequence[int]) -> list[Marker]:
        if providers and not self._markers:
            raise RunError(
                "an attack queries a provider in prepare(), which serves every watermark of the "
                "run; query it in apply(), where equal calls are made once"
            )
        if missing := [index for index in providers if not 0 <= index < len(self._markers)]:
            raise ValueError(f"no provider {missing[0]}: the lineup has {len(self._markers)}")
        return [self._markers[index] for index in providers]
