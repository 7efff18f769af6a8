import pytest
from metrics.handmade import failed, result, sample

import wmbench
from wmbench.metrics.perplexity import Perplexity
from wmbench.plugins import registry
from wmbench.plugins.metric import Metric
from wmbench.records import Bound, Estimate
from wmbench.runner.aggregate import aggregate


class PerplexityLarge(Metric):
    def measure(self, pair, ctx):
        return 1.0


class Broken(Metric):
    def summarise(self, cell):
        raise KeyError("oops")


class BareNumber(Metric):
    def summarise(self, cell):
        return {"bare_number": 0.5}


class Simil(Metric):
    def measure(self, pair, ctx):
        return 1.0


class FirstWords(wmbench.Attack):
    def apply(self, text, ctx):
        return " ".join(text.split()[:20])


def test_perplexity_is_a_median_and_other_values_are_means():
    values = [{"perplexity": v, "judge": j} for v, j in ((1, 1), (2, 1), (900, 4))]
    figures = result([sample(metrics=own) for own in values]).metrics
    assert (figures["perplexity"].value, figures["judge"].value) == (2, 2)


@pytest.mark.parametrize("order", [1, -1])
def test_a_metric_does_not_average_the_values_of_one_with_a_longer_name(order):
    samples = [sample(metrics={"perplexity_large": v}) for v in (1, 2, 9)]
    figures = result(samples, metrics=[PerplexityLarge(), Perplexity()][::order]).metrics
    assert figures["perplexity_large"].value == 4


def test_a_name_that_merely_starts_alike_is_not_a_metrics_own():
    assert "similarity" not in result([sample()], metrics=[Simil()]).metrics


@pytest.mark.parametrize("metric", [Broken(), BareNumber()])
def test_a_faulty_summary_costs_only_its_own_figure(metric):
    figures = result([sample()], metrics=[metric, Perplexity()]).metrics
    assert figures[metric.column].value is None
    assert figures[metric.column].reason.startswith("error: ")
    assert figures["perplexity"].value == 20


def test_a_figure_says_how_many_samples_its_metric_could_not_measure():
    broken = sample(reasons={"judge": "error: OSError"})
    figures = result([sample()] * 3 + [broken] + [failed()] * 2).metrics
    assert (figures["judge"].value, figures["judge"].n) == (4, 3)
    assert figures["judge"].reason == "1 of 4 samples left out: error: OSError"
    assert figures["similarity"].reason is None


def test_failed_attacks_do_not_hide_a_metrics_error():
    broken = sample(reasons={"judge": "error: OSError"})
    assert result([broken, failed(), failed()]).metrics["judge"] == Estimate(
        reason="error: OSError"
    )


def test_bound_percentile_names_what_is_approximate_or_left_out():
    def bounded(value):
        status = "exact" if value else "approximate"
        return sample(bound=Bound(status=status, paper=value, azuma=value / 2, kl=value / 4))

    short = sample(bound=Bound(status="undefined", reason="too short to detect"))
    figures = result([*(bounded(i / 10) for i in range(11)), short]).metrics
    found = [figures[name].value for name in ("bound_p90", "bound_azuma_p90", "bound_kl_p90")]
    assert found == pytest.approx([0.9, 0.45, 0.225])
    assert figures["bound_p90"].reason == (
        "approximate in 1 of 11 samples; 1 of 12 samples left out: too short to detect"
    )


@pytest.fixture(scope="module")
def run(tiny_task, tmp_path_factory):
    return wmbench.run(
        tiny_task,
        attacks=[FirstWords(), "wash"],
        set={"kgw.key": [1, 2], "kgw.threshold": 0.5},
        out=tmp_path_factory.mktemp("run"),
        progress=False,
    )


def test_results_follow_from_the_stored_records_alone(run):
    stored = wmbench.load_run(run.path)
    specs = reversed(stored.manifest.metrics.values())
    metrics = [registry.create(Metric, spec.name, spec.parameters) for spec in specs]
    again = aggregate(stored.manifest, stored.samples, stored.negatives, metrics)
    assert again.cells == stored.cells
    assert all(cell.metrics["asr_gated"].value is not None for cell in again.cells)


def test_false_positives_are_counted_under_each_cells_own_key(run, generator):
    held_out = [negative.text for negative in run.negatives if negative.split == "held_out"]
    calibration = {negative.text for negative in run.negatives if negative.split == "calibration"}
    assert calibration.isdisjoint(held_out)
    rates = set()
    for spec, cell in zip(run.manifest.cells, run.cells, strict=True):
        scheme = wmbench.watermark("kgw", **run.manifest.watermarks[spec.watermark].parameters)
        flagged = sum(d.detected for d in wmbench.detect(generator, held_out, watermark=scheme))
        assert cell.metrics["fpr"].value == flagged / 100
        rates.add(flagged)
    assert len(rates) == 2


def test_truncation_shows_in_the_scored_length_and_earns_no_gated_success(run):
    cut = next(cell for cell in run.cells if cell.attack == "first-words")
    assert cut.metrics["scored_tokens"].value == pytest.approx(19, abs=0.5)
    assert cut.metrics["asr_gated"].value == cut.metrics["gate_pass"].value == 0
    assert cut.notes == ["weak_attack"]
