import numpy as np
import pytest
import tiny
from alone import apply

import wmbench
from wmbench.attacks.bira_adaptive import AdaptiveBIRA, facts
from wmbench.models.client import ModelClient


@pytest.fixture
def bias_after(tmp_path, script, monkeypatch):
    """The whole bias on the last token of a text, when every source token is surprising."""
    folder = tiny.causal(tmp_path, tiny.tokenizer())
    encode = wmbench.load_model(folder).tokenizer.encode

    async def surprisal(self, tokens):
        return np.ones(len(tokens) - 1)

    monkeypatch.setattr(ModelClient, "surprisal", surprisal)

    def bias_after(source, written, **settings):
        calls = script(lambda *_: "Something else entirely.")
        apply(AdaptiveBIRA(beta=-2, window="whole", **settings), source, folder)
        *before, last = encode(written)
        return calls[0].bias.get(last, 0) + calls[0].rule(before).get(last, 0)

    return bias_after


SOURCE = "So the people of America want zygotes in 1999"


@pytest.mark.parametrize(
    ("written", "bias"),
    [
        ("and the people", -3),  # copied with its neighbour
        ("all people", -1.5),
        ("the world", 0),
        ("all of America", 0),
        ("all in America", 0),
        ("want zyg", 0),  # finishing a word that is begun
        ("in 19", 0),
    ],
)
def test_the_bias_follows_the_token_before_and_spares_the_facts(bias_after, written, bias):
    assert bias_after(SOURCE, written) == bias


def test_without_sparing_a_name_is_suppressed_like_any_word(bias_after):
    assert [bias_after(SOURCE, w, spare=False) for w in ("all of America", "all in America")] == [
        -3,
        -1.5,
    ]


def test_facts_are_names_numbers_and_short_quotations():
    text = (
        'Paris fell. We saw Paris and Li pay 3,141.50, "no more". "One two 3 four five six seven."'
    )
    found = [text[start:end] for start, end in facts(text)]
    assert found == ["Paris", "Paris", "Li", "3,141.50", '"no more"', "3"]
