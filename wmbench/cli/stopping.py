import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer


@contextmanager
def resumable() -> Iterator[None]:
    """On Ctrl-C, say that no finished work is lost."""
    try:
        yield
    except KeyboardInterrupt:
        print(
            "Stopped. Finished model calls are kept: repeat the command to resume.", file=sys.stderr
        )
        raise typer.Exit(1) from None
