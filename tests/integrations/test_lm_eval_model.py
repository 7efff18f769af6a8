import pytest
from lm_eval.models.huggingface import HFLM

import wmbench
from wmbench import InputError
from wmbench.integrations.lm_eval import WatermarkedLM

SAMPLED = {"temperature": 1, "top_k": 10, "device": "cpu"}
CHAT = {"apply_chat_template": True, "fewshot_as_multiturn": False}


def both(answers, model, path, **options):
    placed = {"device": "cpu", "dtype": "float32"}
    ours = answers(WatermarkedLM(model, **placed), path, **options)
    return ours, answers(HFLM(model, **placed), path, **options)


@pytest.fixture
def no_bans(monkeypatch):
    """A random model would write a start token now and then, which a trained one does not."""
    monkeypatch.setattr("wmbench.models.decode.banned_tokens", lambda *_: [])


@pytest.mark.parametrize("options", [{}, CHAT], ids=["plain", "chat"])
@pytest.mark.parametrize("name", ["byte_model", "piece_model"])
def test_greedy_answers_are_those_of_lm_evals_backend(
    answers, task, request, no_bans, name, options
):
    limits = {"until": ["ing", "k"], "max_gen_toks": 12}
    path = task(description="Go on.", num_fewshot=1, generation_kwargs=limits)
    ours, theirs = both(answers, request.getfixturevalue(name), path, limit=12, **options)
    assert ours == theirs
    assert len(set(ours)) > 6


def test_a_tasks_opening_of_the_reply_is_continued(answers, task, byte_model, no_bans):
    ours, theirs = both(answers, byte_model, task(gen_prefix="So:"), limit=4, **CHAT)
    assert ours == theirs != both(answers, byte_model, task(), limit=4, **CHAT)[0]


@pytest.mark.hub
@pytest.mark.parametrize(("name", "options"), [("gsm8k", CHAT), ("xquad", {})])
def test_a_real_model_answers_as_in_lm_evals_backend(answers, example, name, options):
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    short = {"limit": 3, "num_fewshot": 0, "gen_kwargs": {"max_gen_toks": 16}}
    ours, theirs = both(answers, model, example(name), **short, **options)
    assert ours == theirs
    assert sum(map(bool, ours)) >= 2  # the model may end an answer at once


def test_a_watermark_under_greedy_decoding_is_refused(evaluate, task, generator, no_weights):
    for settings in ({}, {"temperature": 0}, {"top_k": 1}):
        with pytest.raises(InputError, match="greedily, which hides most watermarks"):
            evaluate(WatermarkedLM(generator, watermark="kgw", **settings), task())


def test_sampling_can_come_from_lm_eval_or_from_the_model(answers, task, generator):
    kgw = wmbench.watermark("kgw", delta=8)
    asked = {"do_sample": True, "temperature": 1.0, "top_k": 10}
    texts = answers(WatermarkedLM(generator, watermark=kgw, device="cpu"), task(), gen_kwargs=asked)
    assert texts == answers(WatermarkedLM(generator, watermark=kgw, **SAMPLED), task())
    found = wmbench.detect(generator, texts, watermark=kgw)
    assert sum(own.score for own in found) / len(found) > 3


def test_each_repeat_has_its_own_seed_whatever_the_limit(answers, task, generator):
    path = task(repeats=3, doc_to_text="the same")
    few = answers(WatermarkedLM(generator, **SAMPLED), path, limit=2)
    assert len(set(few)) == 6
    assert answers(WatermarkedLM(generator, **SAMPLED), path, limit=3)[:6] == few
    assert not set(few) & set(answers(WatermarkedLM(generator, seed=1, **SAMPLED), path, limit=2))


def test_each_model_of_a_mixture_reads_its_own_template(
    answers, task, byte_model, piece_model, monkeypatch
):
    mixed = WatermarkedLM(byte_model, attack="wash", set={"wash.models": piece_model}, **SAMPLED)
    session, calls = mixed.answerer.session, []
    original = session.call
    monkeypatch.setattr(session, "call", lambda call: calls.append(call) or original(call))
    answers(mixed, task(doc_to_text="Why?"), limit=1, **CHAT)
    (call,) = calls
    assert [m.tokenizer.decode(ids) for m, ids in zip(call.models, call.prompts, strict=True)] == [
        "<|start|>user\nWhy?<|end|>\n<|start|>assistant\n",
        "<|start|>[Why?]=",
    ]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"doc_to_text": "the " * 1010}, {}, "document 0 in 'toy' is too long"),
        ({"generation_kwargs": {"num_beams": 4}}, {}, "num_beams=4"),
        ({"num_fewshot": 1}, {"apply_chat_template": True}, "fewshot_as_multiturn=False"),
        ({"output_type": "loglikelihood"}, {}, "'toy' is scored by likelihood"),
        ({"output_type": "loglikelihood_rolling"}, {}, "'toy' is scored by likelihood"),
    ],
)
def test_what_cannot_be_honoured_is_refused(
    evaluate, task, generator, no_weights, changes, options, message
):
    with pytest.raises(InputError, match=message):
        evaluate(WatermarkedLM(generator, **SAMPLED), task(**changes), limit=1, **options)


def test_lm_evals_cache_is_refused(evaluate, task, generator, tmp_path):
    with pytest.raises(InputError, match="another's answers"):
        evaluate(WatermarkedLM(generator), task(), use_cache=str(tmp_path / "answers"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"watermark": "kgw", "set": {"kgw.delta": [1, 2]}}, "one value for each setting"),
        ({"set": {"kgw.delta": 4}}, "'kgw' is given a setting"),
        ({"attack": "bira"}, "bira does not answer a prompt"),
    ],
)
def test_wrong_settings_are_refused(generator, settings, message):
    with pytest.raises(InputError, match=message):
        WatermarkedLM(generator, **settings)
