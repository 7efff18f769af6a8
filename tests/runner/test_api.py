import asyncio
import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import wmbench

PROMPTS = ["The people of the", "We have"]


def test_greedy_text_is_that_of_transformers_without_the_prompt(generator):
    words = AutoTokenizer.from_pretrained(generator)
    network = AutoModelForCausalLM.from_pretrained(generator)
    expected = []
    for prompt in PROMPTS:
        ids = torch.tensor([words.encode(prompt)])
        made = network.generate(ids, do_sample=False, max_new_tokens=12, suppress_tokens=[0, 1])
        expected.append(words.decode(made[0, ids.shape[1] :]))
    model = wmbench.load_model(generator, device="cpu")
    assert wmbench.generate(model, PROMPTS, tokens=12, temperature=0) == expected


def test_only_the_right_key_detects_and_weights_load_once(generator, loads):
    model, kgw = wmbench.load_model(generator), wmbench.watermark("KGW", key=42, delta=8)
    marked = wmbench.generate(model, PROMPTS, watermark=kgw, tokens=60)
    plain = wmbench.generate(model, PROMPTS, tokens=60)
    found = wmbench.detect(model, [*marked, *plain, ""], watermark=kgw)
    assert [each.detected for each in found] == [True, True, False, False, False]
    assert found[-1].scored_tokens == 0
    assert not any(each.detected for each in wmbench.detect(model, marked, watermark="kgw"))
    assert loads == [generator]


def test_the_functions_work_inside_a_running_event_loop(generator, run, tmp_path):
    def work(cache):
        texts = wmbench.generate(generator, PROMPTS, watermark="ewd", tokens=10)
        found = wmbench.detect(generator, texts, watermark="ewd")
        return texts, found, run(attacks="wash", cache=tmp_path / cache, progress=True).cells

    async def notebook():
        return work("inside")

    assert asyncio.run(notebook()) == work("outside")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: wmbench.generate(m, "one prompt"), "put a single one in a list"),
        (lambda m: wmbench.generate(m, ["a"], tokens=0), "at least 1"),
        (lambda m: wmbench.generate(m, ["a"], top_p=2), "top_p"),
        (lambda m: wmbench.generate(m, ["a", " the" * 1000]), "prompt 1 is too long"),
        (lambda m: wmbench.detect(m, ["a", None], watermark="kgw"), r"texts\[1\]"),
        (lambda m: wmbench.detect(m, ["a"], watermark=None), "watermark must be"),
        (lambda m: wmbench.watermark("kgw", kye=1), "did you mean 'key'"),
        (lambda m: wmbench.run(model=m, attacks=wmbench.Attack), "by name or as instances"),
    ],
)
def test_wrong_arguments_are_explained(generator, loads, call, message):
    with pytest.raises(wmbench.InputError, match=message):
        call(generator)
    assert loads == []


def test_the_records_hold_the_published_fields(run, generator, figures):
    figures("tpr")
    options = {"attacks": "bira,wash", "metrics": "all", "samples": 2}
    folder = run(**options, set={"negatives.calibration": 100}).path
    assert {path.name for path in folder.iterdir()} == {
        *("manifest.json", "samples.jsonl", "negatives.jsonl", "results.json"),
        *("timings.json", "leaderboard.md", "report.html", "figures"),
    }
    manifest, results = (
        json.loads((folder / f"{n}.json").read_text()) for n in ("manifest", "results")
    )
    samples, negatives = (
        [json.loads(line) for line in (folder / f"{name}.jsonl").read_text().splitlines()]
        for name in ("samples", "negatives")
    )
    assert manifest["format"] == results["format"] == 1
    assert manifest["task"]["seed"] == 0
    assert manifest["models"]["generator"]["id"] == generator
    assert manifest["models"]["rewriter"].keys() >= {"id", "revision", "dtype", "device"}
    assert manifest["attacks"]["bira"]["parameters"]["beta"] == -4
    assert manifest["versions"]["torch"].split("+")[0] == torch.__version__.split("+")[0]
    assert manifest["data"]["digest"]

    cells = ["kgw/none", "kgw/bira", "kgw/wash"]
    assert [(s["cell"], s["sample"]) for s in samples] == [(c, i) for c in cells for i in (0, 1)]
    control, bira, wash = samples[::2]
    assert control.keys() >= {
        *("watermark", "attack", "prompt", "source", "text", "source_score", "score", "p_value"),
        *("scored_tokens", "detected", "flags", "error", "metrics", "bound", "details"),
    }
    assert control["text"] == control["source"] == bira["source"] == wash["source"]
    assert bira["details"].keys() >= {"raw", "beta", "calls"}
    assert len(wash["details"]["provider_scores"]) == 3
    assert None not in [wash["bound"][f] for f in ("n", "p_bar", "p_tau", "paper", "azuma", "kl")]
    assert control["bound"]["status"] == "undefined"
    assert control["bound"]["reason"]

    assert len(negatives) == 110
    assert negatives[0].keys() >= {"id", "kind", "split", "text", "scores"}
    assert [cell["cell"] for cell in results["cells"]] == cells
    for cell in results["cells"]:
        assert cell.keys() >= {"watermark", "attack", "n", "failed"}
        assert cell["metrics"].keys() >= {
            *("asr", "asr_calibrated", "asr_conditional", "asr_gated", "best_f1", "auroc"),
            *("tpr@1%", "tpr@5%", "tpr@10%", "self_bleu", "perplexity", "similarity", "judge"),
        }
        for figure in cell["metrics"].values():
            assert figure.keys() >= {"value", "low", "high", "n"}
            assert figure["value"] is not None or figure["reason"]
