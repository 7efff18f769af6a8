"""wmbench measures how well LLM text watermarks survive attack."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wmbench.api import Result, detect, generate, load_model, load_run, run, watermark
    from wmbench.errors import InputError, RunError
    from wmbench.models.rules import Step
    from wmbench.plugins.attack import Attack, AttackContext
    from wmbench.plugins.marker import Detection
    from wmbench.plugins.metric import Cell, Metric, MetricContext, Pair, Undefined
    from wmbench.plugins.watermark import Evidence, Score, Watermark, WatermarkContext
    from wmbench.records import Check, Estimate

# Imported on first use, so that `wmbench --help` answers at once.
_HOMES = (
    "errors",
    "records",
    "models.rules",
    "plugins.attack",
    "plugins.metric",
    "plugins.watermark",
    "plugins.marker",
    "api",
)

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
    "run",
    "watermark",
]


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f"wmbench.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module 'wmbench' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
