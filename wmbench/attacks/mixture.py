"""What attacks that write with several providers share: who the providers are."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from wmbench.plugins.attack import Attack, Provider


def _split(value: Any) -> Any:
    """On the command line a comma makes a sweep, so a list is written with semicolons."""
    return [part.strip() for part in value.split(";")] if isinstance(value, str) else value


Names = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_split)]


class Mixture(Attack):
    """Writes a new text with several providers. The first is the one that wrote the source."""

    access = "providers"
    headline: ClassVar[tuple[str, ...]] = ("providers", "models", "schemes", "group")
    model_access = "logits"

    providers: int = Field(default=3, ge=1, le=64)
    """N: how many providers there are."""
    models: Names = ()
    """Models beside the generator, as `a;b`. The providers take them in turn."""
    schemes: Names = ()
    """Schemes beside the row's own, as `a;b`. The providers take them in turn."""
    group: Annotated[int, Field(ge=1)] | Literal["all"] = 1
    """How many providers in a row share a key: 1 is independent, `all` is one watermark."""

    @property
    def label(self) -> str:
        kinds = {"models": self.models, "schemes": self.schemes, "shared": self.group == "all"}
        grouped = [f"groups-of-{self.group}"] * (self.group not in (1, "all"))
        return "-".join([self.name, *(kind for kind, used in kinds.items() if used), *grouped])

    @property
    def lineup(self) -> Sequence[Provider]:
        models, schemes = ("generator", *self.models), (None, *self.schemes)
        size = self.providers if self.group == "all" else self.group
        return [
            Provider(models[i % len(models)], schemes[i // size % len(schemes)], i // size)
            for i in range(self.providers)
        ]

    def workload(self) -> Mapping[str, float]:
        return dict.fromkeys((provider.model for provider in self.lineup), 1)
