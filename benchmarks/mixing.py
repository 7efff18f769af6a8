"""WASH against its providers alone, and against ToBlend.

    python benchmarks/mixing.py [--models A B ...] [--prompts 32] [--tokens 200] [--rounds 3]

The first model is also timed with five keys. All take turns, so that a change in the machine's
load falls on each. Loading is not timed, and nothing is cached.
"""

import argparse
import asyncio
import time
from statistics import median

import torch

import wmbench
from wmbench.data.passages import BUILTIN, load_passages
from wmbench.models.ensemble import Ensemble, Member
from wmbench.models.session import Session
from wmbench.models.settings import Sampling
from wmbench.models.trace import CallLog
from wmbench.plugins.marker import Marker

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--file", default=BUILTIN, help="prompts, as JSON Lines")
    parser.add_argument("--prompts", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    prompts = [passage.prompt for passage in load_passages(options.file)[: options.prompts]]
    models = {name: wmbench.load_model(name) for name in options.models}

    def seconds(names: list[str], block: int | None, tokens: int) -> float:
        session = Session(models)
        members = [
            Member(models[name], Marker(wmbench.watermark("kgw", key=key), session, name))
            for key, name in enumerate(names)
        ]
        ensemble = Ensemble(session, members, models[names[0]])
        # As in a run, a mixture keeps the traces for its bounds, and a single provider does not.
        settings = {"tokens": tokens, "sampling": Sampling(top_k=50), "block": block}
        settings["log"] = CallLog() if len(names) > 1 else None

        async def write() -> None:
            jobs = (ensemble.write(p, seed=seed, **settings) for seed, p in enumerate(prompts))
            await asyncio.gather(*jobs)

        start = time.perf_counter()
        session.run(write())
        return time.perf_counter() - start

    first = options.models[0]
    cases = {name: ([name], None) for name in options.models}
    cases["five keys"] = ([first] * 5, None)
    cases |= {"WASH": (options.models, None), "ToBlend": (options.models, 3)}
    for case in cases.values():
        seconds(*case, 4)  # load and warm up
    rounds = [
        {label: seconds(*case, options.tokens) for label, case in cases.items()}
        for _ in range(options.rounds)
    ]

    print(f"{len(prompts)} x {options.tokens} tokens, {torch.get_num_threads()} threads")
    for label in cases:
        print(f"  {label}: {median(own[label] for own in rounds):.2f} s")
    ratios = {
        "speed of five keys / one": [own[first] / own["five keys"] for own in rounds],
        "time of WASH / its models alone": [
            own["WASH"] / sum(own[name] for name in options.models) for own in rounds
        ],
        "time of ToBlend / WASH": [own["ToBlend"] / own["WASH"] for own in rounds],
    }
    for label, values in ratios.items():
        print(f"  {label}: {median(values):.2f} (rounds: {', '.join(f'{v:.2f}' for v in values)})")


if __name__ == "__main__":
    main()
