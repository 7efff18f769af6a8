"""How tokens are drawn."""

from pydantic import BaseModel, ConfigDict, Field


class Sampling(BaseModel):
    """Left out, each setting is off, whatever the checkpoint says."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    temperature: float = Field(default=1.0, ge=0)
    """0 is greedy decoding."""
    top_k: int | None = Field(default=None, ge=0)
    """None or 0 keeps every token."""
    top_p: float | None = Field(default=None, gt=0, le=1)
    no_repeat_ngram: int | None = Field(default=None, ge=1)
    """Ban any token that would repeat a run of this many, prompt included."""

    @property
    def kept(self) -> int | None:
        """How many tokens survive top-k."""
        return 1 if self.temperature == 0 else self.top_k or None
