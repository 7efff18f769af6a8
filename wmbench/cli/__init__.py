"""The command line: argument parsing and printing only."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from wmbench.cli.listing import list_plugins
from wmbench.cli.quality import quality
from wmbench.cli.report import report
from wmbench.cli.run import run

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(run)
app.command("list")(list_plugins)
app.command()(report)
app.command()(quality)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"wmbench {version('wmbench')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Measure how well LLM text watermarks survive attack."""


def main() -> None:
    from wmbench.errors import InputError, RunError

    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # torch and transformers hold millions of objects, which the collector would walk again and
    # again while they are imported, and once more at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="wmbench")
    except (InputError, RunError, OSError) as error:
        print(f"wmbench: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
