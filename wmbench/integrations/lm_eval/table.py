"""A comparison as text, for 80 columns."""

from collections.abc import Iterator, Sequence

from wmbench.integrations.lm_eval.records import Comparison, TaskResult
from wmbench.integrations.lm_eval.rows import PLAIN
from wmbench.records import Estimate
from wmbench.report.terminal import WIDTH, wrap

GUIDE = (
    "Brackets are 95% intervals. Differences are paired: every row has the same prompts and "
    "seeds. Scores are the first provider's detector's, on answers long enough to score; "
    "'detected' is at its own threshold. Seconds are a row's share of the batches it ran in."
)
MANY_EMPTY = 0.2
Line = tuple[str, Sequence[str]]


def render(comparison: Comparison) -> str:
    blocks, warnings = [wrap(_caption(comparison))], list(comparison.warnings)
    for task in comparison.tasks:
        if task.shown:
            blocks += [wrap(_title(task)), *_metrics(task), *_detection(task), _cost(task)]
            warnings += _warnings(task)
    notes = [f"Left out: {row}; {reason}." for row, reason in comparison.left_out.items()]
    notes += [f"Warning: {warning}" for warning in warnings]
    blocks += [wrap(GUIDE), "\n".join(wrap(note, "  ") for note in notes)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _caption(comparison: Comparison) -> str:
    settings = comparison.settings
    model, *_ = comparison.rows[PLAIN]["models"]
    sampling = ", ".join(
        f"{name.replace('_', '-')} {value:g}"
        for name, value in settings["sampling"].items()
        if value
    )
    parts = [f"{model['id']} ({model['dtype']}, {model['device']})", sampling]
    parts += ["chat template"] * settings["chat"] + [f"seed {settings['seed']}"]
    parts += [f"{name}: {text}" for name, text in settings["headlines"].items()]
    return f"Task quality: {'; '.join(parts)}."


def _title(task: TaskResult) -> str:
    count = f"all {task.documents} documents"
    if task.documents < task.available:
        count = f"the first {task.documents} of {task.available} documents"
        if task.members:
            count = f"{task.documents} of {task.available} documents, the first of each task"
    members = f" ({len(task.members)} tasks)" if task.members else ""
    shots, tokens = ("/".join(map(str, numbers)) for numbers in (task.shots, task.tokens))
    return f"{task.task}{members}: {count}, {shots}-shot, at most {tokens} tokens"


def _metrics(task: TaskResult) -> Iterator[str]:
    for key in task.rows[PLAIN].metrics:
        lines: list[Line] = []
        for label, row in task.rows.items():
            figure = row.metrics[key]
            steps = {other: _shown(own, "+.3f") for other, own in figure.differences.items()}
            lines.append((label, [_shown(figure, ".3f"), str(figure.n), steps.pop(PLAIN, "")]))
            lines += [(f"  minus {other}", ["", "", step]) for other, step in steps.items()]
        paired = any(cells[2] for _, cells in lines)
        yield _table((_name(key), ["value", "n", f"minus {PLAIN}" * paired]), lines)


def _detection(task: TaskResult) -> Iterator[str]:
    for watermark in task.rows[PLAIN].detection:
        lines: list[Line] = []
        for label, row in task.rows.items():
            if found := row.detection.get(watermark):
                score = [_shown(found.score, ".2f"), str(found.score.n)]
                detected = [_shown(found.detected, ".0%"), str(found.detected.n)]
                lines.append((label, [*score, *detected, f"{found.scored_tokens:.1f}"]))
        headings = ["mean score", "n", "detected", "n", "tokens"]
        yield _table((f"{watermark} detector", headings), lines)


def _cost(task: TaskResult) -> str:
    lines: list[Line] = []
    for label, row in task.rows.items():
        changed = ["", ""] if label == PLAIN else [_shown(row.changed, ".0%"), str(row.changed.n)]
        counts = map(str, (row.empty, row.truncated, row.calls))
        lines.append((label, [*changed, *counts, f"{row.seconds:.1f}"]))
    headings = [f"unlike {PLAIN}", "n", "empty", "cut off", "calls", "seconds"]
    return _table(("answers", headings), lines)


def _warnings(task: TaskResult) -> Iterator[str]:
    if (plain := task.rows[PLAIN]).empty > MANY_EMPTY * plain.calls:
        yield (
            f"on {task.task}, {plain.empty} of {plain.calls} plain answers are empty. An "
            "instruction-tuned model may need --chat; also check the task's stop strings."
        )
    for watermark in task.rows[PLAIN].detection:
        gain = task.rows[watermark].detection[watermark].score.differences[PLAIN]
        if gain.low is None or gain.low <= 0:
            yield (
                f"on {task.task}, {watermark}'s answers do not score measurably above plain ones. "
                "They carry little of the mark, so their quality says little about its cost."
            )
    for key in task.rows[PLAIN].metrics:
        if all(row.metrics[key].value == 0 for row in task.rows.values()):
            yield f"on {task.task}, {_name(key)} is 0 in every row, so no cost can show."


def _name(key: str) -> str:
    metric, _, extraction = key.rpartition(",")
    return metric if extraction == "none" else f"{metric} ({extraction})"


def _shown(figure: Estimate, spec: str) -> str:
    if figure.value is None:
        return "undefined"
    if figure.low is None or figure.high is None:
        return f"{figure.value:{spec}} [none]"
    low, high = (format(end, spec).removesuffix("%") for end in (figure.low, figure.high))
    return f"{figure.value:{spec}} [{low}, {high}]"


def _table(heading: Line, body: Sequence[Line]) -> str:
    """A name too long for its column takes a line of its own."""
    lines = [heading, *body]
    widths = [2 + max(map(len, column)) for column in zip(*(c for _, c in lines), strict=True)]
    room = WIDTH - sum(widths)
    first = max((len(n) for n, _ in lines if len(n) <= room and n.isascii()), default=0)
    text = []
    for index, (name, cells) in enumerate(lines):
        if len(name) > first or not name.isascii():
            text.append(wrap(name, "    "))
            name = ""
        line = (name.ljust(first) + "".join(map(str.rjust, cells, widths))).rstrip()
        text.append(line if room >= 0 else wrap("  " + "  ".join(cells), "    "))
        if index == 0:
            text.append("-" * min(WIDTH, first + sum(widths)))
    return "\n".join(text)
