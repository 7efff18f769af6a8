"""wmbench measures how well LLM text watermarks survive attack."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wmbench.api import Result, detect, generate, load_model, load_run, run, watermark
    from wmbench.errors import InputError, RunError
    from wmbench.integrations.lm_eval.api import Quality, quality
    from wmbench.models.rules import Step
    from wmbench.plugins.attack import Attack, AttackContext, Provider
    from wmbench.plugins.marker import Detection
    from wmbench.plugins.metric import Cell, Metric, MetricContext, Pair, Undefined
    from wmbench.plugins.watermark import Evidence, Score, Watermark, WatermarkContext
    from wmbench.records import Check, Estimate

# Imported on first use, so that `wmbench --help` answers at once.
_HOMES = {
    "api": ("Result", "detect", "generate", "load_model", "load_run", "run", "watermark"),
    "errors": ("InputError", "RunError"),
    "integrations.lm_eval.api": ("Quality", "quality"),
    "models.rules": ("Step",),
    "plugins.attack": ("Attack", "AttackContext", "Provider"),
    "plugins.marker": ("Detection",),
    "plugins.metric": ("Cell", "Metric", "MetricContext", "Pair", "Undefined"),
    "plugins.watermark": ("Evidence", "Score", "Watermark", "WatermarkContext"),
    "records": ("Check", "Estimate"),
}

__all__ = [
    "Attack",
    "AttackContext",
    "Cell",
    "Check",
    "Detection",
    "Estimate",
    "Evidence",
    "InputError",
    "Metric",
    "MetricContext",
    "Pair",
    "Provider",
    "Quality",
    "Result",
    "RunError",
    "Score",
    "Step",
    "Undefined",
    "Watermark",
    "WatermarkContext",
    "detect",
    "generate",
    "load_model",
    "load_run",
    "quality",
    "run",
    "watermark",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"wmbench.{home}"), name)
    raise AttributeError(f"module 'wmbench' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
