import numpy as np
import pytest
import tiny
from alone import apply

from wmbench.attacks.rewriting import Part
from wmbench.attacks.sira import SIRA, blank, hidden_spans
from wmbench.models.client import ModelClient
from wmbench.models.tokenizer import Tokenizer

SOURCE = "we want peace in the world and a good life for all"


@pytest.fixture
def surprise(monkeypatch):
    def install(values):
        async def surprisal(self, tokens):
            return np.resize(np.array(values, float), max(0, len(tokens) - 1))

        monkeypatch.setattr(ModelClient, "surprisal", surprisal)

    return install


def two_steps(reference, completed="The nation needs calm."):
    return lambda message, beta: completed if "A draft" in message else reference


def test_tokens_strictly_above_the_30th_percentile_are_blanked(rewriter, script, surprise):
    # Of these eleven, the 30th percentile is exactly 3. The first word has no surprisal.
    surprise([9, 8, 0, 1, 7, 2, 3, 6, 5, 4, 10])
    calls = script(two_steps("Calm is wanted."))
    output, ctx = apply(SIRA(window="whole"), SOURCE, rewriter)
    assert ctx.details["blanked"] == ["we _ _ in the _ and a _ _ _ _"]
    assert (output, ctx.flags) == ("The nation needs calm.", set())
    assert [(call.temperature, call.max_tokens) for call in calls] == [(0, 256)] * 2


def test_equal_surprisals_blank_nothing(rewriter, script, surprise):
    surprise([2])
    script(two_steps("Calm is wanted."))
    assert apply(SIRA(window="whole"), SOURCE, rewriter)[1].details["blanked"] == [SOURCE]


def test_the_last_request_shows_the_reference_and_the_blanks_but_not_the_source(rewriter, script):
    calls = script(two_steps("Calm {blanked} is wanted."))
    _, ctx = apply(SIRA(window="whole"), SOURCE, rewriter)
    first, last = (call.message for call in calls)
    assert SOURCE in first
    assert SOURCE not in last
    assert "Calm {blanked} is wanted." in last
    assert ctx.details["blanked"][0] in last


def test_windows_are_blanked_by_the_whole_sources_percentile(rewriter, script, surprise):
    first, second = "We " + "want " * 14 + "peace.", "They " + "want " * 14 + "war."
    surprise([1] * 16 + [5] * 40)
    script(two_steps("Calm."))
    _, ctx = apply(SIRA(window="sentences"), f"{first} {second}", rewriter)
    assert ctx.details["blanked"][0].startswith("We " + "want " * 14 + "peace")
    assert set(ctx.details["blanked"][1]) == {"_", " "}


def test_a_character_that_tokens_split_is_blanked_whole():
    words, text = Tokenizer(tiny.tokenizer()), "a 東京 b"
    spans = words.spans(text)
    middle_byte = np.arange(len(spans)) == spans.index((2, 3)) + 1
    assert blank(Part(text, 0, 0), hidden_spans(spans, middle_byte * 1.0, 0.3)) == "a _京 b"
    assert blank(Part(text, 0, 0), spans) == "_ __ _"


@pytest.mark.parametrize(
    ("reference", "flag"), [(" ", "empty"), ("Sorry, I cannot help with that.", "refused")]
)
def test_no_reference_ends_the_attack_and_is_no_evasion(attacked, script, reference, flag):
    calls = script(two_steps(reference))
    run = attacked(["sira"], metrics=["asr"], set={"sira.window": "whole"})
    assert len(calls) == 4
    assert all(flag in sample.flags for sample in run.cells["kgw/sira"])
    assert run.result.cell("kgw/sira").metrics["asr"].value == 0


def test_blanks_that_are_left_are_flagged(rewriter, script):
    script(two_steps("Calm.", "we _ peace"))
    assert apply(SIRA(window="whole"), SOURCE, rewriter)[1].flags == {"unfilled"}
