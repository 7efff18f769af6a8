import shutil
from types import SimpleNamespace

import psutil
import pytest
import tiny
import transformers
from alone import apply
from huggingface_hub import snapshot_download

import wmbench
from wmbench.attacks import dipper
from wmbench.attacks.dipper import DIPPER, DipperStandIn
from wmbench.runner.plan import make_plan

TEXT = "We want  peace.\n\nThey want war. Nobody\twins."


def labels(task, attacks, *settings):
    return list(make_plan(task, {"attacks": attacks}, settings).attacks)[1:]


@pytest.mark.parametrize(("order", "code"), [(0, 100), (40, 60)])
def test_each_sentence_is_sent_with_the_codes_and_the_rewritten_context(t5, script, order, code):
    replies = iter(["Calm is good.", "Strife is bad. ", "All lose."])
    calls = script(lambda *_: next(replies))
    output, _ = apply(DIPPER(rewriter=t5, order=order), TEXT, t5)
    assert [call.message for call in calls] == [
        f"lexical = 40, order = {code} <sent> We want peace. </sent>",
        f"lexical = 40, order = {code} Calm is good. <sent> They want war. </sent>",
        f"lexical = 40, order = {code} Calm is good. Strife is bad. <sent> Nobody wins. </sent>",
    ]
    assert {(call.top_p, call.max_tokens) for call in calls} == {(0.75, 120)}
    assert output == "Calm is good. Strife is bad. All lose."


def test_an_overflowing_context_loses_its_oldest_words_and_the_source_none(t5, script):
    numbers = iter(range(1000))
    calls = script(lambda *_: " ".join(f"w{next(numbers)}" for _ in range(10)))
    text = "We want peace. " * 12 + "And " + "peace " * 99
    apply(DIPPER(rewriter=t5, max_input=64), text, t5)
    words = wmbench.load_model(t5).tokenizer
    assert 62 <= max(len(words.encode_prompt(call.message)) for call in calls) <= 64
    assert " w0 " not in calls[11].message
    assert " w109 <sent>" in calls[11].message
    sent = [call.message.partition("<sent>")[2].removesuffix("</sent>") for call in calls]
    assert "".join(sent).split() == text.split()


def test_a_sentence_that_comes_back_empty_fails_the_attack(t5, script):
    script(lambda message, beta: "" if "war" in message else "Calm.")
    assert apply(DipperStandIn(rewriter=t5), TEXT, t5)[1].flags == {"empty"}


@pytest.mark.parametrize("value", [-20, 50, 120])
def test_a_diversity_that_it_was_not_trained_on_is_refused(value):
    with pytest.raises(wmbench.InputError, match=r"dipper\.lexical"):
        labels("standard", "dipper", f"dipper.lexical={value}")


def test_only_the_real_checkpoint_at_the_papers_settings_is_called_dipper_1_or_2():
    assert labels("standard", "dipper") == ["dipper-1", "dipper-2"]
    assert labels("quick", "dipper") == ["dipper-standin(google/flan-t5-base)"]
    assert labels("quick", "dipper", "dipper.order=40") == ["dipper-2"]
    assert labels("quick", "dipper", "dipper.lexical=20") == ["dipper"]
    assert labels("quick", "dipper", "dipper.rewriter=t5-small") == ["dipper(t5-small)"]


@pytest.mark.parametrize("format", ["text", "md", "latex", "csv", "html"])
def test_the_stand_in_is_named_as_one_in_every_output(attacked, format):
    run = attacked(["dipper"])
    assert {sample.attack for sample in run.result.samples} == {"none", "dipper-standin"}
    report = run.result.report(format)
    assert "dipper-standin(" in report
    assert "dipper-1" not in report.lower()


def test_a_machine_that_is_too_small_is_told_the_size_and_the_alternative(attacked, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=16e9))
    with pytest.raises(wmbench.InputError, match=r"44 GB in float32.*16 GB.*dipper-standin"):
        attacked(["dipper"], set={"dipper.order": 0})


@pytest.mark.hub
def test_weights_without_a_tokenizer_load_with_t5s_own(attacked, tmp_path, monkeypatch):
    """As the real ones lie on the hub: weights alone, and elsewhere only a SentencePiece model."""
    small = snapshot_download("google-t5/t5-small", allow_patterns=["config.json", "spiece.model"])
    weights, words = tmp_path / "weights", tmp_path / "words"
    tiny.seq2seq(
        tmp_path / "both", transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    )
    shutil.copytree(tmp_path / "both", weights, ignore=shutil.ignore_patterns("*token*", "spiece*"))
    shutil.copytree(small, words, ignore=shutil.ignore_patterns("tokenizer*"))
    monkeypatch.setattr(dipper, "CHECKPOINT", str(weights).lower())
    monkeypatch.setattr(dipper, "TOKENIZER", str(words))
    monkeypatch.setattr(dipper, "PARAMETERS", 1)
    run = attacked([DIPPER(rewriter=str(weights), max_tokens=8)], samples=1)
    (sample,) = run.cells["kgw/dipper-1"]
    assert sample.error is None
    assert sample.text.strip()
    expected = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    message = "lexical = 40, order = 100 <sent> We want peace. </sent>"
    found = wmbench.load_model(f"{weights}+{words}").tokenizer.encode_chat(message)
    assert list(found) == expected(message).input_ids
