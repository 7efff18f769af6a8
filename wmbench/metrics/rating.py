"""What metrics that ask a language model for a rating share: asking, and checking it."""

from __future__ import annotations

import asyncio
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, NamedTuple

from wmbench.models.api.errors import CallFailed
from wmbench.plugins.intervals import mean
from wmbench.plugins.metric import Metric, MetricContext, Undefined
from wmbench.records import Check

CHECK_PAIRS = 20
MIN_GAP = 1.5
MIN_ANSWER_MASS = 0.5
ANSWER_TOKENS = 64
REMINDER = "Give the answer alone, with no other words."
# A digit must fill its line: "1. Both texts..." opens a list, and "3-4" or "4/10" is no rating.
_ANSWER = re.compile(
    r"[\s*\"'`#]*(?:(?:rating|score|answer)[\s*]*:[\s*\"'`]*)?"
    r"(?:(?P<digit>\d)(?: ?/ ?5| out of 5)?[ .*\"'`\r]*$|(?P<word>[a-z]+)[ *\"'`\r]*(?:[.,!]|$))",
    re.IGNORECASE | re.MULTILINE,
)


class Rubric(NamedTuple):
    question: str
    answers: Mapping[int, tuple[str, ...]]
    """The spellings of each rating."""

    def read(self, reply: str) -> int | None:
        """The rating that a reply opens with."""
        found = _ANSWER.match(reply)
        said = found and (found["digit"] or found["word"]).lower()
        return next((rating for rating, own in self.answers.items() if said in own), None)


DIGITS = {rating: (str(rating),) for rating in range(1, 6)}
YES_OR_NO = {5: ("yes", "Yes"), 1: ("no", "No")}
Pairs = Mapping[str, Sequence[tuple[str, str]]]


class Rating(Metric):
    headline = ("rubric",)
    limits = (1.0, 5.0)
    model_access = "text"
    rubrics: ClassVar[Mapping[str, Rubric]]

    model: str = "judge"
    """By default, the run's judge."""
    rubric: Literal["scale", "yes-no"] = "scale"
    """`scale` asks for a digit. `yes-no` gives 1 + 4 P(yes); small models need it."""

    def workload(self) -> Mapping[str, float]:
        return {self.model: 1.4}

    @abstractmethod
    def known_pairs(self, texts: Sequence[str], others: Sequence[str]) -> Pairs:
        """By name: pairs that deserve the highest rating, and then those for the lowest."""

    async def check(self, ctx: MetricContext) -> Check:
        count = min(CHECK_PAIRS, len(ctx.unmarked_texts) // 2)  # no text may meet itself
        # The others are from the far end, since neighbouring rows of a file may be related.
        pairs = self.known_pairs(ctx.unmarked_texts[:count], ctx.unmarked_texts[::-1][:count])

        async def rate(a: str, b: str) -> float | None:
            try:
                return (await self.rate(a, b, ctx))[0]
            except (CallFailed, Undefined):  # one lost answer does not condemn the judge
                return None

        rated = await asyncio.gather(*(rate(*pair) for own in pairs.values() for pair in own))
        ratings = [[r for r in half if r is not None] for half in (rated[:count], rated[count:])]
        if min(map(len, ratings)) <= count / 2:
            return Check(valid=False, summary=f"the judge does not answer the {self.rubric} rubric")
        (good, best), (bad, worst) = figures = [
            (name, mean(own, self.limits)) for name, own in zip(pairs, ratings, strict=True)
        ]
        gap = (best.value or 0) - (worst.value or 0)
        return Check(
            valid=gap >= MIN_GAP,
            summary=f"the judge rates {good} texts {best.value:.2f} and {bad} ones "
            f"{worst.value:.2f}" + ("" if gap >= MIN_GAP else f", less than {MIN_GAP} apart"),
            figures=dict(figures),
        )

    async def rate(self, first: str, second: str, ctx: MetricContext) -> tuple[float, float | None]:
        """The expected rating and, from a local judge, the probability that it gave one at all."""
        question, answers = rubric = self.rubrics[self.rubric]
        a, b = (" ".join(t.replace('"', "'").split()) for t in (first, second))  # cannot unquote
        message = f'Text A: "{a}"\n\nText B: "{b}"\n\n{question}'
        if (model := ctx.model(self.model)).is_remote:
            # At temperature 0, the same message would get the same answer again.
            for asked in (message, f"{message} {REMINDER}"):
                reply = await model.chat(asked, temperature=0, max_tokens=ANSWER_TOKENS)
                if (rating := rubric.read(reply)) is not None:
                    return float(rating), None
        else:
            probs = await model.choose(message, list(answers.values()))
            if (mass := float(probs.sum())) >= MIN_ANSWER_MASS:
                return float(probs @ list(answers)) / mass, mass
        raise Undefined("the judge gave no usable answer")
