"""What the three kinds of plugin share."""

import inspect
from collections.abc import Awaitable, Mapping
from typing import ClassVar, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

Value = TypeVar("Value")
ModelAccess = Literal["text", "bias", "logits"]


class Plugin(BaseModel):
    """Its fields are its parameters: at once the validation, the help text and the cache key."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    kind: ClassVar[str]
    headline: ClassVar[tuple[str, ...]] = ()
    """Parameters that every table's caption names."""
    model_access: ClassVar[ModelAccess] = "logits"
    """What it needs of its models. One behind an API gives `text`, and takes a fixed `bias`."""

    @property
    def name(self) -> str:
        from wmbench.plugins.registry import name_of

        return name_of(type(self))

    @property
    def label(self) -> str:
        """What its rows are called, before any swept values."""
        return self.name

    def check_machine(self, device: str, dtype: str) -> None:
        """Raise `InputError` if it cannot run here. This is called before any download."""

    def workload(self) -> Mapping[str, float]:
        """The models it uses, each with the tokens that it processes per token of text.

        Declared models are looked up before any work starts, and count in the time estimate.
        """
        return {}


async def resolved(value: Value | Awaitable[Value]) -> Value:
    """Lets a plugin's method be plain or `async`."""
    return await value if inspect.isawaitable(value) else value
