"""The stored format of a run."""

from wmbench.records.run import Run
from wmbench.records.schema import (
    Bound,
    CellResult,
    CellSpec,
    Check,
    Estimate,
    Manifest,
    Negative,
    PluginSpec,
    Results,
    Sample,
)

__all__ = [
    "Bound",
    "CellResult",
    "CellSpec",
    "Check",
    "Estimate",
    "Manifest",
    "Negative",
    "PluginSpec",
    "Results",
    "Run",
    "Sample",
]
