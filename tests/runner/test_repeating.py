"""Resuming, repeating and changing a run."""

import importlib
import json
import shutil
import sys
import types
from typing import ClassVar

import numpy as np
import pytest
import tiny

import wmbench
from wmbench.digests import code_digest

FILES = ("samples.jsonl", "negatives.jsonl", "results.json", "leaderboard.md")


def contents(result):
    return {name: (result.path / name).read_text() for name in FILES}


def texts(result):
    return [sample.text for sample in result.samples]


class Chat(wmbench.Attack):
    """Uses the rewriter without declaring it."""

    interrupts: ClassVar[bool] = False

    async def apply(self, text, ctx):
        if self.interrupts:
            raise KeyboardInterrupt
        return await ctx.model().chat(text, max_tokens=10)


def test_a_stopped_run_resumes_to_the_report_of_an_unbroken_one(
    run, tmp_path, monkeypatch, loads, rewriter
):
    unbroken = run(attacks=[Chat()], cache=tmp_path / "other")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Chat, "interrupts", True)
        run(attacks=[Chat()], out=tmp_path / "out")
    loads.clear()
    assert contents(run(attacks=[Chat()], out=tmp_path / "out")) == contents(unbroken)
    assert loads == [rewriter]


def test_a_repeated_run_loads_no_weights(run, loads, generator, rewriter, oracle, encoder, t5):
    options = {"watermarks": "kgw,ewd", "attacks": "all", "metrics": "all", "samples": 2}
    first = run(**options)
    before = contents(first)
    assert set(loads) > {generator, rewriter, oracle, encoder, t5}
    loads.clear()
    assert contents(run(**options, out=first.path)) == before
    assert loads == []


def test_a_sample_is_the_same_whatever_the_count(run, tmp_path):
    few = run(samples=2, attacks="wash")
    many = run(samples=5, attacks="wash", cache=tmp_path / "other")
    expected = [(s.prompt, s.source, s.text, s.score) for s in many.samples if s.sample < 2]
    assert [(s.prompt, s.source, s.text, s.score) for s in few.samples] == expected
    assert few.negatives == many.negatives


@pytest.mark.parametrize(
    "change",
    [
        {"set": {"kgw.key": 1}},
        {"set": {"bira.beta": -20}},
        {"set": {"sampling.temperature": 0.5}},
        {"seed": 1},
    ],
    ids=str,
)
def test_a_changed_setting_gives_what_an_empty_cache_would(run, tmp_path, change):
    options = {"attacks": "bira", "samples": 2}
    old, new = run(**options), run(**options, **change)
    assert texts(new) == texts(run(**options, **change, cache=tmp_path / "empty"))
    assert texts(new)[2:] != texts(old)[2:]


def test_new_weights_behind_a_name_are_noticed(run, tmp_path, generator, rewriter):
    model = shutil.copytree(generator, tmp_path / "model")
    old = run(model=model)
    tiny.causal(model, seed=1)
    assert texts(run(model=model)) == texts(run(model=rewriter, cache=tmp_path / "empty"))
    assert texts(run(model=model)) != texts(old)
    with pytest.raises(wmbench.InputError, match="holds a different run"):
        run(model=model, out=old.path)


SCHEME = """
from wmbench.watermarks.kgw import KGW
{helpers}

class Edited(KGW):
    def bias(self, logits, step, ctx):
        return logits + 99 * (step.tokens == favourite())
"""


def favourite_words(run, scheme):
    settings = {"sampling.no_repeat_ngram": None}
    return set(run(watermarks=[scheme], samples=1, set=settings).samples[0].source.split())


def test_an_edit_to_a_file_that_a_plugin_imports_is_noticed(run, tmp_path, monkeypatch, generator):
    package = tmp_path / "edited_plugin"
    (package / "tables").mkdir(parents=True)
    (package / "__init__.py").write_text(SCHEME.format(helpers="from .helper import favourite"))
    (package / "helper.py").write_text("from .tables.ids import ID\ndef favourite(): return ID")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for token in (10, 11):
        (package / "tables" / "ids.py").write_text(f"ID = {token}")
        try:
            found = favourite_words(run, importlib.import_module("edited_plugin").Edited())
        finally:
            for name in [name for name in sys.modules if name.startswith("edited_plugin")]:
                del sys.modules[name]
        assert found == {tiny.word_tokenizer().decode([token]).strip()}


def test_an_edit_in_another_notebook_cell_is_noticed(run, monkeypatch):
    notebook = types.ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)
    exec(SCHEME.format(helpers=""), vars(notebook))
    cells = {"ID = 10\ndef favourite(): return ID": 10, "ID = 11": 11}
    for cell, token in (cells | {"def favourite(): return ID + 1": 12}).items():
        exec(cell, vars(notebook))
        expected = tiny.word_tokenizer().decode([token]).strip()
        assert favourite_words(run, notebook.Edited()) == {expected}


def test_a_module_is_covered_whatever_its_name_begins_with(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    digests = set()
    for value in (1, 2):
        (tmp_path / "abc_mark.py").write_text(f"def rule(): return {value}")
        importlib.invalidate_caches()
        digests.add(code_digest(importlib.import_module("abc_mark").rule))
        del sys.modules["abc_mark"]
    assert len(digests) == 2


@pytest.mark.parametrize(
    "options",
    [
        {"attacks": "bira", "set": ["bira.beta=-2,-6", "sampling.top_k=none"], "seed": 3},
        {"set": {"kgw.key": list(np.arange(2)), "negatives.kind": "unwatermarked"}},
        {"watermarks": [wmbench.watermark("kgw", key=n, gamma=n / 4) for n in (1, 2)]},
        {"watermarks": wmbench.watermark("kgw", key=1, delta=3), "set": {"kgw.delta": 5}},
    ],
    ids=["flags", "numpy", "instances", "instance-and-setting"],
)
def test_the_manifests_task_alone_repeats_the_run(run, tmp_path, options):
    first = run(samples=2, **options)
    task = json.loads((first.path / "manifest.json").read_text())["task"]
    (path := tmp_path / "again.yaml").write_text(json.dumps(task))
    again = run(path, cache=tmp_path / "empty")
    assert contents(again) == contents(first)
    assert again.manifest == first.manifest


@pytest.mark.parametrize(
    "change",
    [{"samples": 1}, {"attacks": []}, {"seed": 1}, {"tokens": 30}, {"set": {"kgw.threshold": 2}}],
    ids=str,
)
def test_a_different_run_is_never_overwritten(run, change):
    options = {"samples": 2, "attacks": "wash"}
    first = run(**options)
    before = contents(first)
    with pytest.raises(wmbench.InputError, match="holds a different run"):
        run(**options | change, out=first.path)
    assert contents(first) == before


def test_a_model_that_no_plugin_declares_still_makes_a_different_run(
    run, oracle, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    first = run(attacks=[Chat()], out=None)
    with pytest.raises(wmbench.InputError, match="holds a different run"):
        run(attacks=[Chat()], rewriter=oracle, out=first.path)
    assert run(attacks=[Chat()], rewriter=oracle, out=None).path != first.path
    assert run(attacks=[Chat()], out=None).path == first.path


def test_a_run_may_grow_in_its_folder(run):
    first = run(samples=2)
    grown = run(samples=3, attacks="wash", out=first.path)
    assert [(cell.cell, cell.n) for cell in grown.cells] == [("kgw/none", 3), ("kgw/wash", 3)]


def test_a_users_own_file_is_never_overwritten(run, tmp_path):
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(wmbench.InputError, match=r"already has a results\.json"):
        run(out=tmp_path)
    assert (tmp_path / "results.json").read_text() == "mine"


def test_cached_scores_of_negatives_follow_the_detectors_own_parameters(run, tmp_path):
    def scores(**options):
        return [negative.scores for negative in run(**options).negatives]

    repeats = {"set": {"unigram.count_repeats": True}, "watermarks": "unigram"}
    assert scores(watermarks="unigram") != scores(**repeats)
    assert scores(**repeats) == scores(**repeats, cache=tmp_path / "empty")


def test_a_repeated_run_in_another_folder_draws_no_figure_again(run, figures, monkeypatch):
    figures("bounds")
    first = run(attacks="wash").path / "figures" / "bounds.pdf"
    monkeypatch.setattr("wmbench.report.figures.catalogue.Gallery.draw", None)
    assert (run(attacks="wash").path / "figures" / "bounds.pdf").read_bytes() == first.read_bytes()
