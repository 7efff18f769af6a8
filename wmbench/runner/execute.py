"""Carries out a plan on this machine."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

from wmbench.errors import RunError
from wmbench.models.api.errors import CallFailed
from wmbench.models.session import Session
from wmbench.records.run import make_folder, write_run
from wmbench.runner.aggregate import aggregate
from wmbench.runner.api_use import api_uses, try_servers
from wmbench.runner.availability import require_models, without_unavailable
from wmbench.runner.manifest import choose_folder, describe_run, fingerprints
from wmbench.runner.pipeline import Pipeline
from wmbench.runner.plan import Plan
from wmbench.runner.progress import Monitor, estimate


def execute(plan: Plan, monitor: Monitor, out: Path | None, cache: Path | None) -> Path:
    """Returns the folder of the run's records."""
    with closing(open_session(plan, cache, keep_calls=True)) as session:
        plan = without_unavailable(plan, session)
        uses = api_uses(plan, session)
        require_models(plan, session)
        pipeline = Pipeline(plan, session, monitor)
        prints = fingerprints(plan, session)
        folder = choose_folder(out, plan, session, prints)
        try_servers(uses, session)
        make_folder(folder)
        monitor.start(plan, estimate(plan, session, len(pipeline.negative_prompts)))
        session.observer = monitor
        try:
            session.run(pipeline.run())
        except CallFailed as error:  # it belongs to no sample, as in a calibration
            raise RunError(f"{error}; repeat the command to resume") from None
        monitor.calls = (session.computed, session.reused)
        manifest = describe_run(pipeline, prints)
    results = aggregate(manifest, pipeline.samples, pipeline.negatives, plan.metrics.values())
    write_run(folder, manifest, pipeline.samples, pipeline.negatives, results, pipeline.timings())
    return folder


def open_session(plan: Plan, cache: Path | None, keep_calls: bool) -> Session:
    task = plan.task
    roles = {"generator": task.model, "rewriter": task.rewriter, "judge": task.judge}
    placement = {"device": task.device, "dtype": task.dtype}
    return Session(roles, folder=cache, keep_calls=keep_calls, api=task.api, **placement)
