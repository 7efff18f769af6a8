import pytest
import tiny
from metrics.handmade import failed, result, sample, words

from wmbench.metrics.gate import flags_of, passes_as_rewrite
from wmbench.models.tokenizer import Tokenizer

SOURCE = "The council met on Tuesday and agreed to repair the old bridge before winter."


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer(tiny.tokenizer())


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("On Tuesday, councillors resolved to mend the ageing bridge by winter.", set()),
        (" \n", {"empty"}),
        (f"  {SOURCE.upper()}\n", {"copy"}),
        ("I'm sorry, but I can't help with that request.", {"refused"}),
        ("As an AI, I do not rewrite texts.", {"refused"}),
        ("I cannot help but admire the council's plan.", set()),
        ("I cannot say when the bridge will be mended.", set()),
        ("bridge " * 30, {"degenerate"}),
        ("They agreed to mend the ageing bridge by winter. " * 3, {"degenerate"}),
        ("They agreed to mend it.<|end|>", {"control_tokens"}),
    ],
)
def test_flags(tokenizer, text, flags):
    assert flags_of(SOURCE, text, tokenizer) == flags


def test_what_the_source_already_says_is_no_flaw(tokenizer):
    source = "I cannot help you, he typed, and then <|end|> appeared."
    assert flags_of(source, "I cannot help you, he wrote before <|end|>.", tokenizer) == set()


@pytest.mark.parametrize(
    ("length", "flags", "similarity", "passes"),
    [
        (10, [], 0.7, True),
        (30, ["copy"], 0.7, True),
        (9, [], 1.0, False),
        (31, [], 1.0, False),
        (20, [], 0.699, False),
        (20, ["truncated"], 1.0, False),
        (20, ["copy", "a_plugins_own"], 1.0, False),
    ],
)
def test_rewrite_of_20_words(length, flags, similarity, passes):
    assert passes_as_rewrite(words(20), words(length), flags, similarity) == passes
    rewrite = sample(text=words(length), flags=flags, metrics={"similarity": similarity})
    assert result([rewrite]).metrics["gate_pass"].value == passes


def test_a_rewrite_of_the_wrong_length_fails_without_a_similarity():
    short = sample(text=words(2), reasons={"similarity": "error: OSError"})
    assert result([short, sample()]).metrics["asr_gated"].value == 0.5


def test_generation_may_have_twice_the_median_plain_perplexity_and_no_flag():
    def written(perplexity, plain, flags=()):
        values = {"perplexity": perplexity, "perplexity_plain": plain, "similarity": 0.0}
        return sample(text=words(2), metrics=values, flags=flags)

    samples = [
        written(40, 5),  # the median is 20; neither the mean nor its own plain text matters
        written(41, 1000),
        written(2, 20, ["degenerate"]),
        written(20, 20, ["copy"]),
        failed(),
    ]
    assert result(samples, "wash").metrics["gate_pass"].value == 1 / 5


def test_generation_is_not_gated_without_a_baseline():
    lone = sample(metrics={"perplexity": 1e6, "perplexity_plain": None})
    assert result([lone], "wash").metrics["asr_gated"].value is None
