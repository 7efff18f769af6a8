import gzip
import json
from types import SimpleNamespace

import psutil
import pytest

import wmbench
from wmbench.data import c4
from wmbench.runner.plan import make_plan


def test_the_papers_settings_resolve_without_any_download():
    plan = make_plan("bira-paper", {}, ())
    assert list(plan.attacks) == ["none", "vanilla", "dipper-1", "dipper-2", "sira", "bira"]
    assert all(scheme.count_repeats for scheme in plan.watermarks.values())
    assert plan.attacks["bira"].attempts == 20
    for row in plan.task.published.rows:
        assert row.attack in plan.attacks
        assert row.values.keys() == plan.watermarks.keys()


def test_c4_articles_are_cut_into_a_prompt_and_what_follows_it(tmp_path, monkeypatch):
    article = " ".join(f"w{i}" + "\n" * (i == 30) for i in range(260))
    (tmp_path / c4.FILE).parent.mkdir()
    rows = [{"text": "too short " * 100}, {"text": article}]
    (tmp_path / c4.FILE).write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    monkeypatch.setattr(c4, "REPOSITORY", str(tmp_path))
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    (passage,) = c4.C4Passages()
    assert passage.prompt.split() == [f"w{i}" for i in range(22)]
    assert passage.prompt + passage.continuation == article


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=16e9))


@pytest.fixture
def on_tiny_models(tmp_path, small_machine, generator, rewriter, oracle, encoder):
    def run(**options):
        settings = {"similarity.model": encoder, "perplexity.model": oracle, "bira.beta": -2}
        settings |= {f"{name}.max_tokens": 20 for name in ("vanilla", "sira", "bira")}
        settings |= {"negatives.calibration": 99, "negatives.held_out": 5}
        settings = {k: v for k, v in settings.items() if "attacks" not in options or "model" in k}
        models = {"model": generator, "rewriter": rewriter, "judge": oracle, "device": "cpu"}
        sizes = {"prompts": "builtin", "samples": 2, "tokens": 40, "watermarks": "kgw"}
        options |= {"metrics": "asr", "out": tmp_path / "run", "progress": False}
        return wmbench.run("bira-paper", set=settings, **models, **sizes, **options)

    return run


def test_what_cannot_fit_is_left_out_and_the_report_says_why(on_tiny_models):
    result = on_tiny_models()
    assert [cell.attack for cell in result.cells] == ["none", "vanilla", "sira", "bira"]
    report = " ".join(result.report().split())
    assert "dipper-1, dipper-2 left out" in report
    assert "44 GB" in report
    assert "published" in report.lower()


def test_what_the_user_names_is_never_left_out(on_tiny_models):
    with pytest.raises(wmbench.InputError, match="44 GB"):
        on_tiny_models(attacks="dipper")
