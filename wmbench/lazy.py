"""Heavy libraries, imported on first use, so that `--help`, `list` and `report` answer at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["np", "special", "torch", "transformers"]


class LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # introspection must not trigger the import
            raise AttributeError(attribute)
        value = getattr(import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


if TYPE_CHECKING:
    import numpy as np
    import torch
    import transformers
    from scipy import special
else:
    np = LazyModule("numpy")
    special = LazyModule("scipy.special")
    torch = LazyModule("torch")
    transformers = LazyModule("transformers")
