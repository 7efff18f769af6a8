"""A sample's two texts, cut into the detector's tokens."""

from itertools import pairwise
from typing import NamedTuple

from wmbench.records.schema import Colours, Sample

FILLS = {"g": "#a8e2cd", "r": "#fbd5bd"}
UNDERLINE = "#00543d"
KEY = "Green tokens are shaded and underlined, red ones only shaded; the rest are not counted."


class Token(NamedTuple):
    text: str
    """Empty for a token that is only a part of a character."""
    mark: str


class Side(NamedTuple):
    tokens: list[Token]
    facts: str

    @property
    def coloured(self) -> bool:
        return any(token.mark in FILLS for token in self.tokens)


def sides(sample: Sample) -> tuple[Side, Side]:
    """The source and the attack's output, of a sample that has a score."""
    source = split(sample.source or "", sample.source_colours)
    text = split(sample.text or "", sample.text_colours)
    before = [] if sample.source_score is None else [f"score {sample.source_score:.2f}"]
    verdict = "detected" if sample.detected else "not detected"
    after = [f"score {sample.score:.2f}, {verdict} at the scheme's threshold", *_share(text)]
    if sample.attack_failed:
        after = ["the attack failed, so the source's score stands"]
    if sample.bound.paper is not None:
        after.append(f"bound {sample.bound.paper:.3g} ({sample.bound.status})")
    if (similarity := sample.metrics.get("similarity")) is not None:
        after.append(f"similarity {similarity:.2f}")
    if sample.flags:
        after.append(f"flags: {', '.join(sample.flags)}")
    return Side(source, "; ".join([*before, *_share(source)])), Side(text, "; ".join(after))


def split(text: str, colours: Colours | None) -> list[Token]:
    """The whole text. Colours that do not fit it are left out, rather than shown astray."""
    spans = list(pairwise([0, *(colours.ends if colours else []), len(text)]))
    marks = f"{colours.marks if colours else ''}-"
    if len(spans) != len(marks) or any(start > end for start, end in spans):
        return [Token(text, "-")]
    tokens = [Token(text[start:end], mark) for (start, end), mark in zip(spans, marks, strict=True)]
    return [token for token in tokens if token.text or token.mark in FILLS]


def _share(tokens: list[Token]) -> list[str]:
    marks = [token.mark for token in tokens if token.mark in FILLS]
    return [f"{marks.count('g')} of {len(marks)} counted tokens green"] if marks else []
