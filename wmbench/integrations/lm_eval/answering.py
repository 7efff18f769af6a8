"""One row's answers: its attack draws on its providers, under a question's limits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from lm_eval.models.utils import postprocess_generated_text

from wmbench.errors import InputError, RunError, describe
from wmbench.integrations.lm_eval.questions import Question, encode, is_chat
from wmbench.integrations.lm_eval.rows import Row
from wmbench.models.ensemble import Ensemble, Member
from wmbench.models.session import Session
from wmbench.models.trace import CallLog, Completion
from wmbench.plugins.attack import AttackContext, Service
from wmbench.plugins.base import resolved
from wmbench.plugins.marker import Marker


class Answer(NamedTuple):
    question: Question
    text: str
    truncated: bool
    calls: int
    seconds: float


class Answerer:
    def __init__(self, row: Row, session: Session) -> None:
        self.row, self.session = row, session
        own = {
            label: Marker(row.schemes[label], session, model)
            for label, model in zip(row.detectors, row.models, strict=False)
        }
        self.markers = [own[label] for label in row.detectors]
        self._unprepared = list(own.values())
        rules: Sequence[Marker | None] = self.markers or [None for _ in row.models]
        self._members = list(map(Member, map(session.model, row.models), rules))
        self.whole = self.ensemble(range(len(self._members)))
        self.whole.check()

    def ensemble(self, providers: Sequence[int]) -> Ensemble:
        """With no providers, the generator without a watermark."""
        generator = self.session.model("generator")
        members = [self._members[index] for index in providers] or [Member(generator)]
        return Ensemble(self.session, members, generator, encode)

    def check(self, questions: Sequence[Question]) -> None:
        """Refuse, before any weights load, what would give a misleading score."""
        templated = any(model.tokenizer.backend.chat_template for model in self.whole.models)
        for question in questions:
            if self.markers and question.sampling.kept == 1:
                raise InputError(
                    f"'{question.task}' would be decoded greedily, which hides most watermarks; "
                    "give this model and the one you compare it with a temperature, such as "
                    "temperature=1, top_k=10"
                )
            if is_chat(question.prompt) and not templated:
                raise InputError(f"'{self.whole.models[0].name}' has no chat template")
            self.whole.encode(question.prompt, question.tokens, what=question.place)

    async def prepare(self) -> None:
        while self._unprepared:
            await self._unprepared[-1].prepared()
            self._unprepared.pop()

    async def answer(self, question: Question) -> Answer:
        service = cast(Service, _Service(self, question))  # a mixture only asks it to write
        ctx = AttackContext(self.session, question.seed, "providers", service)
        try:
            if self.row.attack:
                text = await resolved(self.row.attack.apply(question.prompt, ctx))
            else:
                text = await ctx.ask(question.prompt, [0])
        except (InputError, RunError):
            raise
        except Exception as error:  # scored as a wrong answer, it would pass for the mark's cost
            message = f"{self.row.label} failed on {question.place}: {describe(error)}"
            raise RunError(message) from error
        truncated = any(reply.truncated for reply in ctx.log.completions)
        return Answer(question, str(text), truncated, ctx.log.calls, ctx.log.seconds)


class _Service(NamedTuple):
    answerer: Answerer
    question: Question

    async def write(
        self,
        prompt: str,
        providers: Sequence[int],
        seed: int,
        log: CallLog | None = None,
        block: int | None = None,
    ) -> Completion:
        ensemble, asked = self.answerer.ensemble(providers), self.question
        reply = await ensemble.write(
            prompt,
            tokens=asked.tokens,
            sampling=asked.sampling,
            seed=seed,
            until=asked.until,
            block=block,
            log=log,
        )
        # As lm-eval's backend decodes: SentencePiece drops a leading space, and tasks expect that.
        text = ensemble.models[0].tokenizer.backend.decode(reply.tokens, skip_special_tokens=True)
        answer = Completion(postprocess_generated_text(text, asked.until, None))
        vars(answer).update(vars(reply))
        return answer
