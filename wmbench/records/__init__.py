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
    Manifest,
    Negative,
    PluginSpec,
    PooledComparison,
    Prefixes,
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
    "Manifest",
    "Negative",
    "PluginSpec",
    "PooledComparison",
    "Prefixes",
    "Results",
    "Run",
    "Sample",
]
