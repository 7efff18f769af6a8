"""A task's `api` section. It holds no URL and no key, so a task file cannot redirect either."""

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator

_OWN_FIELDS = {"model", "messages", "temperature", "top_p", "seed", "logit_bias", "n", "stream"}
_OWN_FIELDS |= {"max_tokens", "max_completion_tokens"}


class ApiSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    tokenizer: str | None = None
    """The server's: a tiktoken encoding, hub id or folder. Left out, the model's name gives it."""
    auxiliary: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    """The local model that supplies surprisal and counts tokens."""
    bias_limit: int = Field(default=300, ge=1)
    concurrency: int = Field(default=8, ge=1)
    retries: int = Field(default=5, ge=0)
    timeout: float = Field(default=120, gt=0)
    """Seconds for one attempt."""
    max_failures: int = Field(default=10, ge=1)
    """This many failed calls in a row stop the run."""
    extra: dict[str, JsonValue] = {}
    """Further fields of each request, such as a server's `top_k`."""

    @field_validator("extra")
    @classmethod
    def _adds_only(cls, extra: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := sorted(_OWN_FIELDS & extra.keys()):  # the records would misstate what was sent
            raise ValueError(f"it cannot replace `{taken[0]}`")
        return extra
