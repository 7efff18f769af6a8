"""The stored format of a run."""

from wmbench.records.run import Run
from wmbench.records.schema import (
    Bound,
    CellResult,
    CellSpec,
    Check,
    Colours,
    Comparison,
    Estimate,
    Guesses,
    Manifest,
    Negative,
    PluginSpec,
    PooledComparison,
    Prefixes,
    Probe,
    Results,
    Sample,
)

__all__ = [
    "Bound",
    "CellResult",
    "CellSpec",
    "Check",
    "Colours",
    "Comparison",
    "Estimate",
    "Guesses",
    "Manifest",
    "Negative",
    "PluginSpec",
    "PooledComparison",
    "Prefixes",
    "Probe",
    "Results",
    "Run",
    "Sample",
]
