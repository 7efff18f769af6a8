"""From end to end, on the small models of the default task."""

import subprocess
import sys

import pytest
import torch
import transformers

import wmbench
from wmbench.data.passages import BUILTIN, load_passages, reserve
from wmbench.models.buffered import BufferedStepper
from wmbench.plugins import registry

pytestmark = pytest.mark.hub
GENERATOR = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def model():
    return wmbench.load_model(GENERATOR)


def test_the_command_line_attacks_unigram_and_a_second_run_calls_no_model(tmp_path):
    command = [sys.executable, "-m", "wmbench", "run", "--watermarks", "unigram", "--samples", "6"]
    command += ["--out", "run", "--cache", "cache"]

    def run():
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        return done, (tmp_path / "run" / "samples.jsonl").read_bytes()

    first, records = run()
    assert max(map(len, first.stdout.splitlines())) <= 80
    assert "Warning" not in first.stderr
    result = wmbench.load_run(tmp_path / "run")
    score = {cell.attack: cell.metrics["score"].value for cell in result.cells}
    assert max(score["bira"], score["wash"], score["vanilla"]) < score["none"]
    assert score["bira"] < score["vanilla"]
    assert result.manifest.checks["judge"].valid
    assert result.cell("unigram/bira").metrics["similarity"].value > 0.5
    assert all(cell.failed == 0 for cell in result.cells)

    second, again = run()
    assert " 0 model calls run" in second.stderr
    assert (second.stdout, again) == (first.stdout, records)


@pytest.mark.parametrize("name", registry.names(wmbench.Watermark))
def test_each_scheme_tells_its_own_text_from_human_text(model, name):
    passages = load_passages(BUILTIN)[:12]
    prompts = [passage.prompt for passage in passages[:4]]
    marked = wmbench.generate(model, prompts, watermark=name, tokens=120, top_k=50)
    human = [" ".join(passage.continuation.split()[:100]) for passage in passages]
    scores = [found.score for found in wmbench.detect(model, marked + human, watermark=name)]
    assert sorted(scores[:4])[1] > max(scores[4:])


@pytest.mark.parametrize("name", [GENERATOR, "distilbert/distilgpt2"])
def test_the_fast_path_gives_real_models_own_logits(name):
    fast = wmbench.load_model(name, dtype="float32", device="cpu")
    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompts = [fast.tokenizer.encode(passage.prompt) for passage in reserve()[:3]]
    assert fast.network.stepper is BufferedStepper
    with torch.inference_mode():
        stepper = BufferedStepper(fast.network, prompts, 2)
        stepper.first()
        for found, prompt in zip(stepper.next(torch.tensor([300] * 3)), prompts, strict=True):
            expected = reference(torch.tensor([[*prompt, 300]])).logits[0, -1]
            torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-3)


def test_the_default_dtype_keeps_the_fast_path(model):
    assert issubclass(model.network.stepper, BufferedStepper)


def test_every_built_in_continuation_has_230_tokens(model):
    passages = load_passages(BUILTIN)
    assert len({passage.prompt for passage in [*passages, *reserve()]}) == 1300
    assert min(len(model.tokenizer.encode(passage.continuation)) for passage in passages) >= 230


def test_human_news_stays_near_the_nominal_false_positive_rate(model, public_data):
    texts = [p.continuation for p in load_passages(str(public_data / "c4-news.jsonl"))]
    for name in ("kgw", "dip", "exp"):
        flagged = sum(d.p_value <= 0.05 for d in wmbench.detect(model, texts, watermark=name))
        assert flagged <= 42  # the 99.9th percentile of Binomial(500, 0.05)
