"""Options that several commands take."""

from typing import Annotated, Any

import typer


def option(help: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


Cache = Annotated[str | None, option("Where model calls and trained keys are kept.", "DIR")]
Device = Annotated[str | None, option("auto, cpu, cuda or cuda:N.", "NAME")]
Dtype = Annotated[str | None, option("auto, float32, bfloat16 or float16.", "NAME")]
