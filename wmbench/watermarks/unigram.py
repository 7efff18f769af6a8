from pydantic import Field

from wmbench.watermarks.kgw import KGW


class Unigram(KGW):
    """Favour one fixed green list, whatever the context (Zhao et al. 2024)."""

    context: int = Field(default=0, ge=0, le=0)
    """Always 0: no earlier token seeds the list."""
