"""The contract of a metric: a value for each sample, a figure for each cell, or both."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from wmbench.errors import describe
from wmbench.lazy import np
from wmbench.plugins.base import Plugin
from wmbench.plugins.intervals import mean
from wmbench.records import CellSpec, Check, Estimate, Negative, Probe, Sample

if TYPE_CHECKING:
    from wmbench.models.client import ModelClient
    from wmbench.models.outlook import Outlook
    from wmbench.models.session import Session

Values = float | Mapping[str, float] | None
Series = Mapping[str, Sequence[float]]
Result = TypeVar("Result")
NO_SERVICE = "the attack's text is not a plain draw from providers, so there is no service to test"


class Undefined(Exception):
    """Raise this, with the reason, where a metric has no value."""


def reason_for(error: Exception) -> str:
    return str(error) if isinstance(error, Undefined) else f"error: {describe(error)}"


def or_reason(figure: Callable[[], Estimate]) -> Estimate:
    """Each on its own, so that a figure is null only for want of something that it needs."""
    try:
        return figure()
    except Undefined as reason:
        return Estimate(reason=str(reason))


@dataclass(frozen=True)
class Rate:
    """A share of a cell's samples, at a threshold that is calibrated to `fpr`."""

    success: Callable[[float], np.ndarray]
    """For each sample, given the threshold."""
    among: Callable[[float], np.ndarray]
    """Likewise, whether it is in the denominator."""
    fpr: float

    def outcomes(self, threshold: float) -> np.ndarray:
        return self.success(threshold)[self.among(threshold)]


@dataclass(frozen=True)
class Pair:
    """A watermarked text and what an attack made of it."""

    prompt: str
    source: str
    text: str
    plain: str
    """Unwatermarked output for the same prompt."""
    generated: bool
    """The attack wrote a new text from the prompt."""
    service: Callable[[], Outlook] | None = None

    def require_service(self) -> Outlook:
        """The providers that wrote the text: a mixture's, or the control's one."""
        if self.service is None:
            raise Undefined(NO_SERVICE)
        return self.service()

    def require_rewrite(self) -> None:
        if self.generated:
            raise Undefined("the attack writes a new text; it does not rewrite the source")


@dataclass(frozen=True)
class Cell:
    """One watermark under one attack."""

    spec: CellSpec
    samples: Sequence[Sample]
    """Those in the denominator."""
    negatives: Sequence[Negative]
    marked: bool
    """Whether the unattacked texts carry the mark at all."""
    tokens: int
    """The length of the run's texts."""
    probes: Mapping[str, Probe] = field(default_factory=dict)
    _results: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def once(self, work: Callable[..., Result], *arguments: Hashable) -> Result:
        """`work(cell, *arguments)`, kept for the other figures that need it."""
        if (key := (work, arguments)) not in self._results:
            self._results[key] = work(self, *arguments)
        return self._results[key]

    @property
    def generated(self) -> bool:
        return self.spec.access == "providers"

    @cached_property
    def failures(self) -> np.ndarray:
        return np.array([sample.attack_failed for sample in self.samples], dtype=bool)

    @cached_property
    def scores(self) -> np.ndarray:
        """A failed rewrite has its source's score. A failed generation is above any threshold."""
        scores = np.array([sample.score for sample in self.samples], dtype=float)
        return np.where(self.failures & self.generated, np.finfo(float).max, scores)

    @cached_property
    def source_scores(self) -> np.ndarray:
        return np.array([sample.source_score for sample in self.samples], dtype=float)

    def negative_rows(self, split: str, every_provider: bool = False) -> np.ndarray:
        """Under the cell's own key, or the highest under any provider's. NaN where it has none."""
        detectors = self.spec.detectors if every_provider else self.spec.detectors[:1]
        rows = [[n.scores[d] for d in detectors] for n in self.negatives if n.split == split]
        return np.array(rows, dtype=float).reshape(-1, len(detectors)).max(1)

    def negative_scores(self, split: str, every_provider: bool = False) -> np.ndarray:
        """The same without the gaps."""
        scores = self.negative_rows(split, every_provider)
        return scores[~np.isnan(scores)]

    def probe(self, metric: Metric) -> Probe:
        """What that metric's `probe` found."""
        return self.probes.get(metric.name, Probe(reason=f"{metric.name} was not measured"))

    def values(self, name: str) -> list[float]:
        return [value for s in self.samples if (value := s.metrics.get(name)) is not None]

    def why_missing(self, name: str) -> str:
        """The commonest cause. A failed attack is one only where there is no other."""
        worked = [sample for sample in self.samples if not sample.attack_failed]
        reasons = Counter(s.reasons[name] for s in worked or self.samples if name in s.reasons)
        if reasons:
            return reasons.most_common(1)[0][0]
        return f"{name} was not measured" if self.samples else "no samples"


class MetricContext:
    def __init__(self, session: Session, unmarked_texts: Sequence[str], seed: int = 0) -> None:
        self._session = session
        self.unmarked_texts = unmarked_texts
        self.seed = seed
        """It follows from the run's."""

    def model(self, name: str) -> ModelClient:
        """A model by its role ("generator", "rewriter", "judge"), hub id or folder."""
        return self._session.client(name)

    def wrote_the_texts(self, name: str) -> bool:
        return self._session.model(name).checkpoint.revision in self._session.authors


class Metric(Plugin):
    """Define `measure` for a value per sample, or `summarise` for a figure per cell."""

    kind = "metric"
    needs: ClassVar[tuple[str, ...]] = ()
    """Metrics whose per-sample values this one reads. They are added to the run."""
    figures: ClassVar[tuple[str, ...]] = ()
    """Names of its figures by which `--metrics` can also ask for it."""
    limits: ClassVar[tuple[float, float]] = (-float("inf"), float("inf"))
    """The range of its values, which its interval stays within."""

    @property
    def column(self) -> str:
        """The name of its figure in records."""
        return self.name.replace("-", "_")

    def is_named_in(self, figure: str) -> bool:
        """`judge` is named in `judge` and `judge_mass`, but not in `judgement`."""
        return figure.startswith(self.column) and not figure[len(self.column) :][:1].isalnum()

    def check(self, ctx: MetricContext) -> Check | Awaitable[Check | None] | None:
        """Once a run: whether it can be trusted. If not, its values are null."""
        return None

    def measure(self, pair: Pair, ctx: MetricContext) -> Values | Awaitable[Values]:
        """One value, or several by name. Plain or `async`."""
        return None

    @property
    def is_per_sample(self) -> bool:
        return type(self).measure is not Metric.measure

    def probe(self, service: Outlook, ctx: MetricContext) -> Series | Awaitable[Series]:
        """Once a cell: lists of values, from its providers and from no text. Plain or `async`."""
        return {}

    @property
    def probes_services(self) -> bool:
        return type(self).probe is not Metric.probe

    def summarise(self, cell: Cell) -> Mapping[str, Estimate]:
        """Figures by name. By default, the mean of each value that is named after the metric."""
        found = {name for s in cell.samples for name in s.metrics if self.is_named_in(name)}
        return {
            name: self.average(values)
            if (values := cell.values(name))
            else Estimate(reason=cell.why_missing(self.column))
            for name in sorted({self.column, *found})
        }

    def comparable(self, cell: Cell) -> Mapping[str, Rate]:
        """The figures, by name, on which attacks are compared in pairs."""
        return {}

    def prefix_lengths(self, tokens: int) -> Sequence[int]:
        """The lengths at which it needs every text scored, in a run of `tokens` tokens."""
        return ()

    def average(self, values: Sequence[float]) -> Estimate:
        return mean(values, self.limits)
