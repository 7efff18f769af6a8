from typing import Annotated, Any

import typer

from wmbench.cli.options import Cache, Device, Dtype, option
from wmbench.cli.stopping import resumable


def quality(
    tasks: Annotated[
        list[str], typer.Argument(metavar="TASK...", help="lm-eval task names or YAML files.")
    ],
    model: Annotated[str | None, option("A hub id or a folder.", "MODEL", "--model")] = None,
    watermarks: Annotated[
        list[str] | None, option("Names with commas, or all; kgw by default.", "NAMES")
    ] = None,
    attacks: Annotated[
        list[str] | None, option("Mixtures with commas, all or none; wash by default.", "NAMES")
    ] = None,
    settings: Annotated[
        list[str] | None,
        option(
            "A parameter. Several values make a row each: wash.providers=1,3.",
            "NAME.PARAM=VALUE",
            "--set",
        ),
    ] = None,
    samples: Annotated[
        int | None, option("The first N documents of each task; all by default.", "N")
    ] = None,
    shots: Annotated[
        int | None, option("Examples in a prompt; the task's own by default.", "N")
    ] = None,
    tokens: Annotated[
        int | None, option("The most tokens in an answer; the task's own by default.", "N")
    ] = None,
    chat: Annotated[
        bool, typer.Option("--chat", help="Put prompts in each model's chat template.")
    ] = False,
    temperature: Annotated[float | None, option("1 by default.", "T")] = None,
    top_k: Annotated[int | None, option("10 by default; 0 keeps every token.", "K")] = None,
    top_p: Annotated[float | None, option("Off by default.", "P")] = None,
    seed: Annotated[int, option("The seed of all sampling.", "N")] = 0,
    out: Annotated[
        str | None, option("The records' folder; a new one in runs/ by default.", "DIR")
    ] = None,
    cache: Cache = None,
    device: Device = None,
    dtype: Dtype = None,
    confirm_run_unsafe_code: Annotated[
        bool,
        typer.Option("--confirm-run-unsafe-code", help="Allow tasks that run the model's code."),
    ] = False,
) -> None:
    """Score plain, watermarked and mixed models on lm-eval tasks.

    The tasks must be generative. Answers are always sampled: greedy decoding hides most watermarks.
    """
    from wmbench.integrations.lm_eval import api

    lists = {"watermarks": watermarks, "attacks": attacks}
    chosen: dict[str, Any] = {kind: ",".join(names) for kind, names in lists.items() if names}
    with resumable():
        result = api.quality(
            tasks,
            model=model,
            set=settings or (),
            samples=samples,
            shots=shots,
            tokens=tokens,
            chat=chat,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            out=out,
            cache=cache,
            device=device,
            dtype=dtype,
            confirm_run_unsafe_code=confirm_run_unsafe_code,
            **chosen,
        )
    print(result)
    print(f"Files are in {result.path}")
