import sys
from typing import Annotated, Any

import typer

from wmbench.cli.options import Cache, Device, Dtype, option
from wmbench.cli.stopping import resumable


def run(
    task: Annotated[
        str, option("A built-in task or a YAML file; quick by default.", "NAME|FILE")
    ] = "quick",
    watermarks: Annotated[list[str] | None, option("Names with commas, or all.", "NAMES")] = None,
    attacks: Annotated[list[str] | None, option("Names with commas, or all.", "NAMES")] = None,
    metrics: Annotated[list[str] | None, option("Names with commas, or all.", "NAMES")] = None,
    prompts: Annotated[
        str | None, option("JSON Lines with prompt and natural_text.", "FILE")
    ] = None,
    samples: Annotated[int | None, option("Prompts for each cell.", "N")] = None,
    tokens: Annotated[int | None, option("New tokens in each watermarked text.", "N")] = None,
    model: Annotated[
        str | None, option("The generator: a hub id or a folder.", "MODEL", "--model")
    ] = None,
    rewriter: Annotated[
        str | None,
        option("What attacks rewrite with: a hub id, a folder or PROVIDER:MODEL.", "MODEL"),
    ] = None,
    judge: Annotated[
        str | None, option("What rates the meaning, named in the same ways.", "MODEL")
    ] = None,
    settings: Annotated[
        list[str] | None,
        option(
            "A parameter. Several values make a row each: bira.beta=-2,-4.",
            "NAME.PARAM=VALUE",
            "--set",
        ),
    ] = None,
    seed: Annotated[int | None, option("The seed of all sampling.", "N")] = None,
    out: Annotated[
        str | None, option("The run's folder; a new one in runs/ by default.", "DIR")
    ] = None,
    cache: Cache = None,
    device: Device = None,
    dtype: Dtype = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan and stop.")] = False,
) -> None:
    """Run watermarks against attacks, and print a leaderboard.

    Options override the task. A stopped run resumes when the command is repeated.
    """
    lists = {"watermarks": watermarks, "attacks": attacks, "metrics": metrics}
    chosen: dict[str, Any] = {
        kind: ",".join(names) if names else None for kind, names in lists.items()
    }
    given: dict[str, Any] = {"prompts": prompts, "samples": samples, "tokens": tokens, "seed": seed}
    given |= {
        "model": model,
        "rewriter": rewriter,
        "judge": judge,
        "device": device,
        "dtype": dtype,
    }
    if dry_run:
        from wmbench.report.plan import show_plan
        from wmbench.runner.dry_run import preview
        from wmbench.runner.plan import make_plan

        plan = make_plan(task, chosen, settings or (), **given)
        print(show_plan(plan, preview(plan)))
        return

    from wmbench import api

    with resumable():
        result = api.run(task, set=settings or (), out=out, cache=cache, **chosen, **given)
    print(result.report())
    print(f"Files are in {result.path}")
    print("  leaderboard.md and report.html hold every figure with its interval.")
    if any(cell.failed == result.manifest.task["samples"] for cell in result.cells):
        print("wmbench: every sample of a cell failed; see the warnings above", file=sys.stderr)
        raise typer.Exit(1)
