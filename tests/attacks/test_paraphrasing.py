from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from alone import apply

import wmbench
from wmbench.attacks.bira import BIRA
from wmbench.attacks.rewriting import strip_preamble
from wmbench.attacks.vanilla import INSTRUCTION, Vanilla
from wmbench.models.session import Session
from wmbench.plugins import registry
from wmbench.plugins.attack import AttackContext
from wmbench.text import halves, sentence_runs, sentences

LOOP = "the people " * 40
BARE = {"vanilla.message": "{text}"}


def backwards(message, beta):
    return " ".join(reversed(message.split()))


@pytest.mark.parametrize("name", registry.names(wmbench.Attack))
def test_every_attack_repeats_under_one_seed_whatever_runs_beside_it(attacked, name):
    *_, (cell, alone) = attacked([name], samples=2).cells.items()
    crowded = attacked("all", samples=3, watermarks=["exp", "kgw"]).cells[cell]
    assert [s.error for s in alone] == [None, None]
    assert [(s.text, s.score) for s in alone] == [(s.text, s.score) for s in crowded[:2]]


def test_bira_suppresses_the_tokens_above_the_surprisal_quantile(attacked, rewriter):
    words = transformers.AutoTokenizer.from_pretrained(rewriter)
    model = transformers.AutoModelForCausalLM.from_pretrained(rewriter)
    for sample in attacked(["bira"], set={"bira.q": 0.7}).cells["kgw/bira"]:
        ids = torch.tensor(words(sample.source).input_ids)
        logits = model(ids[None]).logits[0, :-1]
        surprisal = torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")
        expected = set(ids[1:][surprisal >= surprisal.quantile(0.7)].tolist())
        assert sample.details["suppressed"] == sorted(expected)


def test_a_server_would_get_the_most_surprising_tokens_first(rewriter, script):
    text = "we want peace in the world and a good life for all"
    calls = script(backwards)
    apply(BIRA(beta=-4, q=0, window="whole"), text, rewriter)
    words = transformers.AutoTokenizer.from_pretrained(rewriter)
    ids = torch.tensor(words(text).input_ids)
    logits = transformers.AutoModelForCausalLM.from_pretrained(rewriter)(ids[None]).logits[0, :-1]
    surprisal = torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")
    assert list(calls[0].bias) == ids[1:][surprisal.argsort(descending=True)].tolist()


def test_the_random_control_suppresses_as_many_of_the_sources_tokens_uniformly(rewriter, script):
    text, settings = "we want peace in the world and a good life", {"beta": -4, "window": "whole"}
    script(backwards)
    guided = apply(BIRA(**settings), text, rewriter)[1].details["suppressed"]
    control = BIRA(selection="random", **settings)
    session = Session({"rewriter": rewriter})
    contexts = [AttackContext(session, seed, "text", None) for seed in range(400)]
    drawn = [session.run(control.suppressed(text, ctx)) for ctx in contexts]
    assert {len(set(ids)) for ids in drawn} == {len(guided)} == {5}
    counts = Counter(token for ids in drawn for token in ids)
    assert counts.keys() == set(session.model("rewriter").tokenizer.encode(text))
    assert all(160 < count < 240 for count in counts.values())  # 200, within 4 deviations


def test_a_strong_bias_keeps_those_tokens_out_of_the_rewrite(attacked, rewriter):
    words = wmbench.load_model(rewriter).tokenizer
    cells = attacked(["bira"], set={"bira.beta": [0, -60], "bira.q": 0}).cells

    def reused(cell):
        return sum(len(set(words.encode(s.text)) & set(s.details["suppressed"])) for s in cell)

    assert reused(cells["kgw/bira(beta=0)"]) > 5
    assert reused(cells["kgw/bira(beta=-60)"]) == 0


def test_bira_without_bias_is_vanilla(rewriter):
    text, settings = "the people of the world want peace", {"window": "whole", "max_tokens": 20}
    plain, _ = apply(Vanilla(**settings), text, rewriter, seed=5)
    assert apply(BIRA(beta=0, **settings), text, rewriter, seed=5)[0] == plain
    assert apply(Vanilla(**settings), text, rewriter, seed=6)[0] != plain


def test_a_looping_rewriter_sees_a_weaker_bias_each_time_and_is_given_up_on(attacked, script):
    calls = script(lambda *_: LOOP)
    (sample,) = attacked(["bira"], samples=1, set={"bira.attempts": 20}).cells["kgw/bira"]
    assert [call.beta for call in calls] == [-4 + 0.125 * attempt for attempt in range(20)]
    assert len({call.seed for call in calls}) == 20
    assert len({frozenset(call.bias) for call in calls}) == 1
    assert "degenerate" in sample.flags
    assert sample.details["beta"] == -1.625


def test_the_first_sound_attempt_is_kept_and_beta_starts_afresh_for_each_text(attacked, script):
    calls = script(lambda message, beta: LOOP if beta < -3.8 else backwards(message, beta))
    samples = attacked(["bira"], samples=2).cells["kgw/bira"]
    assert sorted(call.beta for call in calls) == [-4, -4, -3.875, -3.875, -3.75, -3.75]
    assert [(s.flags, s.details["beta"]) for s in samples] == [([], -3.75)] * 2


@pytest.mark.parametrize(
    ("reply", "flag"),
    [
        (" \n", "empty"),
        ("I'm sorry, but I can't help with that request.", "refused"),
        (INSTRUCTION, "echo"),
        (LOOP, "degenerate"),
    ],
)
def test_a_flawed_reply_is_flagged_and_is_no_gated_success(attacked, script, reply, flag):
    script(lambda *_: reply)
    run = attacked(["vanilla"], metrics=["asr"])
    assert all(flag in sample.flags for sample in run.cells["kgw/vanilla"])
    assert run.result.cell("kgw/vanilla").metrics["asr_gated"].value == 0


def test_a_copy_and_a_cut_off_reply_are_flagged(attacked, script):
    script(lambda message, beta: f"{message}\n", truncated=True)
    assert attacked(["vanilla"], set=BARE).cells["kgw/vanilla"][0].flags == ["copy", "truncated"]


def test_windows_are_rewritten_apart_and_joined_with_the_sources_spacing(rewriter, script):
    first, second = "One " + "two " * 14 + "three.", "Four " + "five " * 14 + "six. Short end"
    calls = script(lambda message, beta: f"Here is the rewritten text:\n\n<{message[:3]}>\n")
    attack = Vanilla(window="sentences", message="{text}")
    output, ctx = apply(attack, f" {first}\n\n{second} ", rewriter)
    assert [call.message for call in calls] == [first, second]
    assert output == " <One>\n\n<Fou> "
    assert ctx.details["raw"][0].startswith("Here is")


def test_a_source_too_long_for_the_context_is_split_and_not_cut(rewriter, script):
    text = "We want peace in the world. " * 400
    calls = script(lambda message, beta: message)
    assert apply(Vanilla(window="whole", message="{text}"), text, rewriter)[0] == text
    assert len(calls) > 4
    assert all(call.message.endswith("world.") for call in calls)


@pytest.mark.parametrize("text", ["", " \n"])
def test_an_empty_source_calls_no_model(rewriter, text):
    output, ctx = apply(BIRA(beta=-4, window="whole"), text, rewriter)
    assert (output, ctx.log.calls) == (text, 0)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Sure! Here's a paraphrased version of the text:\n\nRain fell.", "Rain fell."),
        ("**Rewritten text:** Rain fell.", "Rain fell."),
        ("Here is the plan: we wait.", "Here is the plan: we wait."),
        ("Revised figures show one thing: rain.", "Revised figures show one thing: rain."),
    ],
)
def test_only_a_preamble_is_stripped(reply, expected):
    assert strip_preamble(reply, "It rained.") == expected


def test_sentences_end_where_a_reader_would_end_them():
    text = 'Mr. Li paid $3.50 in the U.S. Senate. "Why?" she asked.\nNo idea! 下雨了。好'
    expected = ["Mr. Li paid $3.50 in the U.S. Senate. ", '"Why?" she asked.\n', "No idea! "]
    assert sentences(text) == [*expected, "下雨了。", "好"]
    assert "".join(sentence_runs(text, 4)) == "".join(halves(text)) == text


def test_an_unknown_rewriter_is_calibrated_in_the_papers_mode(attacked, script):
    script(lambda message, beta: LOOP if beta <= -7 else backwards(message, beta))
    settings = {"bira.beta": None, "bira.calibration": "paper", "bira.calibration_texts": 3}
    assert attacked(["bira"], set=settings).manifest.attacks["bira"].parameters["beta"] == -7


@pytest.mark.hub
@pytest.mark.parametrize(("breaks_at", "beta"), [(-5, -4), (-1, -1), (0, -1)])
def test_quality_calibration_takes_the_strongest_harmless_beta(attacked, script, breaks_at, beta):
    script(lambda message, beta: "No." if beta <= breaks_at else message)
    settings = {"bira.beta": "auto", "bira.calibration_texts": 3, "bira.message": "{text}"}
    spec = attacked(["bira"], set=settings).manifest.attacks["bira"]
    assert spec.parameters["beta"] == beta
    assert ("warning" in spec.details) == (breaks_at > -2)


def test_on_unigram_bira_leaves_fewer_green_tokens_than_vanilla(attacked):
    settings = {"unigram.delta": 6, "bira.q": 0, "bira.beta": -20, "unigram.gamma": 0.25}
    cells = attacked(["vanilla", "bira"], watermarks=["unigram"], tokens=600, set=settings).cells
    vanilla, bira = (np.mean([s.score for s in cells[f"unigram/{a}"]]) for a in ("vanilla", "bira"))
    assert bira < vanilla - 1.5
