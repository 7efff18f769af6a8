"""What `--dry-run` prints."""

from wmbench.report.display import duration
from wmbench.report.terminal import wrap
from wmbench.runner.dry_run import Preview
from wmbench.runner.plan import Plan


def show_plan(plan: Plan, preview: Preview) -> str:
    task = plan.task
    negatives = task.negatives
    lines = [
        f"Task {task.name}: {len(plan.cells)} cells",
        f"Samples: {task.samples} a cell, of {task.tokens} tokens",
        f"Prompts: {task.prompts}",
        f"Negatives: {negatives.kind}; {negatives.calibration} to calibrate, "
        f"{negatives.held_out} held out",
        f"Watermarks: {', '.join(plan.watermarks)}",
        f"Attacks: {', '.join(plan.attacks)}",
        f"Metrics: {', '.join(plan.metrics)}",
        *(f"Does not apply: {cell.cell}; {cell.reason}" for cell in plan.cells if cell.reason),
        *(f"Left out on this machine: {part}; {why}" for part, why in preview.left_out.items()),
        "Models:",
        *(f"  {name}: {state}" for name, state in preview.models.items()),
        *(
            f"API use of {name}: {usage.calls:,} calls, about {usage.prompt_tokens:,} prompt and "
            f"{usage.completion_tokens:,} completion tokens, at one call a text. Sentence "
            "windows, several steps, retries, calibration and a judge's check add to that."
            for name, usage in preview.usage.items()
        ),
        "Estimate: none until every model is available"
        if preview.seconds is None
        else f"Estimate: about {duration(preview.seconds)} with nothing cached",
    ]
    return "\n".join(wrap(line, "    ") for line in lines)
