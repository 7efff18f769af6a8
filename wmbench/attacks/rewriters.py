"""Settings that belong to a rewriter: the same bias cripples one model and barely moves another."""

from typing import Literal, NamedTuple

from wmbench.models.client import ModelClient

Window = Literal["whole", "sentences"]

SMALL_MODEL = 3e9
"""Below this many parameters, a model that is given a whole text tends to summarise it."""


class Known(NamedTuple):
    window: Window
    beta: float


KNOWN = {
    "huggingfacetb/smollm2-360m-instruct": Known("sentences", -2.0),
    # From Hwang, Park and Ok (2026).
    "meta-llama/llama-3.1-8b-instruct": Known("whole", -4.0),
    "meta-llama/llama-3.1-70b-instruct": Known("whole", -4.0),
    "openai:gpt-4o-mini": Known("whole", -11.0),
}


def known_settings(rewriter: ModelClient) -> Known | None:
    name = rewriter.name.lower().partition("@")[0]
    return KNOWN.get(name.replace("/meta-llama-", "/llama-"))  # the hub knows both spellings


def window_for(rewriter: ModelClient) -> Window:
    if known := known_settings(rewriter):
        return known.window
    return "sentences" if rewriter.parameters < SMALL_MODEL else "whole"
