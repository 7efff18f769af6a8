"""Whole runs with a rewriter or judge behind an API."""

import re
import time
from typing import ClassVar

import pytest

from wmbench.attacks.bira import BIRA
from wmbench.cli.run import run as command
from wmbench.errors import InputError
from wmbench.metrics.judge import RUBRICS
from wmbench.metrics.rating import REMINDER
from wmbench.report.display import Display
from wmbench.runner.progress import Stage


class DeclaredBIRA(BIRA):
    model_access: ClassVar[str] = "bias"


def texts_of(body):
    return re.findall(r'"([^"]*)"', body["messages"][0]["content"])


def test_a_cached_rerun_needs_no_server_and_records_the_same_usage(run, stub, tmp_path):
    first = run(attacks="vanilla,bira", out=tmp_path / "same")
    assert sorted("logit_bias" in body for body in stub.requests) == [False] * 4 + [True] * 4
    described = first.manifest.models["rewriter"]
    assert (described["id"], described["served_as"]) == ("stub:model", ["stub-2026"])
    usage = {"calls": 8, "failed_calls": 0, "prompt_tokens": 88, "completion_tokens": 56}
    assert described["usage"] == usage
    assert {s.bound.status for s in first.samples if s.attack == "bira"} == {"undefined"}
    assert "rewriter stub:model" in " ".join(first.report().split())
    manifest = (first.path / "manifest.json").read_bytes()
    stub.fail_all(None)
    again = run(attacks="vanilla,bira", out=tmp_path / "same")
    assert (again.path / "manifest.json").read_bytes() == manifest
    with pytest.raises(InputError, match="different run"):
        run(attacks="vanilla,bira", out=tmp_path / "same", set={"api.bias_limit": 5})


def test_usage_that_a_server_does_not_report_is_null_not_zero(run, stub):
    stub.answer = lambda body: stub.completion("They left.") | {"usage": None}
    usage = run().manifest.models["rewriter"]["usage"]
    assert (usage["calls"], usage["prompt_tokens"], usage["completion_tokens"]) == (4, None, None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "stub:model"}, "the generator needs a local model"),
        ({"metrics": "perplexity", "set": {"perplexity.model": "judge"}}, "perplexity needs"),
        ({"metrics": "similarity", "set": {"similarity.model": "stub:x"}}, "similarity needs"),
        ({"attacks": [DeclaredBIRA()], "set": {"api.tokenizer": None}}, "tokenizer is not known"),
        ({"attacks": [DeclaredBIRA()]}, "ignores logit_bias"),
        ({"set": {"api.base_url": "x"}}, "unknown task parameter 'base_url'"),
        ({"set": {"api.extra": {"temperature": 2}}}, "cannot replace `temperature`"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(run, stub, no_weights, options, message):
    stub.greet = lambda body: "Hello."
    with pytest.raises(InputError, match=message):
        run(**options)


def test_a_dry_run_counts_calls_and_tokens_with_no_server_and_no_key(task, stub, capsys):
    command(
        str(task), attacks=["vanilla,bira,wash"], metrics=["judge"], judge="openai:j", dry_run=True
    )
    shown = " ".join(capsys.readouterr().out.split())
    assert "API use of stub:model: 8 calls, about 880 prompt and 320 completion tokens" in shown
    assert "API use of openai:j: 12 calls, about 1,800 prompt" in shown
    assert "Estimate: about" in shown
    assert not stub.headers


@pytest.mark.parametrize(
    ("rubric", "reply", "rating"),
    [
        *(("scale", said, 4) for said in ["4", " 4.\n", "**Rating:** 4/5", "4\n\nBoth say 2."]),
        *(("scale", said, None) for said in ["", "6", "45", "3.5", "3-4", "4/10", "-1", "Yes"]),
        ("scale", "1. Both texts describe a town.", None),
        ("scale", "On a scale from 1 to 5, this is\n4", None),
        ("yes-no", "YES", 5),
        ("yes-no", "No, they differ.", 1),
        *(("yes-no", said, None) for said in ["No doubt they do.", "Not sure", "Yes and no", "5"]),
    ],
)
def test_only_a_plain_answer_is_a_rating(rubric, reply, rating):
    assert RUBRICS[rubric].read(reply) == rating


def test_the_judge_asks_once_more_and_then_gives_no_rating(run, stub):
    def answer(body):
        a, b = texts_of(body)
        if len(asked) < 20:  # the check, which survives one failure
            asked.append(a)
            return (500, {}) if len(asked) == 1 else "5" if a == b else "1"
        if a not in texts:
            texts.append(a)
        reminded = body["messages"][0]["content"].endswith(REMINDER)
        return ["5", "2" if reminded else "Hm.", "Hm.", "5"][texts.index(a)]

    asked, texts, stub.answer = [], [], answer
    result = run(
        attacks="none", metrics="judge", set={"judge.rubric": "scale", "api.concurrency": 1}
    )
    check = result.manifest.checks["judge"]
    assert check.valid
    assert [(e.value, e.n) for e in check.figures.values()] == [(5, 9), (1, 10)]
    assert [sample.metrics["judge"] for sample in result.samples] == [5, 2, None, 5]
    estimate = result.cells[0].metrics["judge"]
    assert (estimate.value, estimate.n) == (4, 3)
    assert [body["temperature"] for body in stub.requests] == [0] * 26


def test_a_judge_that_always_agrees_is_invalid(run, stub):
    stub.answer = lambda body: "Yes."
    result = run(attacks="none", metrics="judge", set={"judge.rubric": "yes-no"})
    assert "less than 1.5 apart" in result.manifest.checks["judge"].summary
    assert result.cells[0].metrics["judge"].value is None


def test_a_log_names_a_preparation_once_and_starts_at_zero(capsys, monkeypatch):
    display = Display()
    display.planned = dict(zip(Stage, (0.0, 0.1, 0.4, 0.2, 0.0), strict=True))
    display.note("sir")
    later = time.monotonic() + 60
    monkeypatch.setattr(time, "monotonic", lambda: later)
    display.doing("")
    display.begin(Stage.GENERATE)
    shown = capsys.readouterr().err
    assert shown.count("Preparing: sir") == 1
    assert "-0%" not in shown
