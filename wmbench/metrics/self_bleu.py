from functools import cache
from typing import Any

from wmbench.plugins.metric import Metric, MetricContext, Pair
from wmbench.text import words


class SelfBLEU(Metric):
    """BLEU-4 between source and rewrite, both ways. Low means reworded, not faithful."""

    limits = (0.0, 1.0)

    def measure(self, pair: Pair, ctx: MetricContext) -> float:
        pair.require_rewrite()
        return self_bleu(pair.source, pair.text)


def self_bleu(source: str, text: str) -> float:
    a, b = " ".join(words(source)), " ".join(words(text))  # spaces apart Chinese characters
    both = _bleu().sentence_score(a, [b]).score + _bleu().sentence_score(b, [a]).score
    return min(1.0, both / 200)


@cache
def _bleu() -> Any:
    from sacrebleu.metrics import BLEU

    return BLEU(tokenize="13a", smooth_method="exp", effective_order=True)
