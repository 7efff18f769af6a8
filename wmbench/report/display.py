"""Progress on standard error: a live line on a terminal, and occasional lines in a log."""

import math
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

from wmbench.report.terminal import wrap
from wmbench.runner.plan import Plan
from wmbench.runner.progress import Monitor, Stage

LOG_EVERY = 20.0
REDRAW_EVERY = 0.1


class Display(Monitor):
    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._live = self._console.is_terminal or self._console.is_jupyter
        self._bar = Progress(
            TimeElapsedColumn(),
            BarColumn(bar_width=14),
            TaskProgressColumn(),
            TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
            ),
            console=self._console,
            transient=True,
            expand=True,
            refresh_per_second=2,
            disable=not self._live,
        )
        self._row = self._bar.add_task("Looking up the models", total=1)
        self._began = self._shown_at = time.monotonic()
        self._shown_stage: Stage | None = None
        self._named: set[str] = set()

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._live:
            self._bar.stop()
        if error is None and self._shown_stage:
            computed, reused = self.calls
            spent = duration(time.monotonic() - self._began, rough=False)
            self._say(f"Done in {spent}: {computed} model calls run, {reused} from the cache.\n")

    def started(self, plan: Plan) -> None:
        task = plan.task
        self._say(
            f"Task {task.name}: {len(plan.watermarks)} x {len(plan.attacks)} cells (watermarks x "
            f"attacks), {task.samples} samples of {task.tokens} tokens. Estimate: about "
            f"{duration(self.total)}, less what is cached. Downloads, key training and "
            "calibration add to that on first use."
        )
        for part, reason in plan.left_out.items():
            self._say(f"Left out: {part}; {reason}.")

    def note(self, detail: str) -> None:
        if self.stage is Stage.PREPARE and detail:
            self._shown_at = -math.inf  # training may be silent for minutes, so name it at once
        super().note(detail)

    def changed(self) -> None:
        now = time.monotonic()
        pause = REDRAW_EVERY if self._live else LOG_EVERY
        loading = self._live and self.activity
        if self.stage is self._shown_stage and now - self._shown_at < pause and not loading:
            return
        self._shown_stage, self._shown_at = self.stage, now
        detail = self.activity or self.detail
        line = self.stage.value + (f": {detail}" if detail else "")
        if self.stage is not Stage.PREPARE:  # its work is not in the estimate
            line = f"{duration(self.seconds_left)} left. {line}"
        if self._live:
            self._bar.update(self._row, completed=self.fraction, description=line)
        elif line not in self._named:
            self._say(f"{self.fraction:4.0%} {line}")
            if self.stage is Stage.PREPARE:  # with no time left to show, a repeat says nothing
                self._named.add(line)

    def _say(self, text: str) -> None:
        self._console.print(wrap(text) + "\n" * text.endswith("\n"))


def duration(seconds: float, rough: bool = True) -> str:
    if seconds < 90:
        return f"{max(5, 5 * round(seconds / 5)) if rough else round(seconds)} s"
    if seconds < 5400:
        return f"{seconds / 60:.{0 if rough else 1}f} min"
    return f"{seconds / 3600:.1f} h"
