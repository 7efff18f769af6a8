"""What a run would do, without loading weights, writing a file or contacting an API."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass

from wmbench.errors import InputError
from wmbench.runner.api_use import Usage, api_uses, expected_usage
from wmbench.runner.availability import model_names, obstacle, without_unavailable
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
    usage: dict[str, Usage]
    """For each model behind an API."""
    left_out: dict[str, str]
    """The task's optional parts that cannot run here."""


def preview(plan: Plan) -> Preview:
    models, complete = {}, True
    with closing(open_session(plan, None, keep_calls=False)) as session:
        plan = without_unavailable(plan, session)
        usage = expected_usage(api_uses(plan, session), plan.task)
        refusals = {
            session.resolve(name): reason
            for plugin in plan.plugins
            if len(plugin.workload()) == 1 and (reason := obstacle(plugin, plan, session))
            for name in plugin.workload()
        }
        for name in model_names(plan, session):
            try:
                if name in refusals:
                    raise InputError(refusals[name])
                models[name] = session.handle(name).summary()
            except InputError as error:
                models[name], complete = f"NOT AVAILABLE: {error}", False
        if not complete:
            return Preview(models, None, usage, plan.left_out)
        pipeline = Pipeline(plan, session, Monitor())
        seconds = sum(estimate(plan, session, len(pipeline.negative_prompts)).values())
        return Preview(models, seconds, usage, plan.left_out)
