"""Tells `PROVIDER:MODEL` from a hub id or a path."""

import re
from pathlib import Path

# One letter before the colon is a Windows drive, and two slashes after it make a URL.
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]+:(?!//).+")


def is_api_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None and not Path(name).exists()
