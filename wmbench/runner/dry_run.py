"""What a run would do, without loading weights or writing a file."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass

from wmbench.errors import InputError
from wmbench.runner.execute import open_session
from wmbench.runner.pipeline import Pipeline
from wmbench.runner.plan import Plan
from wmbench.runner.progress import Monitor, estimate


@dataclass(frozen=True)
class Preview:
    models: dict[str, str]
    """Each model's size and placement, or why it cannot be had."""
    seconds: float | None
    """None unless every model can be had."""


def preview(plan: Plan) -> Preview:
    models, complete = {}, True
    with closing(open_session(plan, None, keep_calls=False)) as session:
        for name in dict.fromkeys(map(session.resolve, plan.models)):
            try:
                models[name] = session.model(name).summary()
            except InputError as error:
                models[name], complete = f"NOT AVAILABLE: {error}", False
        if not complete:
            return Preview(models, None)
        pipeline = Pipeline(plan, session, Monitor())
        return Preview(
            models, sum(estimate(plan, session, len(pipeline.negative_prompts)).values())
        )
