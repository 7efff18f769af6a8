"""What reaches the page: the numbers, and labels that stay legible."""

import math
from itertools import combinations

import pytest
from matplotlib.backends.backend_agg import RendererAgg
from report.scenes import around, plugin, scene

from wmbench.records import Estimate
from wmbench.report.figures import length, tpr
from wmbench.report.figures.chart import Axis, Chart, Panel, Passage, Point, Series, exactly, rate
from wmbench.report.figures.paint import pages, paint
from wmbench.report.figures.paint.passages import CELL
from wmbench.report.figures.paint.scales import scale
from wmbench.report.figures.paint.style import PAGE_HEIGHT, PAGE_WIDTH, styled
from wmbench.report.tokens import Token


@pytest.fixture(autouse=True)
def style():
    with styled():
        yield


def drawn(axes, role):
    return [line.get_xydata().tolist() for line in axes.lines if line.get_label() == role]


def written(page):
    return [text.get_text() for text in page.texts]


def one_panel(x, y, *series):
    [page] = pages(Chart("", "", [[Panel("kgw", x, y, series)]]))
    return page, page.axes[0]


def test_a_value_lies_in_its_named_row_with_its_interval_and_n(tmp_path):
    cells = {
        "kgw/none": {"tpr@1%": around(0.75)},
        "kgw/a": {"tpr@1%": Estimate(reason="undefined")},
        "kgw/b": {"tpr@1%": around(0.25, n=6), "notes": ["weak_attack"]},
    }
    [page] = pages(tpr.chart(scene(tmp_path, {"a": plugin("a"), "b": plugin("b")}, cells)))
    [axes] = page.axes
    assert drawn(axes, "points") == [[[0.75, 0]], [[0.25, 2]]]
    assert [line.get_markerfacecolor() == "white" for line in axes.lines] == [False, True]
    ends = [segment[1].tolist() for segment in axes.collections[0].get_segments()]
    assert ends == [[0.625, 0], [0.8125, 0], [0.125, 2], [0.3125, 2]]
    assert [text.get_text() for text in axes.texts] == ["8", "n/a", "6"]
    assert "n = 6\N{EN DASH}8" in written(page)
    assert {float(t.get_text()) / 100: t.get_position()[0] for t in axes.get_xticklabels()} == {
        tick: pytest.approx(tick) for tick in (0, 0.2, 0.4, 0.6, 0.8, 1)
    }
    boxes = {t.get_text(): t.get_window_extent(RendererAgg(1, 1, page.dpi)) for t in page.texts}
    rows = [axes.transData.inverted().transform(boxes[a].p0)[1] for a in ("none", "a", "b")]
    assert list(map(round, rows)) == [0, 1, 2]


def test_an_undefined_point_breaks_its_line():
    values = [around(0.5), Estimate(), around(0.25)]
    points = [Point(exactly(x), y) for x, y in enumerate(values)]
    _, axes = one_panel(Axis("x"), rate("y"), Series("a", 0, points, joined=True))
    [[first, gap, last]] = drawn(axes, "line")
    assert math.isnan(gap[1])
    assert drawn(axes, "points") == [[first, last]] == [[[0, 0.5], [2, 0.25]]]


def test_a_distribution_rises_by_one_sample_at_each_value():
    series = Series("a", 0, [Point(around(0.5), exactly(0.9))], True, [0.1, 0.2, 0.2, 0.6])
    _, axes = one_panel(Axis("x"), rate("y"), series)
    steps = [[0.1, 0], [0.1, 0.25], [0.2, 0.5], [0.2, 0.75], [0.6, 1]]
    assert drawn(axes, "distribution") == [steps]
    assert axes.lines[0].get_drawstyle() == "steps-post"


def test_an_unknown_end_runs_dotted_to_the_edge():
    point = Point(Estimate(value=20, low=10, n=3), exactly(0))
    page, axes = one_panel(Axis("x"), Axis(rows=("a",)), Series("", 0, [point]))
    [bars] = axes.collections
    assert [segment[1][0] for segment in bars.get_segments()] == [10, axes.get_xlim()[1]]
    assert [dashes is None for _, dashes in bars.get_linestyle()] == [True, False]
    assert "no known end" in " ".join(written(page))


@pytest.mark.parametrize(
    ("axis", "values"),
    [
        (Axis(limits=(0, 1)), [-0.25, 0.5]),
        (Axis(), [3.0]),
        (Axis(), [0.71, 0.89]),
        (Axis(log=True), [11.0, 120.0]),
        (Axis(log=True), [2.0, 1e30]),
    ],
)
def test_a_narrow_axis_holds_every_value_and_true_ticks(axis, values):
    found = scale(axis, list(map(exactly, values)), 44)
    assert all(found.limits[0] < value < found.limits[1] for value in [*values, *found.ticks])
    assert 2 <= len(found.ticks) <= 4
    assert list(map(float, found.ticks.values())) == pytest.approx(list(found.ticks))


@pytest.mark.parametrize(("figure", "watermarks"), [(tpr, 1), (tpr, 15), (length, 1), (length, 5)])
def test_many_long_labels_neither_collide_nor_leave_the_page(tmp_path, figure, watermarks):
    labels = [f"bira(beta=-{beta},q=0.25,selection=random)" for beta in range(18)]
    labels.append("W" * 40)
    schemes = [f"kgw(delta={delta},context=4)" for delta in range(watermarks)]
    values = {"tpr@1%": around(0.5), "tpr@1%:50": around(0.5)}
    cells = {f"{w}/{a}": values for w in schemes for a in labels}
    run = scene(tmp_path, {label: plugin("bira") for label in labels}, cells, schemes)
    shown, points = "", 0
    for page in pages(figure.chart(run)):
        renderer = RendererAgg(1, 1, page.dpi)
        boxes = [text.get_window_extent(renderer).padded(-1) for text in page.texts]
        boxes += [axes.bbox for axes in page.axes]
        assert all(page.bbox.contains(*box.p0) and page.bbox.contains(*box.p1) for box in boxes)
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
        assert all(page.get_size_inches() * 72 <= (PAGE_WIDTH + 0.01, PAGE_HEIGHT))
        for axes in page.axes:
            markers = [line.get_marker() for line in axes.lines if line.get_label() == "points"]
            assert len(set(markers)) == len(markers)
            points += sum(map(len, drawn(axes, "points")))
        shown += "".join(written(page))
    assert points == len(cells)
    assert all(label in shown for label in [*labels, *schemes])


def test_labels_stay_text_and_make_no_noise(recwarn, caplog):
    labels = ["_hidden", r"$\nocommand$", "改写 🙂 שלום", "<b>&--\x1b"]
    point = Point(around(0.5), around(0.5))
    series = [Series(label, look, [point]) for look, label in enumerate(labels)]
    chart = Chart("", "", [[Panel("kgw", Axis("x"), Axis("y"), series)]])
    [files] = paint(chart, ["svg", "pdf"])
    assert (list(recwarn), caplog.text) == ([], "")
    assert b"<b>" not in files["svg"]
    assert written(pages(chart)[0])[:4] == [*labels[:3], "<b>&--"]


def test_only_green_tokens_are_underlined_and_each_colour_is_under_its_token():
    tokens = [Token("ab", "g"), Token("東", "r"), Token("\nc", "-"), Token("", "g")]
    [page] = pages(Chart("", "", passages=[Passage("Source", tokens)]))
    line = page.texts[1]
    assert line.get_text() == "ab\N{WHITE SQUARE}\N{PILCROW SIGN}c\N{MIDDLE DOT}"
    left = line.get_position()[0]
    boxes = [path.get_extents() for path in page.artists[0].get_paths()]
    cells = [
        (round((b.x0 - left) / CELL), round((b.x1 - left) / CELL), b.height < 2) for b in boxes
    ]
    assert cells == [(0, 2, False), (0, 2, True), (2, 3, False), (5, 6, False), (5, 6, True)]
