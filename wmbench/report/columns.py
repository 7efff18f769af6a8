"""How each figure is headed and written, in every format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wmbench.records import CellResult, Estimate

MISSING = "-"
NOT_REACHED = "not reached"


class Table(NamedTuple):
    """One beside the main tables, as plain text that each format escapes."""

    title: str
    caption: str
    headings: list[str]
    """Two for names, and then one for each value."""
    groups: list[list[list[str]]]
    """Rows that belong together."""
    notes: list[str]

    @property
    def rows(self) -> list[list[str]]:
        return [row for group in self.groups for row in group]


@dataclass(frozen=True)
class Column:
    figure: str
    heading: str
    style: str = ".2f"
    """A format specification; "%" is a rate in whole per cent."""

    def number(self, value: float | None) -> str:
        if value is None:
            return "?"
        if self.style == "%":
            return _per_cent(value)
        written = format(value, self.style)
        # A small bound is not a probability of zero.
        vanished = self.figure.startswith("bound") and value > 0 and float(written) == 0
        if vanished or (abs(value) >= 1e5 and self.style.endswith("f")):
            written = f"{value:.0e}" if vanished else f"{value:.1e}"
        return re.sub(r"e\+?(-?)0*(?=\d)", r"e\1", written)

    def estimate(self, cell: CellResult) -> Estimate:
        return cell.metrics.get(self.figure, Estimate())

    def value(self, cell: CellResult) -> str:
        if (found := self.estimate(cell)).value is None:
            return NOT_REACHED if not_reached(found) else MISSING
        return self.number(found.value)

    def interval(self, cell: CellResult) -> str:
        found = self.estimate(cell)
        if found.value is None or self.figure == "seconds":  # one machine's, on one day
            return ""
        low, high = found.low, found.high
        if self.style == "%" and 0.05 < found.value < 0.95 and low is not None and high is not None:
            low, high = low * (low >= 0.005), high if high <= 0.995 else 1  # outward, not 99.96
        return f"[{self.number(low)}, {self.number(high)}]"

    def count(self, cell: CellResult) -> str:
        """Its own n, where that is not the row's."""
        found = self.estimate(cell)
        return "" if found.value is None or found.n == cell.n else f"n={found.n}"

    def full(self, cell: CellResult) -> str:
        return " ".join(filter(None, (self.value(cell), self.interval(cell), self.count(cell))))


def not_reached(estimate: Estimate) -> bool:
    """A median beyond the texts' length is a finding, not a gap."""
    return (estimate.reason or "").startswith(NOT_REACHED)


def _per_cent(rate: float) -> str:
    """99.96% is not 100%, and one false positive in 5,000 is not none."""
    for decimals in range(7):
        written = f"{100 * rate:.{decimals}f}"
        if float(written) not in (0, 100) or not 0 < rate < 1:
            break
    return written


def _rates(*pairs: tuple[str, str]) -> list[Column]:
    return [Column(figure, f"{heading} %", "%") for figure, heading in pairs]


SECTIONS = {
    "Attack success": [
        *_rates(
            ("asr_gated", "Gated ASR"),
            ("asr_conditional", "Conditional ASR"),
            ("asr_calibrated", "Calibrated ASR"),
            ("asr", "Raw ASR"),
            ("clean_tpr", "Clean TPR"),
            ("fpr@1%", "Measured FPR"),
        ),
        Column("scored_tokens", "Scored tokens", ".0f"),
        Column("bound_p90", "Bound, 90th pct", ".3f"),
        Column("calls", "Model calls", ".0f"),
        Column("seconds", "Seconds", ".3g"),
    ],
    "Detection": [
        Column("score", "Mean score"),
        *_rates(*((f"tpr@{rate}%", f"TPR at {rate}% FPR,") for rate in (1, 5, 10))),
        *_rates(("tpr_any@5%", "TPR of any provider at 5% FPR,")),
        Column("auroc", "AUROC", ".3f"),
        Column("best_f1", "Best F1"),
        Column("best_f1_balanced", "Best F1, balanced"),
    ],
    "Quality": [
        *_rates(("gate_pass", "Passes gate")),
        Column("similarity", "Similarity"),
        Column("judge", "Judge"),
        Column("self_bleu", "Self-BLEU"),
        Column("perplexity", "Perplexity", ".1f"),
        Column("perplexity_ratio", "Perplexity / source's"),
        Column("perplexity_plain", "Unwatermarked perplexity", ".1f"),
    ],
    "Entailment": [
        Column("nli", "NLI, weaker direction"),
        Column("nli_forward", "Source entails rewrite"),
        Column("nli_backward", "Rewrite entails source"),
        *_rates(("nli_truncated", "Pairs truncated")),
    ],
    "Tokens to detect": [
        Column("tokens_to_detect", "Median tokens to detect", ".0f"),
        *_rates(
            ("never_crossed", "Never detected at any length"),
            ("fpr_sequential", "FPR of repeated looks"),
        ),
        Column("tokens_to_detect_any", "Median tokens, any provider", ".0f"),
        *_rates(
            ("never_crossed_any", "Never detected by any provider"),
            ("fpr_sequential_any", "FPR of repeated looks, any provider"),
        ),
    ],
    "Writing, judged against the prompt": [
        Column("writing", "Rating"),
        Column("writing_plain", "Unwatermarked rating"),
    ],
    "Gap to the unwatermarked distribution": [
        Column("mixture_gap", "Largest gap", ".3f"),
        Column("mixture_tv", "Total variation", ".3f"),
    ],
    "Water-Probe: a test of the service, not of a text": [
        Column("water_probe_sim", "Similarity"),
        Column("water_probe_z", "z", ".1f"),
        Column("water_probe_sim_unmarked", "Similarity, unmarked"),
        Column("water_probe_z_unmarked", "z, unmarked", ".1f"),
    ],
    "Colours that the attack guessed": _rates(
        ("green_precision", "Precision"),
        ("green_share", "Precision by chance"),
        ("green_recall", "Recall"),
    ),
    "Outcomes": _rates(
        ("never_detected", "Source never detected"),
        ("still_detected", "Still detected"),
        ("evaded", "Evaded"),
        ("evaded_but_ruined", "Evaded but ruined"),
    ),
    "False positives on held-out negatives": _rates(
        ("fpr", "At the scheme's threshold"),
        *((f"fpr@{rate}%", f"At a nominal {rate}%,") for rate in (1, 5, 10)),
    ),
}
BY_FIGURE = {column.figure: column for section in reversed(SECTIONS.values()) for column in section}
_NO_COLUMN = re.compile(
    r"asr_gated@|[tf]pr_any@|tpr@\d+%:|bound_(azuma|kl)_p90"
    r"|(tokens_to_detect|never_crossed|fpr_sequential)_each:"
)


def present(columns: Sequence[Column], cells: Sequence[CellResult]) -> list[Column]:
    return [column for column in columns if any(column.figure in cell.metrics for cell in cells)]


def plugin_columns(cells: Sequence[CellResult]) -> list[Column]:
    """The figures of metrics that are not built in."""
    names = dict.fromkeys(name for cell in cells for name in cell.metrics)
    others = [n for n in names if n not in BY_FIGURE and not _NO_COLUMN.match(n)]
    return [Column(name, name, ".4g") for name in others]


def sections(cells: Sequence[CellResult]) -> dict[str, list[Column]]:
    found = {title: present(columns, cells) for title, columns in SECTIONS.items()}
    found["Other metrics"] = plugin_columns(cells)
    return {title: columns for title, columns in found.items() if columns}
