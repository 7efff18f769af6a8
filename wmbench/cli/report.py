from typing import Annotated

import typer


def report(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Folders of finished runs.")],
    format: Annotated[
        str, typer.Option(metavar="NAME", help="text, md, latex, csv or html.")
    ] = "text",
) -> None:
    """Print the results of finished runs, from their records."""
    from wmbench.records import Run
    from wmbench.report.formats import render

    print(render([Run(path) for path in runs], format), end="")
