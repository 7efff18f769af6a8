import csv
import io
import re
import subprocess
import sys
from collections import Counter
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from metrics.handmade import METRICS, failed, sample, stored

from wmbench.errors import InputError
from wmbench.plugins.metric import Metric
from wmbench.report.formats import render

FORMATS = ("text", "md", "latex", "csv", "html")
HOSTILE = [
    '"><script>alert(1)</script><img src=x>&amp;',
    "[link](target) ![image](x) **bold** `code` ~~gone~~ a|b \\| c",
    r"\input{file} } 100% $x$ a_b & #1 ^^5c \\ \hline",
    '=1+1,"x"\r\n@SUM(A1)\r\x1b[2J\u202e',
    "# heading",
    "- item",
    "1. item",
    "* item",
]


class Extra(Metric):
    def measure(self, pair, ctx):
        return 0.0


def run_with(folder, text):
    """The text is a label, a flag, a figure's name, a reason, an error and a model's output."""
    samples = [
        sample(text=text, source=text, prompt=text, flags=[text], metrics={f"extra_{text}": 1.0}),
        sample(reasons={"judge": f"error: {text}"}),
        failed(error=text),
    ]
    attacks = {text: samples, "other": [sample(reasons={"judge": text})]}
    models = {"generator": {"id": text}}
    row = {"label": text, "attack": text, "values": {text: 1.5}}
    paper = {"source": text, "setting": text, "figure": text, "rows": [row]}
    folder.mkdir()
    run = stored(folder, attacks, [*METRICS, Extra()], watermark=text, models=models)
    run.manifest.task["published"] = paper
    run.cells[0].reason = text  # a note then opens with the cell's label
    return run


@pytest.fixture(params=HOSTILE, ids=range(len(HOSTILE)))
def both(request, tmp_path):
    """The text as it should be read, and a format's report with it and with a harmless one."""
    runs = [run_with(tmp_path / "a", request.param), run_with(tmp_path / "b", "harmless")]
    legible = " ".join(re.sub("[\x1b\u202e]", " ", request.param).split())
    return lambda format: (legible, *(render([run], format) for run in runs))


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.structure, self.texts = [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.structure.append((tag, *(name for name, _ in attributes)))

    def handle_data(self, data):
        self.texts.append(" ".join(re.sub("[\x1b\u202e]", " ", data).split()))


def test_hostile_text_stays_text_in_html(both):
    text, hostile, harmless = both("html")
    assert Page(hostile).structure == Page(harmless).structure
    assert text in Page(hostile).texts


def test_hostile_text_stays_text_in_markdown(both):
    text, *reports = both("md")
    hostile, harmless = map(
        Page, map(MarkdownIt().enable(["table", "strikethrough"]).render, reports)
    )
    assert hostile.structure == harmless.structure
    assert text in hostile.texts


def latex_markup(report):
    """Commands and special characters, less those that only print a character."""
    report = re.sub(r"\\text(backslash|ascii[a-z]+|less|greater|bar)\{\}|\{[][*]\}", "", report)
    tokens = re.findall(r"\\[a-zA-Z]+|\\.|[&%$#_{}^~<>|]", report)
    return Counter(token for token in tokens if not re.fullmatch(r"\\[&%$#_{}]", token))


def test_hostile_text_stays_text_in_latex(both):
    _, hostile, harmless = both("latex")
    assert latex_markup(hostile) == latex_markup(harmless)
    assert not re.search(r"\\\\\s*[*[]", hostile)


def test_hostile_text_stays_one_field_and_no_formula_in_csv(both):
    text, *reports = both("csv")
    hostile, harmless = (list(csv.reader(io.StringIO(report, newline=""))) for report in reports)
    assert list(map(len, hostile)) == list(map(len, harmless))
    assert text in {row[3].removeprefix("'") for row in hostile}
    words = [field for row in hostile for field in (*row[:5], *row[9:])]
    assert not any(field.lstrip().startswith(("=", "+", "-", "@")) for field in words)


@pytest.mark.parametrize("format", ["text", "md", "latex", "csv"])
def test_no_control_character_reaches_the_terminal(tmp_path, format):
    report = render([run_with(tmp_path / "run", "\x1b[2J\r\u202e")], format)
    assert report.replace("\n", "").isprintable()


def test_csv_keeps_full_precision_signs_and_nulls(tmp_path):
    samples = [sample(score, reasons={"judge": "no answer"}) for score in (-9, -9, 5)]
    rows = csv.DictReader(io.StringIO(render([stored(tmp_path, {"bira": samples})], "csv")))
    figures = {row["metric"]: row for row in rows if row["cell"] == "kgw/bira"}
    assert (float(figures["asr"]["value"]), figures["asr"]["n"]) == (2 / 3, "3")
    assert float(figures["score"]["value"]) == pytest.approx(-13 / 3)
    assert (figures["judge"]["value"], figures["judge"]["reason"]) == ("", "no answer")


@pytest.mark.parametrize("format", ["md", "latex", "html"])
def test_a_rate_has_its_interval_and_its_own_count(tmp_path, format):
    samples = [sample()] * 45 + [sample(9.0)] * 5 + [sample(source_score=0.0)] * 10
    report = render([stored(tmp_path, {"bira": samples})], format)
    assert "90 [79, 96] n=50" in report.replace("<small>", "")


@pytest.mark.parametrize("format", FORMATS)
def test_a_run_in_which_everything_failed_is_still_reported(tmp_path, format):
    broken = [sample(None, None, error="source: OSError", source=None, text=None)]
    report = render([stored(tmp_path, {"none": broken, "bira": broken})], format)
    assert ("no samples" if format == "csv" else "OSError") in report


def test_an_unknown_format_is_the_users_error(tmp_path):
    with pytest.raises(InputError, match="latex"):
        render([stored(tmp_path, {})], "latx")


def test_the_report_command_imports_no_model_library(tmp_path):
    stored(tmp_path, {"bira": [sample()]})
    for format in FORMATS:
        command = ["-X", "importtime", "-m", "wmbench", "report", tmp_path, "--format", format]
        done = subprocess.run(
            [sys.executable, *command], capture_output=True, text=True, check=True
        )
        imported = set(re.findall(r"\| +(\w+)", done.stderr))
        assert "bira" in done.stdout
        assert "wmbench" in imported
        assert imported.isdisjoint({"torch", "transformers", "sklearn"})
        assert ("matplotlib" in imported) == (format == "html")
