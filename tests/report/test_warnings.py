"""What a reader must be told, in every format that is meant for people."""

import html
import re

import pytest
from metrics.handmade import failed, sample, stored
from report.scenes import plugin, scene

import wmbench
from wmbench.records import Bound, Check, Estimate
from wmbench.report.formats import render


def plain(report):
    return " ".join(re.sub(r"[\\{}]", "", html.unescape(report)).split())


@pytest.fixture(params=["text", "md", "latex", "html"])
def read(request, tmp_path):
    def reader(attacks, **settings):
        return plain(render([stored(tmp_path, attacks, **settings)], request.param))

    return reader


def test_a_sound_run_has_no_warning(read):
    attacks = {"none": [sample(8.0, flags=["copy"])] * 30, "bira": [sample()] * 30}
    text = read(attacks, held_out=[0.0] * 299)
    assert not re.search("Warning|is nominal|too small|leaves out|approximate|Flags", text)


def test_too_few_samples_and_negatives(read):
    text = read({"bira": [sample()] * 8}, held_out=[0.0] * 298 + [None] * 2)
    assert "n = 8 is too small to rank by" in text
    assert "takes 299 held-out negatives, and this run has 298" in text
    assert "kgw could not score 2 of 300 held-out negatives" in text


def test_a_key_that_flags_unmarked_text(read):
    assert "kgw flags 20 of 100 unmarked texts" in read({}, held_out=[9.0] * 20 + [0.0] * 80)


def test_failures_and_flags(read):
    text = read({"bira": [sample(), failed(error="attack: OSError"), failed("empty")]})
    assert "Failed: 1 in kgw/bira (sample 1). attack: OSError" in text
    assert "bira: 1 empty, 1 error" in text


def test_a_metric_that_fails_on_every_sample(read):
    text = read({"bira": [sample(reasons={"judge": "error: OSError"})]})
    assert "judge could not be measured; error: OSError" in text


@pytest.mark.parametrize("cause", ["error: OSError", "the judge gave no usable answer"])
def test_a_metric_that_fails_on_some_samples(read, cause):
    text = read({"bira": [sample()] * 3 + [sample(reasons={"judge": cause})]})
    assert f"judge leaves out 1 of 4 samples in kgw/bira; {cause}" in text
    assert "No judge" not in text
    assert "could not be measured" not in text


def test_an_invalid_judge_and_an_absent_watermark(read):
    checks = {"judge": Check(valid=False, summary="it rates all alike")}
    text = read({"none": [sample(0.0, 0.0)] * 8}, checks=checks)
    assert "judge is invalid and left out: it rates all alike" in text
    assert "kgw: its unattacked texts show no watermark" in text


def test_an_approximate_bound(read):
    def bounded(status):
        return sample(bound=Bound(status=status, paper=0.5, azuma=0.1, kl=0.1))

    attacks = {"bira": [bounded("exact"), bounded("approximate")], "vanilla": [bounded("exact")]}
    assert "The bound is approximate for bira;" in read(attacks)


def test_approximate_bounds_are_named_by_attack_or_watermark_where_they_can_be(tmp_path):
    rough = ["kgw/a", "ewd/a", "sir/a", "ewd/b", "ewd/c", "sir/c"]
    cells = {
        cell: {"bound_p90": Estimate(value=0.5, reason="approximate" if cell in rough else None)}
        for cell in [*rough, "kgw/b", "kgw/c", "sir/b"]
    }
    run = scene(tmp_path, {a: plugin(a) for a in "abc"}, cells, ["kgw", "ewd", "sir"])
    assert "The bound is approximate for a, ewd, sir/c;" in render([run], "md")


@pytest.mark.parametrize("format", ["text", "md", "html"])
def test_a_median_that_is_not_reached_says_so_in_its_cell(tmp_path, format):
    cells = {"kgw/none": {"tokens_to_detect": Estimate(reason="not reached: 1 of 8 texts cross")}}
    report = render([scene(tmp_path, {}, cells)], format)
    assert re.search(r"not reached(?!:)", report)
    assert "No tokens" not in report


class EveryOther(wmbench.Metric):
    def measure(self, pair, ctx):
        if len(pair.text) % 2:
            raise OSError("odd length")
        return 1.0


def test_a_plugins_errors_reach_the_report_of_a_real_run(tiny_task, tmp_path):
    run = wmbench.run(tiny_task, metrics=[EveryOther()], samples=8, out=tmp_path, progress=False)
    odd = sum(len(record.text) % 2 for record in run.samples)
    expected = f"every_other leaves out {odd} of 8 samples in kgw/none; error: OSError: odd length"
    assert expected in plain(run.report())
