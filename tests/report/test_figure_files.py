"""The figures in a run's folder and in its page."""

import base64
import re
import subprocess
import sys

import matplotlib
import pytest
from metrics.handmade import sample, stored

from wmbench.records import Colours
from wmbench.report.figures import catalogue, paint
from wmbench.report.formats import render, write_reports


@pytest.fixture
def write(tmp_path, figures):
    figures("cutoff")

    def write(score=0.0, attack="bira"):
        write_reports(stored(tmp_path, {attack: [sample(score)]}))
        return {path.name: path.read_bytes() for path in (tmp_path / "figures").glob("[!.]*")}

    return write


def test_files_are_embedded_and_do_not_depend_on_the_callers_settings(write, tmp_path):
    files = write()
    assert files.keys() == {"cutoff.svg", "cutoff.pdf"}
    assert b"/FontFile2" in files["cutoff.pdf"]
    assert b"/Type3" not in files["cutoff.pdf"]
    page = (tmp_path / "report.html").read_text()
    [(image, alt)] = re.findall(r'<img src="data:image/svg\+xml;base64,(.*?)" alt="(.*?)"', page)
    assert base64.b64decode(image) == files["cutoff.svg"]
    assert "Panels: kgw. Series: bira." in alt

    (tmp_path / "figures" / "cutoff.pdf").unlink()
    with matplotlib.rc_context({"axes.facecolor": "red", "pdf.fonttype": 3}):
        assert write() == files
        assert matplotlib.rcParams["pdf.fonttype"] == 3


def test_only_changed_records_or_files_are_drawn_again(write, tmp_path, monkeypatch):
    drawn = []

    def count(chart, suffixes):
        drawn.append(chart)
        return [dict.fromkeys(suffixes, b"%d" % len(drawn))]

    monkeypatch.setattr(paint, "paint", count)
    assert [write()["cutoff.svg"], write()["cutoff.svg"]] == [b"1", b"1"]
    assert write(score=9.0)["cutoff.svg"] == b"2"
    (tmp_path / "figures" / "cutoff.svg").write_text("edited")
    assert write(score=9.0)["cutoff.svg"] == b"3"


def test_stale_figures_go_and_the_users_files_stay(write, tmp_path):
    write()
    (tmp_path / "figures" / "cutoff-2.pdf").write_text("mine")
    assert write(attack="wash") == {"cutoff-2.pdf": b"mine"}


@pytest.mark.parametrize("stage", ["chart", "paint"])
def test_a_broken_figure_costs_only_itself(write, tmp_path, figures, monkeypatch, caplog, stage):
    def painter(chart, suffixes):
        if broken and "cut-off" in chart.title:
            raise RuntimeError("no ink")
        return [dict.fromkeys(suffixes, b"drawn")]

    figures("cutoff", "tpr")
    monkeypatch.setattr(paint, "paint", painter)
    broken = False
    write()
    broken = True
    if stage == "chart":
        monkeypatch.setitem(catalogue.FIGURES, "cutoff", lambda run: 1 / 0)
    assert write(score=9.0).keys() == {"tpr.svg", "tpr.pdf"}
    page = (tmp_path / "report.html").read_text()
    assert "Gated ASR" in page
    assert all("The figure cutoff could not be drawn" in text for text in (page, caplog.text))
    broken = False
    figures("cutoff", "tpr")
    assert "cutoff.svg" in write(score=9.0)


def test_a_folder_that_cannot_be_made_costs_no_report(write, tmp_path):
    (tmp_path / "figures").write_text("a file")
    write()
    page = (tmp_path / "report.html").read_text()
    assert "could not be written to figures/" in page
    assert "<img" in page


def test_examples_show_each_tokens_colour(tmp_path):
    colours = Colours(ends=[1, 4, 6], marks="-gr")
    page = render(
        [stored(tmp_path, {"bira": [sample(text="a<b> c!", text_colours=colours)]})], "html"
    )
    assert '>a<span class="g">&lt;b&gt;</span><span class="r"> c</span>!</div>' in page


def test_an_unchanged_run_needs_no_matplotlib_and_no_run_needs_pyplot(tmp_path):
    stored(tmp_path, {"bira": [sample()]}, metrics=[])
    script = (
        "import sys; from wmbench.records import Run; from wmbench.report import formats\n"
        "run = Run(sys.argv[1]); run.cells[1].metrics['tpr@1%'] = run.cells[1].metrics['fpr']\n"
        "formats.write_reports(run)\n"
        "print(*sorted({'matplotlib', 'matplotlib.pyplot', 'torch'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, tmp_path]
    imported = [subprocess.check_output(command, text=True).strip() for _ in range(2)]
    assert imported == ["matplotlib", ""]
