from dataclasses import dataclass


@dataclass(frozen=True)
class Passage:
    prompt: str
    continuation: str | None
    place: str
    """Where it stands, for error messages."""
