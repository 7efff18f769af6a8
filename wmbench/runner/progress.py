"""How much work a run is, and how much of it is left."""

from __future__ import annotations

import time
from enum import Enum

from wmbench.models.api.model import ApiModel
from wmbench.models.hardware import flops
from wmbench.models.model import Model
from wmbench.models.session import Observer, Session
from wmbench.plugins.base import Plugin
from wmbench.runner.plan import Plan

# The share of its peak matrix speed that a device reaches over a whole run, roughly.
EFFICIENCY = {"cpu": 0.4, "cuda": 0.05}
# A guess at one API request's tokens a second, read and written. The pace so far corrects it.
API_SPEED = 100


class Stage(Enum):
    PREPARE = "Preparing"
    GENERATE = "Generating"
    NEGATIVES = "Scoring negatives"
    ATTACK = "Attacking"
    MEASURE = "Measuring"


def cost(model: Model | ApiModel, tokens: float) -> float:
    """Expected seconds."""
    if isinstance(model, ApiModel):
        return tokens / (API_SPEED * model.settings.concurrency)
    speed = flops(model.device, model.dtype) * EFFICIENCY[model.device.type]
    return 2 * model.parameters * tokens / speed


def estimate(plan: Plan, session: Session, generated_negatives: int) -> dict[Stage, float]:
    """Seconds for each stage with nothing cached, from the workloads that the plugins declare."""
    task = plan.task

    def per_text(plugin: Plugin) -> float:
        uses = plugin.workload().items()
        return sum(cost(session.handle(name), share * task.tokens) for name, share in uses)

    cells = [cell for cell in plan.cells if cell.reason is None]
    detection = {label: per_text(scheme) for label, scheme in plan.watermarks.items()}
    texts = task.samples * (len(plan.watermarks) + 1) + generated_negatives
    negatives = task.negatives.calibration + task.negatives.held_out
    return {
        Stage.PREPARE: 0.0,
        Stage.GENERATE: cost(session.model("generator"), texts * task.tokens)
        + task.samples * sum(detection.values()),
        Stage.NEGATIVES: negatives * sum(detection.values()),
        Stage.ATTACK: task.samples
        * sum(per_text(plan.attacks[c.attack]) + detection[c.watermark] for c in cells),
        Stage.MEASURE: task.samples * len(cells) * sum(map(per_text, plan.metrics.values())),
    }


class Monitor(Observer):
    """Keeps the account of a run's progress. A display overrides `started` and `changed`."""

    def __init__(self) -> None:
        self.planned: dict[Stage, float] = {}
        self.stage = Stage.PREPARE
        self.detail = self.activity = ""
        self.calls = (0, 0)
        """At the end: how many model calls were run, and how many came from the cache."""
        self._done = dict.fromkeys(Stage, 0.0)
        self._computed = self._computing = 0.0
        self._last = time.monotonic()

    def start(self, plan: Plan, planned: dict[Stage, float]) -> None:
        self.planned = planned
        self.started(plan)

    def started(self, plan: Plan) -> None: ...

    def changed(self) -> None: ...

    def begin(self, stage: Stage) -> None:
        self.stage = stage
        self.note("")

    def note(self, detail: str) -> None:
        self.detail = detail
        self.changed()

    def doing(self, activity: str) -> None:
        self.activity, self._last = activity, time.monotonic()
        self.changed()

    def worked(self, model: Model | ApiModel, tokens: int, cached: bool) -> None:
        seconds, now = cost(model, tokens), time.monotonic()
        self._done[self.stage] += seconds
        if not cached:
            self._computed += seconds
            self._computing += now - self._last
        self._last = now
        self.changed()

    @property
    def total(self) -> float:
        return sum(self.planned.values())

    @property
    def _remaining(self) -> float:
        stages = list(self.planned)
        later = sum(self.planned[stage] for stage in stages[stages.index(self.stage) + 1 :])
        planned = self.planned[self.stage]
        return later + max(planned - self._done[self.stage], 0.03 * planned)

    @property
    def fraction(self) -> float:
        # The two sums round differently, which can leave a hair below 0.
        return max(0.0, 1 - self._remaining / self.total) if self.total else 0.0

    @property
    def seconds_left(self) -> float:
        """The estimate, corrected by the pace so far once there is enough of it to trust."""
        prior = 0.1 * self.total + 1e-9
        return self._remaining * (self._computing + prior) / (self._computed + prior)
