"""The numbers that each figure plots, against records made by hand."""

import pytest
from metrics.handmade import failed, sample, stored
from report.scenes import around, bira, plugin, scene, vanilla

from wmbench.metrics.asr import ASR
from wmbench.records import Bound, Colours, Estimate
from wmbench.report.figures import (
    best_f1,
    bounds,
    catalogue,
    cutoff,
    example,
    length,
    providers,
    quality,
    selection,
    tpr,
    trade_off,
)
from wmbench.report.tokens import split

EVERY = list(catalogue.FIGURES)


def plotted(panel):
    """By series: each defined point, with its row's name if it has one."""
    rows = panel.y.rows
    return {
        series.label: [
            (p.x.value, rows[int(p.y.value)] if rows else p.y.value)
            for p in series.points
            if p.defined
        ]
        for series in panel.series
    }


def test_tpr_is_each_attacks_share_above_each_threshold(tmp_path):
    attacks = {"wash": [sample(9.0)], "bira": [sample(score) for score in (0, 1.9, 1.95, 3)]}
    [[panel]] = tpr.chart(stored(tmp_path, attacks)).groups
    assert plotted(panel) == {
        f"at {fpr}% FPR": [(1, "none"), (share, "bira"), (1, "wash*")]
        for fpr, share in ((1, 0.25), (5, 0.5), (10, 0.75))
    }


def test_best_f1_weighs_the_classes_equally(tmp_path):
    run = stored(tmp_path, {"bira": [sample(-1.0)] * 4})  # 4 against 100 would give 0.07
    [[panel]] = best_f1.chart(run).groups
    assert plotted(panel)[""] == [(1, "none"), (pytest.approx(2 / 3), "bira")]


def test_quality_keeps_watermarks_and_measures_apart(tmp_path):
    cells = {
        "kgw/bira": {"similarity": around(0.5), "judge": around(3)},
        "exp/bira": {"similarity": around(0.75), "judge": Estimate(reason="no answer")},
    }
    groups = quality.chart(scene(tmp_path, {"bira": bira()}, cells, ["kgw", "exp"])).groups
    found = {(p.x.label, p.title): plotted(p)[""] for group in groups for p in group if p.points}
    assert found == {
        ("Similarity", "kgw"): [(0.5, "bira")],
        ("Similarity", "exp"): [(0.75, "bira")],
        ("Judge", "kgw"): [(3, "bira")],
    }


def test_gated_asr_falls_with_the_cutoff_and_leaves_generation_out(tmp_path):
    rewrites = [sample(metrics={"similarity": value}) for value in (0.55, 0.65, 0.75, 0.85)]
    [[panel]] = cutoff.chart(stored(tmp_path, {"bira": rewrites, "wash": [sample()]})).groups
    assert plotted(panel) == {"bira": [(0.5, 1), (0.6, 0.75), (0.7, 0.5), (0.8, 0.25), (0.9, 0)]}


def test_lengths_are_in_numeric_order_and_undefined_ones_are_left_out(tmp_path):
    figures = {"tpr@1%:100": around(0.75), "tpr@1%:25": around(0.25), "tpr@1%:200": Estimate()}
    run = scene(tmp_path, {"bira": bira()}, {"kgw/bira": figures | {"tpr@1%": around(0.5)}})
    assert plotted(length.chart(run).groups[0][0]) == {"bira": [(25, 0.25), (100, 0.75)]}


def test_the_bounds_shown_are_those_behind_the_percentile(tmp_path):
    def bound(value):
        return Bound(status="exact", paper=value, azuma=0.01, kl=0.01)

    samples = [sample(bound=bound(0.5)), sample(bound=bound(0.25)), sample()]
    samples += [failed("empty", bound=bound(1)), sample(None, bound=bound(1))]
    run = stored(tmp_path, {"bira": samples, "swap": [sample()]})
    [series] = bounds.chart(run).groups[0][0].series
    assert (series.label, series.distribution) == ("bira", [0.25, 0.5])
    assert [(p.x, p.y.value) for p in series.points] == [(run.cells[1].metrics["bound_p90"], 0.9)]


def test_random_selection_is_paired_only_where_all_else_is_equal(tmp_path):
    attacks = {
        "a": bira(selection="random"),
        "b": bira(),
        "other q": bira(q=0.25, selection="random"),
        "other plugin": bira(name="bira-adaptive"),
        "c": bira(beta=-4.0),
        "other window": bira(beta=-4.0, selection="random", window="whole"),
    }
    cells = {f"kgw/{a}": {"asr_gated": around(i / 8)} for i, a in enumerate(attacks, start=1)}
    [gated], _ = selection.chart(scene(tmp_path, attacks, cells)).groups
    row = "bira, window sentences, beta -2, q 0.5"
    assert plotted(gated) == {"guided by surprisal": [(0.25, row)], "random": [(0.125, row)]}


def traded(folder, attacks):
    cells = {
        f"kgw/{label}": {"similarity": around(i / 8), "asr_calibrated": around(i / 16)}
        for i, label in enumerate(attacks, start=1)
    }
    return trade_off.chart(scene(folder, attacks, cells)).groups[0][0]


def test_the_trade_off_runs_along_beta_with_a_line_for_each_q(tmp_path):
    attacks = {"a": bira(-2.0), "b": bira(-10.0), "c": bira(-2.0, q=0.25), "v": vanilla()}
    panel = traded(tmp_path, attacks | {"w": vanilla(window="whole")})
    assert plotted(panel) == {
        "v (beta 0)": [(0.5, 0.25)],
        "bira, q 0.5": [(0.25, 0.125), (0.125, 0.0625)],
        "bira, q 0.25": [(0.375, 0.1875)],
    }
    assert [point.label for point in panel.series[1].points] == ["-10", "-2"]


def test_the_trade_off_runs_along_q_if_only_that_is_swept(tmp_path):
    [series] = traded(tmp_path, {"a": bira(q=0.75), "b": bira(q=0.25)}).series
    assert (series.label, [p.label for p in series.points]) == ("bira, beta -2", ["0.25", "0.75"])


def test_the_example_is_biras_first_whatever_its_outcome(tmp_path):
    def coloured(cell, index, score, **fields):
        texts = {"source": "ab c", "text": "de"}
        texts["source_colours"] = Colours(ends=[1, 2, 4], marks="-gg")
        texts["text_colours"] = Colours(ends=[1, 2], marks="gr")
        return sample(score, cell=cell, sample=index, **texts, **fields)

    samples = [coloured("kgw/vanilla", 0, 0), coloured("kgw/x", 0, 8, flags=["refused"])]
    samples += [coloured("kgw/x", 1, 9), coloured("kgw/x", 2, 0)]
    chart = example.chart(scene(tmp_path, {"vanilla": vanilla(), "x": bira()}, {}, samples=samples))
    source, text = chart.passages
    assert chart.caption.startswith("Sample 1 of kgw/x,")
    assert source.tokens == [("a", "-"), ("b", "g"), (" c", "g")]
    assert "score 8.00; 2 of 2 counted tokens green" in source.heading
    assert "score 9.00, detected at the scheme's threshold; 1 of 2 counted" in text.heading


@pytest.mark.parametrize(
    ("ends", "marks", "tokens"),
    [
        ([0, 1, 2], "grg", [("", "g"), ("東", "r"), ("a", "g"), ("b", "-")]),
        ([1, 2], "g", [("東ab", "-")]),
        ([1, 9], "gg", [("東ab", "-")]),
        ([2, 1], "gg", [("東ab", "-")]),
    ],
)
def test_colours_never_change_or_drop_text(ends, marks, tokens):
    assert split("東ab", Colours(ends=ends, marks=marks)) == tokens


def test_figures_that_do_not_apply_are_left_out(tmp_path, figures):
    figures(*EVERY)
    assert catalogue.gallery_of(stored(tmp_path, {})) == catalogue.Gallery()
    gallery = catalogue.gallery_of(stored(tmp_path, {"bira": [sample()]}, [ASR()]))
    assert (list(gallery.charts), gallery.problems) == (["cutoff"], [])


def test_a_figure_explains_the_marks_that_it_shows(tmp_path, figures):
    figures("tpr", "length")
    attacks = {"wash": plugin("wash"), "dipper-standin(t5)": plugin("dipper-standin")}
    cells = {"kgw/none": {"tpr@1%:50": around(0.5)}, "kgw/wash": {"tpr@1%": around(0.5)}}
    charts = catalogue.gallery_of(scene(tmp_path, attacks, cells)).charts
    threat, stand_in = charts["tpr"].notes
    assert "another threat model" in threat
    assert "not the real attack" in stand_in
    assert {threat, stand_in}.isdisjoint(charts["length"].notes)


def test_mixtures_are_lines_over_n_that_start_at_the_single_provider(tmp_path):
    counts = {"wash(providers=5)": 5, "wash(providers=3)": 3, "wash-shared": 3}
    attacks = {label: plugin("wash", providers=count) for label, count in counts.items()}
    scores = {"none": 9, "wash(providers=5)": 1.5, "wash(providers=3)": 3, "wash-shared": 8}
    cells = {f"kgw/{a}": {"score": around(z), "tpr@5%": around(z / 10)} for a, z in scores.items()}
    cells["kgw/wash(providers=3)"]["tpr_any@5%"] = around(0.75)
    [score], _, [any_provider] = providers.chart(scene(tmp_path, attacks, cells)).groups
    assert plotted(score) == {"wash*": [(1, 9), (3, 3), (5, 1.5)], "wash-shared*": [(1, 9), (3, 8)]}
    assert plotted(any_provider)["wash*"] == [(1, 0.9), (3, 0.75)]
