"""What a comparison stores. docs/quality.md describes the same for readers."""

from typing import Any

from pydantic import Field

from wmbench.records import Estimate
from wmbench.records.schema import FORMAT, Record

RESULTS, ANSWERS = "quality.json", "answers.jsonl"


class Figure(Estimate):
    differences: dict[str, Estimate] = Field(default_factory=dict)
    """Paired, by the row that is subtracted."""


class Detectability(Record):
    """One row's answers under one watermark's detector. A document counts once."""

    score: Figure
    """The mean over the answers that are long enough to score."""
    detected: Estimate
    scored_tokens: float


class RowResult(Record):
    metrics: dict[str, Figure]
    """By lm-eval's name: `metric,filter`."""
    detection: dict[str, Detectability]
    """By watermark."""
    changed: Estimate
    """The share of answers that differ from plain's."""
    truncated: int
    empty: int
    calls: int
    seconds: float


class TaskResult(Record):
    task: str
    members: list[str]
    """A group's tasks."""
    shown: bool
    """False if a group's figures cover it."""
    documents: int
    available: int
    shots: list[int]
    tokens: list[int]
    rows: dict[str, RowResult]


class Comparison(Record):
    format: int = FORMAT
    fingerprint: str
    settings: dict[str, Any]
    rows: dict[str, dict[str, Any]]
    """Each row's models and parameters."""
    versions: dict[str, str]
    left_out: dict[str, str]
    warnings: list[str]
    tasks: list[TaskResult]


class StoredAnswer(Record):
    row: str
    task: str
    doc: int
    repeat: int
    seed: int
    prompt: str
    text: str
    truncated: bool
    metrics: dict[str, Any]
    """The document's, so its repeats share them."""
    detection: dict[str, dict[str, Any]]
