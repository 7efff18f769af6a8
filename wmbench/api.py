"""The Python functions."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, nullcontext
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wmbench.digests import derive_seed
from wmbench.errors import InputError, validated
from wmbench.models.cache import default_cache_folder
from wmbench.models.model import Model
from wmbench.models.session import Session
from wmbench.models.settings import Sampling
from wmbench.plugins import registry
from wmbench.plugins.attack import Attack
from wmbench.plugins.marker import Detection, Marker
from wmbench.plugins.metric import Metric
from wmbench.plugins.watermark import Watermark
from wmbench.records import Run

if TYPE_CHECKING:
    import torch

Location = str | PathLike[str]


class Result(Run):
    """A run's records. It prints as its table, in a notebook too."""

    def report(self, format: str = "text") -> str:
        """The results as `text`, `md`, `latex`, `csv` or `html`."""
        from wmbench.report.formats import render

        return render([self], format)

    def __str__(self) -> str:
        return self.report()

    def _repr_markdown_(self) -> str:
        return self.report("md")


def load_model(
    name: Location, *, dtype: str | torch.dtype | None = None, device: str | None = None
) -> Model:
    """A model by hub id or folder. Its weights load when first needed; most detectors need none."""
    return Model(fspath(name), dtype=dtype, device=device)


def watermark(name: str, /, **parameters: Any) -> Watermark:
    """An installed scheme, such as `watermark("kgw", key=42)`."""
    return registry.create(Watermark, name, parameters)  # type: ignore[type-abstract]


def generate(
    model: Model | Location,
    prompts: Iterable[str],
    *,
    watermark: Watermark | str | None = None,
    tokens: int = 200,
    seed: int = 0,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    no_repeat_ngram: int | None = None,
) -> list[str]:
    """Exactly `tokens` new tokens for each prompt, without the prompt."""
    texts, session = _texts(prompts, "prompts"), _session(model)
    if not isinstance(tokens, int) or tokens < 1:
        raise InputError(f"tokens must be a whole number of at least 1, not {tokens!r}")
    settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    sampling = validated(Sampling, settings | {"no_repeat_ngram": no_repeat_ngram}, "sampling")
    scheme, generator = (
        None if watermark is None else _scheme(watermark),
        session.model("generator"),
    )
    for index, prompt in enumerate(texts):
        length = len(generator.tokenizer.encode_prompt(prompt))
        generator.check_fits(length, tokens, f"prompt {index}")

    async def write() -> list[str]:
        plain = session.client("generator").complete
        one = (await Marker.prepare(scheme, session)).write if scheme else plain
        jobs = (
            one(prompt, tokens=tokens, sampling=sampling, seed=derive_seed(seed, "sample", index))
            for index, prompt in enumerate(texts)
        )
        return [str(text) for text in await asyncio.gather(*jobs)]

    with closing(session.cache):  # not the session: the caller's model keeps its weights
        return session.run(write())


def detect(
    model: Model | Location, texts: Iterable[str], *, watermark: Watermark | str
) -> list[Detection]:
    """Score texts, given without their prompts. `model` is the one that would have written them."""
    given, scheme, session = _texts(texts, "texts"), _scheme(watermark), _session(model)

    async def score() -> list[Detection]:
        marker = await Marker.prepare(scheme, session)
        return list(await asyncio.gather(*map(marker.detect, given)))

    with closing(session.cache):
        return session.run(score())


def run(
    task: Location = "quick",
    *,
    watermarks: str | Sequence[str | Watermark] | None = None,
    attacks: str | Sequence[str | Attack] | None = None,
    metrics: str | Sequence[str | Metric] | None = None,
    prompts: Location | None = None,
    samples: int | None = None,
    tokens: int | None = None,
    model: Location | None = None,
    rewriter: Location | None = None,
    judge: Location | None = None,
    set: Mapping[str, Any] | Iterable[str] = (),
    seed: int | None = None,
    out: Location | None = None,
    cache: Location | None = None,
    device: str | None = None,
    dtype: str | None = None,
    progress: bool = True,
) -> Result:
    """Run a matrix, as `wmbench run` does. Arguments override the task.

    `set` holds parameters, and a list is a sweep: `{"bira.beta": [-2, -4]}`.
    """
    from wmbench.report.display import Display
    from wmbench.report.formats import write_reports
    from wmbench.runner.execute import execute
    from wmbench.runner.plan import make_plan
    from wmbench.runner.progress import Monitor

    plan = make_plan(
        task,
        {"watermarks": watermarks, "attacks": attacks, "metrics": metrics},
        set,
        prompts=prompts,
        samples=samples,
        tokens=tokens,
        model=model,
        rewriter=rewriter,
        judge=judge,
        seed=seed,
        device=device,
        dtype=dtype,
    )
    with Display() if progress else nullcontext(Monitor()) as monitor:
        result = Result(execute(plan, monitor, _path(out), _path(cache)))
        write_reports(result, _path(cache) or default_cache_folder())
    return result


def load_run(path: Location) -> Result:
    """A finished run, from its folder."""
    return Result(path)


def _path(location: Location | None) -> Path | None:
    return None if location is None else Path(location).expanduser()


def _session(model: Model | Location) -> Session:
    loaded = model if isinstance(model, Model) else load_model(model)
    return Session({"generator": loaded}, device=str(loaded.device))


def _scheme(given: Watermark | str) -> Watermark:
    if isinstance(given, str):
        return watermark(given)
    if not isinstance(given, Watermark):
        raise InputError(
            f"watermark must be a name or come from wmbench.watermark(), not {given!r}"
        )
    return given


def _texts(given: Iterable[str], what: str) -> list[str]:
    if isinstance(given, str):
        raise InputError(f"{what} must be a list of strings; put a single one in a list")
    texts = list(given)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"{what}[{index}] must be a string, not {type(text).__name__}")
    return texts
