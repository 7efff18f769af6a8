"""What a failure costs: one sample, or the run."""

from wmbench.errors import InputError, RunError


class CallFailed(Exception):
    """One request failed, at a server that answers others."""


class SetupError(InputError, RunError):
    """Wrong input that every sample would meet. As a `RunError`, it is not taken for one's own."""


def needs_local(name: str, user: str = "this use of it") -> SetupError:
    return SetupError(
        f"'{name}' is behind an API, which gives only text; {user} needs a local model"
    )
