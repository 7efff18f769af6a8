"""Words, sentences and repetition, by rules that every part of the harness shares."""

import re
from collections.abc import Hashable, Sequence

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_CLOSERS = "\"')\\]\u201d\u2019\u300d"
_SENTENCE_END = re.compile(
    rf"[.!?][{_CLOSERS}]*\s+(?![a-z\s])|[\u3002\uff01\uff1f][{_CLOSERS}]*\s*|\n\s*"
)
_ABBREVIATION = re.compile(r"\b(Mr|Mrs|Ms|Dr|Prof|St|Sen|Rep|Gov|Gen|No|vs|[A-Z])$|\n\d+$")


def words(text: str) -> list[str]:
    return _WORD.findall(text)


def plain_words(text: str) -> list[str]:
    """Without case or punctuation."""
    return words(re.sub(r"[^\w\s]", "", text.casefold()))


def sentences(text: str) -> list[str]:
    """Pieces that join back into `text`: each keeps the whitespace after it."""
    cuts = [
        end.end()
        for end in _SENTENCE_END.finditer(text)
        if end[0][0] != "." or not _ABBREVIATION.search(text, max(0, end.start() - 6), end.start())
    ]
    pieces = (text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True))
    return [piece for piece in pieces if piece]


def sentence_runs(text: str, min_words: int) -> list[str]:
    """Runs of whole sentences that join back into `text`. A short last run joins the one before."""
    runs = [""]
    for sentence in sentences(text):
        if len(words(runs[-1])) >= min_words:
            runs.append("")
        runs[-1] += sentence
    if len(runs) > 1 and len(words(runs[-1])) < min_words:
        runs[-2:] = [runs[-2] + runs[-1]]
    return runs


def halves(text: str) -> tuple[str, str]:
    """Split near the middle: at a sentence end if there is one, else after a word."""
    for pieces in (sentences(text), re.findall(r"\s*\S+\s*", text), list(text)):
        if len(pieces) > 1:
            return "".join(pieces[: len(pieces) // 2]), "".join(pieces[len(pieces) // 2 :])
    return text, ""


def ngrams(items: Sequence[Hashable], size: int) -> list[tuple[Hashable, ...]]:
    return [tuple(items[i : i + size]) for i in range(len(items) - size + 1)]


def has_few_distinct(tokens: Sequence[int], share: float = 0.25) -> bool:
    """BIRA's test for a loop, over the last 450 tokens."""
    recent = tokens[-450:]
    return len(set(recent)) < share * len(recent)


def repeats_phrases(text: str) -> bool:
    """Whether over half of its word 4-grams repeat earlier ones."""
    phrases = ngrams(words(text.casefold()), 4)
    return len(set(phrases)) < len(phrases) / 2
