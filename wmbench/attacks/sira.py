from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from pydantic import Field

from wmbench.attacks.rewriting import Part, Rewriting, strip_preamble
from wmbench.attacks.surprisal import surprisal_of
from wmbench.lazy import np
from wmbench.metrics.gate import opens_with_refusal
from wmbench.models.trace import Completion
from wmbench.plugins.attack import AttackContext

BLANK = "_"
MIN_REPLY_CAP = 256


class SIRA(Rewriting):
    """Blank the surprising tokens, and refill them from a paraphrase (Cheng et al. 2025)."""

    context_per_token = 5.5

    q: float = Field(default=0.3, ge=0, le=1)
    """Tokens whose surprisal is above this quantile are blanked."""
    reference_message: str = Field(
        default="Paraphrase this text. Keep all of its information, in words as different as "
        "possible. Output only the paraphrase.\n\n{text}",
        pattern=r"\{text\}",
    )
    """The request for the reference paraphrase."""
    fill_message: str = Field(
        # Asked to "fill in the blanks", a small model copies them.
        default="A draft has lost most of its words: {blanked}\n\nWrite it again in complete "
        "sentences with no blanks, so that it carries all the information of the text below, at a "
        "similar length and in other phrasing. Output only the new text.\n\nText: {reference}",
        pattern=r"(?s)\{blanked\}.*\{reference\}|\{reference\}.*\{blanked\}",
    )
    """The request to fill the blanks. It never shows the source."""

    def workload(self) -> Mapping[str, float]:
        return {self.rewriter: 7.5}

    async def apply(self, text: str, ctx: AttackContext) -> str:
        model = ctx.model(self.rewriter)
        surprisal = await surprisal_of(text, model)
        spans = model.tokenizer.spans(text)[1:] if len(surprisal) else []
        hidden = hidden_spans(spans, surprisal, self.q)
        steps: dict[int, tuple[str, str]] = {}

        async def rewrite(part: Part) -> Completion:
            cap = self.proportionate_cap(part.text, model)
            if self.window == "whole":
                cap = min(self.max_tokens, max(cap, MIN_REPLY_CAP))
            request = _filled(self.reference_message, text=part.text)
            reply = await model.chat(request, temperature=0, max_tokens=cap, seed=0)
            reference, blanked = strip_preamble(reply, part.text), blank(part, hidden)
            steps[part.number] = reference, blanked
            if not reference or reply.refused or opens_with_refusal(reference, part.text):
                return reply  # it is flagged as any reply is
            request = _filled(self.fill_message, blanked=blanked, reference=reference)
            return await model.chat(request, temperature=0, max_tokens=cap, seed=0)

        wording = f"{self.reference_message}\n{self.fill_message}"
        output = await self.rewrite_windows(text, ctx, wording, rewrite)
        if output.count(BLANK) > text.count(BLANK):
            ctx.flag("unfilled")
        ordered = [steps[number] for number in sorted(steps)]
        ctx.record(reference=[step[0] for step in ordered], blanked=[step[1] for step in ordered])
        return output


def hidden_spans(
    spans: Sequence[tuple[int, int]], surprisal: np.ndarray, q: float
) -> list[tuple[int, int]]:
    """The characters of the tokens above the quantile. A character that they split is hidden."""
    limit = np.quantile(surprisal, q) if len(surprisal) else 0
    return [span for span, value in zip(spans, surprisal, strict=True) if value > limit]


def blank(part: Part, hidden: Sequence[tuple[int, int]]) -> str:
    """One blank for each hidden token, with the whitespace kept so that the layout shows."""
    pieces, done = [], 0
    for start, end in hidden:
        start, end = max(start - part.start, done), min(end - part.start, len(part.text))
        if start < end:
            pieces += [part.text[done:start], re.sub(r"\S+", BLANK, part.text[start:end])]
            done = end
    return "".join(pieces) + part.text[done:]


def _filled(template: str, **texts: str) -> str:
    """In one pass, so that a text that spells a placeholder stays text."""
    return re.sub(r"\{(\w+)\}", lambda found: texts.get(found[1], found[0]), template)
