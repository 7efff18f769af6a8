"""The calibrated threshold of the handmade cells is 2."""

import json

import numpy as np
import pytest
from metrics.handmade import CALIBRATION, failed, records, sample, stored
from scipy import stats

from wmbench.metrics.asr import ASR
from wmbench.metrics.bootstrap import Bootstrap, Refits
from wmbench.plugins.metric import Metric, Rate
from wmbench.records import Run
from wmbench.runner.aggregate import aggregate

WIN, LOSS, UNMARKED = sample(0.0), sample(5.0), sample(0.0, source_score=1.0)
RUINED = sample(0.0, metrics={"similarity": 0.1})


def difference(first, second, **settings):
    made = records({"second": second, "first": first}, **settings)
    (found,) = aggregate(*made, [ASR()]).cells[-1].comparisons
    return found.difference


def several(**watermarks):
    """The results of one run, from each watermark's attacks."""
    parts = [records(attacks, watermark=label) for label, attacks in watermarks.items()]
    manifest, samples, negatives = parts[0]
    for other, more, scored in parts[1:]:
        manifest.cells += other.cells
        manifest.watermarks |= other.watermarks
        samples += more
        for negative, own in zip(negatives, scored, strict=True):
            negative.scores |= own.scores
    return aggregate(manifest, samples, negatives, [ASR()])


def test_each_pair_of_like_access_is_compared_once_later_against_earlier(tmp_path):
    attacks = {"a": [LOSS] * 4, "wash": [WIN] * 4, "b": [WIN, LOSS] * 2, "c": [WIN] * 3 + [LOSS]}
    run = stored(tmp_path, attacks | {"wash2": [LOSS] * 4})
    found = {(c.cell, o.against): o.difference.value for c in run.cells for o in c.comparisons}
    assert found == {
        ("kgw/b", "kgw/a"): 0.5,
        ("kgw/c", "kgw/a"): 0.75,
        ("kgw/c", "kgw/b"): 0.25,
        ("kgw/wash2", "kgw/wash"): -1,
    }
    assert {
        (f"kgw/{p.attack}", f"kgw/{p.against}"): p.difference.value for p in run.pooled
    } == found
    assert {p.figure for p in run.pooled} == {"asr_gated"}


def test_only_gated_successes_on_detected_sources_count():
    found = difference([WIN, RUINED, failed(), WIN, UNMARKED], [LOSS, WIN, WIN, WIN, UNMARKED])
    assert (found.value, found.n, found.reason) == (-1 / 4, 4, None)


def test_pairs_follow_prompt_ids_where_a_detector_failed():
    lost = sample(None, error="detector: OSError")
    found = difference([lost, WIN, LOSS, WIN], [LOSS, WIN, lost, WIN])
    assert (found.value, found.n) == (0, 2)
    assert found.reason.startswith("2 samples left out")


@pytest.mark.parametrize(
    ("samples", "settings", "reason"),
    [
        ([UNMARKED], {}, "no unattacked text"),
        ([sample(reasons={"similarity": "error: OSError"})], {}, "OSError"),
        ([WIN], {"calibration": CALIBRATION[:20]}, "needs 99 calibration negatives"),
        ([WIN], {"calibration": []}, "needs 99 calibration negatives"),
        ([sample(None, error="detector: OSError")], {}, "no prompt"),
    ],
)
def test_an_undefined_figure_has_no_difference(samples, settings, reason):
    found = difference(samples, [WIN], **settings)
    assert found.value is None
    assert reason in found.reason


def test_a_large_sample_gives_the_normal_interval_for_paired_proportions():
    first = [WIN] * 60 + [LOSS] * 20 + [WIN] * 210 + [LOSS] * 210
    found = difference(first, [LOSS] * 60 + [WIN] * 20 + first[80:])
    radius = 1.96 * np.sqrt((0.16 - 0.08**2) / 500)  # 0.035; unpaired, it would be 0.062
    assert (found.low, found.high) == pytest.approx((0.08 - radius, 0.08 + radius), abs=0.004)


@pytest.mark.parametrize("n", [1, 8, 100])
def test_agreement_on_every_prompt_is_not_certainty(n):
    found = difference([WIN] * n, [WIN] * n)
    unseen = 1 - 0.1 ** (1 / n)  # a lead this large shows in no pair one time in ten
    assert found.low < -unseen < found.value == 0 < unseen < found.high


def test_the_threshold_is_refitted_in_each_resample():
    first, second = [sample(3.0)] * 100, [LOSS] * 100
    odd = difference(first, second, calibration=[*CALIBRATION[:-1], 4.0])
    assert (odd.value, odd.low) == (1, pytest.approx(0, abs=0.04))  # 37% of resamples lack it
    assert difference(first, second, calibration=[*CALIBRATION, None]).high < 0.05


def test_pooling_counts_texts_and_leaves_out_undefined_watermarks():
    (pooled,) = several(
        one={"a": [LOSS] * 4, "b": [WIN] * 4},
        two={"a": [WIN, UNMARKED, UNMARKED, LOSS], "b": [LOSS, UNMARKED, UNMARKED, LOSS]},
        three={"a": [UNMARKED] * 4, "b": [UNMARKED] * 4},
    ).pooled
    assert (pooled.attack, pooled.against, pooled.watermarks) == ("b", "a", ["one", "two"])
    assert (pooled.difference.value, pooled.difference.n) == (3 / 6, 6)


def test_watermarks_that_repeat_each_other_add_no_certainty():
    attacks = {"a": [LOSS, WIN, LOSS] * 10, "b": [WIN, LOSS, WIN] * 10}
    results = several(one=attacks, two=attacks, three=attacks)
    alone, pooled = results.cells[-1].comparisons[0].difference, results.pooled[0].difference
    assert (pooled.low, pooled.high) == pytest.approx((alone.low, alone.high))


@pytest.mark.parametrize("n", [3, 8, 30])
def test_exact_coverage_over_all_outcomes(n):
    refits = Refits(draws := Bootstrap(n, 100), np.zeros(100), 0.01)
    counts = np.array([(a, b, n - a - b) for a in range(n + 1) for b in range(n + 1 - a)])
    sides = [[np.tile(np.repeat(s, c), (2, 1)) for s in ([1.0, 0, 0], [0.0, 1, 0])] for c in counts]
    found = [draws.difference([refits.tally(*own)]) for own in sides]
    low, high = np.array([(each.low, each.high) for each in found]).T
    coverage = [
        stats.multinomial.pmf(counts, n, [a, b, 1 - a - b]) @ ((low <= a - b) & (a - b <= high))
        for a in np.arange(0.01, 1, 0.05)
        for b in np.arange(0.001, 0.995 - a, 0.05)
    ]
    assert min(coverage) > 0.9
    assert 0.945 < np.mean(coverage) < 0.995


def test_it_covers_the_difference_at_the_true_threshold_which_no_negative_may_reach():
    rng, draws, covered = np.random.default_rng(0), Bootstrap(300, 100), 0
    truth = 0.99 - stats.norm.cdf(stats.norm.isf(0.01) - 2)
    for _ in range(200):
        refits = Refits(draws, rng.normal(size=100), 0.01)
        sides = (
            1.0 * np.greater_equal.outer(refits.thresholds, rng.normal(m, size=300)) for m in (0, 2)
        )
        found = draws.difference([refits.tally(*sides)])
        covered += found.low <= truth <= found.high
    assert covered >= stats.binom.ppf(0.001, 200, 0.95)


class Faulty(Metric):
    def comparable(self, cell):
        return {"faulty": Rate(lambda t: 1 / 0, lambda t: 1 / 0, 0.05)}


def test_a_faulty_metric_costs_only_its_own_comparison():
    results = aggregate(*records({"a": [LOSS], "b": [WIN]}), [Faulty(), ASR()])
    found = {each.figure: each.difference for each in results.pooled}
    assert found["asr_gated"].value == 1
    assert "ZeroDivisionError" in found["faulty"].reason


def test_results_without_comparisons_still_open(tmp_path):
    stored(tmp_path, {"a": [LOSS], "b": [WIN]})
    content = json.loads((tmp_path / "results.json").read_text())
    del content["pooled"], content["cells"][-1]["comparisons"]
    (tmp_path / "results.json").write_text(json.dumps(content))
    assert Run(tmp_path).pooled == Run(tmp_path).cells[-1].comparisons == []
