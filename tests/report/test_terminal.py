import re

import pytest
from metrics.handmade import GOOD, METRICS, failed, sample, stored
from rich.cells import cell_len

from wmbench.plugins.metric import Metric
from wmbench.records import Bound
from wmbench.report.columns import BY_FIGURE
from wmbench.report.formats import render

LONG = "x" * 130


class WordsChanged(Metric):
    def measure(self, pair, ctx):
        return 0.0


def row(text, attack):
    return next(line for line in text.splitlines() if line.startswith(f" {attack} ")).split()[1:]


def widest(perplexity):
    """500 samples whose rates all need decimals."""
    values = {"perplexity": perplexity, "similarity": -0.5}
    bound = Bound(status="exact", paper=1e-200, azuma=0, kl=0)
    usual = sample(metrics=values, bound=bound, scored_tokens=99_999)
    return [usual] * 497 + [sample(), sample(9.0), sample(source_score=0.0)]


SCENES = {
    "sweep": {"attacks": {f"bira[beta=-{b},window=sentences]": [sample()] for b in (2, 4)}},
    "long names": {"attacks": {LONG: [failed(error=LONG)]}, "watermark": LONG},
    "500 samples": {"attacks": {"ninechars": widest(25.0)}},
    "huge perplexity": {"attacks": {"ninechars": widest(1e300)}},
    "wide characters": {
        "attacks": {"改写改写改写改写": widest(25.0), "b": [failed(error="a" + "错误" * 100)]},
        "watermark": "水印" * 50,
    },
    "plugin figure": {
        "attacks": {LONG: [sample(metrics={f"words_changed_{LONG}": v}) for v in (-1e99, 1e98)]},
        "metrics": [*METRICS, WordsChanged()],
    },
}


@pytest.mark.parametrize("scene", SCENES)
def test_no_line_exceeds_80_columns_and_no_figure_is_dropped(tmp_path, scene):
    text = render([stored(tmp_path, **SCENES[scene])], "text")
    assert max(map(cell_len, text.splitlines())) <= 80
    assert all(heading in text for heading in ("AUROC", "scored", "judge", "PPL", "p90"))


def test_a_row_holds_the_figures_under_their_headings(tmp_path):
    bound = Bound(status="exact", paper=0.25, azuma=0.1, kl=0.1)
    samples = [sample(score, bound=bound) for score in (1, 1, 3, 5)]
    text = render([stored(tmp_path, {"bira": samples})], "text")
    expected = "50 [15,85] 4 75 50 1.00 100 0.90 4.0 20 0.25"
    assert row(text, "bira") == expected.split()
    assert "attack [95% CI] n ASR% @1% AUROC scored sim. judge PPL p90" in " ".join(text.split())
    assert "kgw: clean TPR 100% (8/8), measured FPR 0% (0/100)" in text


def test_both_denominators_are_shown_where_they_differ(tmp_path):
    run = stored(tmp_path, {"bira": [sample()] * 3 + [sample(source_score=0.0)] * 2})
    assert row(render([run], "text"), "bira")[2] == "3/5"


def test_rows_rank_by_gated_asr_with_the_other_threat_model_last(tmp_path):
    ruinous = [sample(flags=["degenerate"])] * 3 + [sample()]
    attacks = {
        "wash": [sample()],
        "unknown": [sample(reasons={"similarity": "error: OSError"})],
        "ruinous": ruinous,
        "good": [sample(), sample(9.0)],
    }
    text = render([stored(tmp_path, attacks)], "text")
    order = re.findall(r"^ (\S+)", text, re.MULTILINE)
    assert order == ["none", "good", "ruinous!", "unknown", "wash*"]


@pytest.mark.parametrize(
    ("figure", "value", "written"),
    [
        ("asr", 0.0, "0"),
        ("asr", 1.0, "100"),
        ("asr", 499 / 500, "99.8"),
        ("asr", 4999 / 5000, "99.98"),
        ("fpr", 1 / 5000, "0.02"),
        ("bound_p90", 2e-7, "2e-7"),
        ("bound_p90", 0.0, "0.000"),
        ("perplexity", 1.23e10, "1.2e10"),
        ("perplexity", GOOD["perplexity"], "20.0"),
    ],
)
def test_rounding_never_turns_nearly_into_exactly(figure, value, written):
    assert BY_FIGURE[figure].number(value) == written
