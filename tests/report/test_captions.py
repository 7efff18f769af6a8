"""Each table can be copied out alone."""

import csv
import io
import re

import pytest
from report.scenes import MODELS, around, bira, plugin, scene
from report.test_side_tables import PAPER
from report.test_warnings import plain

from wmbench.records import Comparison
from wmbench.report.captions import caption
from wmbench.report.formats import render

SECTION = {"md": r"\n## ", "html": "<h2>", "latex": r"\\begin\{table\*\}"}
TABLE = {"md": "|:--", "html": "<table>", "latex": "tabular"}
NAMED = [
    "8 samples",
    "generator small/generator, rewriter small/rewriter",
    "bira: beta -2, window sentences",
    "wash: providers 3",
    "rewriter a/t5",
]
STAND_IN = "imitation is a stand-in, not the real attack: its figures are not those of dipper."


@pytest.fixture
def run(tmp_path):
    attacks = {
        "bira": bira(),
        "imitation(a/t5)": plugin("imitation", ["rewriter"], rewriter="a/t5"),
        "wash": plugin("wash", ["providers"], providers=3),
    }
    figures = dict.fromkeys(["asr", "nli", "tokens_to_detect", "tpr@1%:50"], around(0.5))
    versus = Comparison(against="kgw/bira", figure="asr_gated", difference=around(0.25))
    cells = {"kgw/bira": figures, "kgw/imitation(a/t5)": {"comparisons": [versus]}}
    task = {"published": PAPER, "stand_ins": {"dipper": "imitation", "sira": None}}
    return scene(tmp_path, attacks, cells, task=task)


@pytest.mark.parametrize(("format", "count"), [("md", 6), ("html", 6), ("latex", 2)])
def test_every_table_has_the_settings_and_the_stand_ins_footnote(run, format, count):
    sections = re.split(SECTION[format], render([run], format))
    tables = [plain(section) for section in sections if TABLE[format] in section]
    assert len(tables) == count
    assert all(words in table for table in tables for words in [*NAMED, STAND_IN])


def test_the_terminal_and_csv_have_them_too(run):
    rows = csv.DictReader(io.StringIO(render([run], "csv")))
    lines = {row["attack"]: row["caption"] for row in rows}
    for text in (plain(render([run], "text")), lines["imitation"]):
        assert all(words in text for words in [*NAMED, STAND_IN])
    assert STAND_IN not in lines["bira"]


def test_lengths_and_single_providers_make_no_column(run):
    run.cells[1].metrics |= dict.fromkeys(["tpr@5%:50", "never_crossed_each:2"], around(0.5))
    assert not re.search("tpr@|each:", render([run], "md") + render([run], "text"))


def test_a_sweep_states_what_its_rows_share_once(tmp_path):
    attacks = {f"bira(beta={b},q={q})": bira(float(b), q) for b in (-2, -4) for q in (0.25, 0.5)}
    assert "Settings: bira: beta -2 / -4, window sentences." in caption(
        scene(tmp_path, attacks, {})
    )


def test_a_calibrated_beta_is_given_for_each_row(tmp_path):
    attacks = {"bira(q=0.25)": bira(-3.0, 0.25), "bira(q=0.5)": bira(-5.0, 0.5)}
    expected = "bira: window sentences; bira(q=0.25): beta -3; bira(q=0.5): beta -5."
    assert expected in caption(scene(tmp_path, attacks, {}))


def test_every_model_is_named_once(tmp_path):
    models = MODELS | {"api:big": {"id": "api:big", "usage": {"calls": 3}}, "b/c": {"id": "b/c"}}
    text = caption(scene(tmp_path, {"bira": bira(rewriter="api:big")}, {}, models=models))
    assert "bira: beta -2, window sentences, rewriter api:big" in text
    assert [text.count(model["id"]) for model in models.values()] == [1] * 4


def test_negatives_without_text_are_not_counted(run):
    for negative in run.negatives[99:102]:
        negative.text = ""
    assert "Negatives: 197 human, of which 98 are held out." in caption(run)
