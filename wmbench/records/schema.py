"""What each file of a run holds. docs/records.md describes the same for readers."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

FORMAT = 1
CONTROL = "none"
"""The attack that changes nothing. Every run has it."""

FAILURES = frozenset({"error", "empty", "refused", "too_short", "unfinished"})

Access = Literal["text", "providers", "corpus"]


class Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)


class Estimate(Record):
    """A figure with its 95% interval, or null with the reason."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0
    reason: str | None = None


class Bound(Record):
    status: Literal["exact", "approximate", "undefined"]
    reason: str | None = None
    """Why it is undefined or only approximate."""
    n: float | None = None
    p_bar: float | None = None
    p_tau: float | None = None
    paper: float | None = None
    azuma: float | None = None
    kl: float | None = None
    unmatched_steps: int | None = None
    unmatched_mass: float | None = None


class Colours(Record):
    """A text as the detector sees it."""

    ends: list[int]
    """Where each token ends, in characters."""
    marks: str
    """A letter for each token: `g` green, `r` red, `-` not counted."""


class Prefixes(Record):
    """The scores of a text's first tokens. Stored only where a metric asks for them."""

    lengths: list[int]
    """Rising, in the generator's tokens. A text that ends early has its own length last."""
    scores: dict[str, list[float | None]]
    """By detector, one for each length; null where the prefix is too short to score."""


class Guesses(Record):
    """The colours that an attack gave to tokens, counted by whether they were right."""

    true_green: int
    false_green: int
    true_red: int
    false_red: int


class Sample(Record):
    cell: str
    watermark: str
    attack: str
    sample: int
    prompt: str
    plain: str | None = None
    """Unwatermarked output for the same prompt, seed and settings."""
    source: str | None = None
    text: str | None = None
    source_score: float | None = None
    score: float | None = None
    """Null if the source or the detector failed; the sample then leaves every denominator."""
    p_value: float | None = None
    scored_tokens: int | None = None
    detected: bool | None = None
    flags: list[str] = []
    error: str | None = None
    metrics: dict[str, float | None] = {}
    reasons: dict[str, str] = {}
    """Why a metric is null."""
    bound: Bound = Bound(status="undefined", reason="the attack produced no text to score")
    source_colours: Colours | None = None
    text_colours: Colours | None = None
    prefixes: Prefixes | None = None
    """Of the text; of the source, under its own key only, if the attack failed."""
    providers: list[int] | None = None
    """The places in the cell's `detectors` of those whose mean the text is a plain draw from."""
    guesses: Guesses | None = None
    caveats: list[str] = []
    """What kept the attack from its full strength. Unlike a flag, it does not fail the gate."""
    details: dict[str, Any] = {}

    @property
    def attack_failed(self) -> bool:
        """It produced nothing usable, so it can never count as an evasion."""
        return not FAILURES.isdisjoint(self.flags)


class Negative(Record):
    id: int
    kind: Literal["human", "unwatermarked"]
    split: Literal["calibration", "held_out"]
    text: str
    scores: dict[str, float | None] = {}
    """By detector; null where it failed."""
    prefixes: Prefixes | None = None


class PluginSpec(Record):
    name: str
    parameters: dict[str, Any]
    code: str
    """A digest of the plugin's source."""
    headline: list[str] = []
    """The parameters that captions name."""
    weights: list[str] = []
    """Digests of the networks that it trained from its key."""
    details: dict[str, Any] = {}


class CellSpec(Record):
    cell: str
    watermark: str
    attack: str
    """With `watermark`, a label: the plugin's name and any swept values."""
    access: Access
    detectors: list[str]
    """Labels in the manifest's `watermarks`: the cell's own, then one for each other provider."""
    reason: str | None = None
    """Why this pair cannot apply."""


class Check(Record):
    """Whether a metric can be trusted in this run."""

    valid: bool
    summary: str
    figures: dict[str, Estimate] = {}


class Probe(Record):
    """What a metric measured of one cell's providers, apart from any text."""

    values: dict[str, list[float]] = {}
    reason: str | None = None
    """Why there are none."""


class PublishedRow(Record):
    label: str
    """As the paper names it."""
    attack: str
    """The label of the measured attack that it stands beside."""
    values: dict[str, float]
    """By watermark, in per cent."""


class Published(Record):
    """A paper's table, which reports set beside the measured one."""

    source: str
    setting: str
    figure: str
    rows: list[PublishedRow]


class Manifest(Record):
    format: int = FORMAT
    task: dict[str, Any]
    models: dict[str, dict[str, Any]]
    data: dict[str, Any]
    watermarks: dict[str, PluginSpec]
    attacks: dict[str, PluginSpec]
    metrics: dict[str, PluginSpec]
    cells: list[CellSpec]
    left_out: dict[str, str] = {}
    """The task's optional attacks and metrics that could not run, and why."""
    checks: dict[str, Check] = {}
    probes: dict[str, dict[str, Probe]] = {}
    """By cell, and then by metric."""
    versions: dict[str, str]
    fingerprints: list[str]
    """A digest for each cell and metric, of all that it depends on but the sample count."""


class Comparison(Record):
    """A cell's figure minus that of another attack on the same watermark, paired by prompt."""

    against: str
    """The other cell."""
    figure: str
    difference: Estimate


class PooledComparison(Record):
    """One attack's figure minus another's, over the texts of several watermarks."""

    attack: str
    against: str
    """With `attack`, a label."""
    figure: str
    difference: Estimate
    watermarks: list[str]
    """The labels of those on which both figures are defined."""


class CellResult(Record):
    cell: str
    watermark: str
    attack: str
    n: int
    """Samples in the denominator."""
    failed: int
    """Samples with an error. An attack's errors are also in `n`; other errors are not."""
    metrics: dict[str, Estimate]
    flags: dict[str, int] = {}
    errors: dict[str, list[int]] = {}
    """The samples that failed, by cause."""
    notes: list[Literal["unmarked", "weak_attack"]] = []
    caveats: dict[str, int] = {}
    """The samples' caveats, each with its count."""
    comparisons: list[Comparison] = []
    reason: str | None = None


class Results(Record):
    format: int = FORMAT
    cells: list[CellResult]
    pooled: list[PooledComparison] = []


class Timings(Record):
    """Kept apart from the other records, which repeat exactly."""

    format: int = FORMAT
    seconds: dict[str, float] = {}
    """By cell: a sample's mean share of the time of the batches that its attack's calls ran in."""
