"""Published values and paired differences."""

import csv
import io

import pytest
from report.scenes import around, bira, plugin, scene
from report.test_warnings import plain
from rich.cells import cell_len

from wmbench.records import Comparison, Estimate, PooledComparison
from wmbench.report import comparisons, published
from wmbench.report.formats import render

PAPER = {
    "source": "Someone (2026), Table 1",
    "setting": "Big-1B, 500 prompts",
    "figure": "asr",
    "rows": [
        {"label": "DIPPER-1", "attack": "dipper-1", "values": {"kgw": 93.8, "sir": 55.6}},
        {"label": "BIRA, 8B", "attack": "bira", "values": {"kgw": 99.95, "sir": 100.0}},
        {"label": "BIRA, 70B", "attack": "bira", "values": {"kgw": 99.4}},
    ],
}
STAND_IN = "dipper-standin(t5)"


def beside_paper(folder, watermarks=("exp", "kgw"), paper=PAPER):
    attacks = {
        STAND_IN: plugin("dipper-standin", rewriter="t5"),
        "bira(beta=-2)": bira(),
        "bira-adaptive": bira(name="bira-adaptive", rewriter="other/model"),
        "wash": plugin("wash"),
    }
    cells = {f"{w}/bira(beta=-2)": {"asr": around(0.625, n=7)} for w in watermarks}
    cells[f"kgw/{STAND_IN}"] = {"asr": around(0.875), "notes": ["weak_attack"]}
    return scene(folder, attacks, cells, watermarks, task={"published": paper})


def test_measured_rows_name_their_rewriter_and_stand_by_the_same_attack(tmp_path):
    table = published.table(beside_paper(tmp_path))
    assert table.headings[2:] == ["kgw", "sir"]
    assert table.groups == [
        [["Published", "DIPPER-1", "93.8", "55.6"]],
        [
            ["Measured", "bira(beta=-2), small/rewriter", "62 [50, 69] n=7", "-"],
            ["Published", "BIRA, 8B", "99.95", "100.0"],
            ["Published", "BIRA, 70B", "99.4", "-"],
        ],
        [["Measured", STAND_IN, "88! [75, 94] n=8", "-"]],
        [["Measured", "bira-adaptive, other/model", "-", "-"]],
    ]


def test_a_swept_watermark_takes_no_published_value(tmp_path):
    table = published.table(beside_paper(tmp_path, ["kgw(delta=1)"]))
    assert table.headings[2:] == ["kgw", "kgw(delta=1)", "sir"]
    assert [row[2:4] for row in table.groups[1][:2]] == [["-", "62 [50, 69] n=7"], ["99.95", "-"]]


def test_counting_repeats_once_is_noted(tmp_path):
    run = beside_paper(tmp_path)
    assert not any("count_repeats" in note for note in published.table(run).notes)
    run.manifest.watermarks["kgw"].parameters["count_repeats"] = False
    assert "count_repeats is off for kgw" in plain(render([run], "text"))


@pytest.mark.parametrize("format", ["text", "md", "latex", "html"])
def test_every_format_says_what_is_published_and_ranks_none_of_it(tmp_path, format):
    text = plain(render([beside_paper(tmp_path)], format))
    assert "Published rows are from Someone (2026), Table 1 (Big-1B, 500 prompts)" in text
    assert "bira(beta=-2), small/rewriter" in text
    assert text.count("99.95") == 1
    assert "Published" in text[: text.index("BIRA, 8B")][-40:]


def test_csv_keeps_published_values_apart_and_in_the_same_unit(tmp_path):
    rows = list(csv.DictReader(io.StringIO(render([beside_paper(tmp_path)], "csv"))))
    theirs = [row for row in rows if row["origin"] == "published"]
    assert [row["value"] for row in theirs] == ["0.938", "0.556", "0.9995", "1.0", "0.994"]
    assert {(row["metric"], row["cell"], row["n"]) for row in theirs} == {("published_asr", "", "")}
    assert theirs[0]["caption"] == "Someone (2026), Table 1. Big-1B, 500 prompts."
    [ours] = [row for row in rows if (row["cell"], row["metric"]) == ("kgw/bira(beta=-2)", "asr")]
    assert [ours[k] for k in ("value", "origin", "rewriter")] == [
        "0.625",
        "measured",
        "small/rewriter",
    ]


def test_a_wide_published_table_fits_the_terminal_whole(tmp_path):
    values = {f"w{i}": i + 0.125 for i in range(14)} | {"kgw": 1.5, "水印" * 50: 2.5}
    paper = PAPER | {"rows": [{"label": "x" * 130, "attack": "bira", "values": values}]}
    text = render([beside_paper(tmp_path, paper=paper)], "text")
    lines = text.splitlines()
    assert max(map(cell_len, lines)) <= 80
    assert set(map(str, values.values())) <= set(text.split())
    heading, row = (next(line for line in lines if word in line) for word in (" w12", " 12.125"))
    assert heading.index("w12") + len("w12") == row.index("12.125") + len("12.125")


@pytest.fixture
def compared(tmp_path):
    def against(cell, difference):
        return {
            "comparisons": [Comparison(against=cell, figure="asr_gated", difference=difference)]
        }

    cells = {
        "kgw/b": against("kgw/a", Estimate(value=0.25, low=-0.001, high=0.5, n=8)),
        "exp/b": against("exp/a", Estimate(reason="no prompt counts")),
    }
    difference = Estimate(value=-0.5, low=-1, high=0, n=7)
    pooled = PooledComparison(
        attack="b", against="a", figure="asr_gated", difference=difference, watermarks=["kgw"]
    )
    attacks = {"a": plugin("a"), "b": plugin("b")}
    return scene(tmp_path, attacks, cells, ["kgw", "exp"], pooled=[pooled])


def test_differences_keep_their_sign_and_their_watermarks(compared):
    [table] = comparisons.tables(compared)
    assert dict(zip(table.headings, *table.rows, strict=True)) == {
        "Attack": "b",
        "Minus": "a",
        "Pooled": "-50 [-100, 0] n=7, on kgw only",
        "kgw": "+25 [-0.1, +50] n=8",
        "exp": "-",
    }


@pytest.mark.parametrize("format", ["md", "html"])
def test_differences_are_shown(compared, format):
    text = plain(render([compared], format).replace("<small>", ""))
    assert "+25 [-0.1, +50] n=8" in text
    assert "b - a (exp): no prompt counts." in text
