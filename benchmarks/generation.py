"""KGW generation: wmbench against transformers' batched `generate` with its own KGW.

Both get the same model, prompts, dtype, sampling settings and threads. They take turns, so that a
change in the machine's load falls on both. Loading is not timed; tokenising and decoding are.

    python benchmarks/generation.py [--model ID] [--prompts 32] [--tokens 200] [--top-k 50]
"""

import argparse
import time
from collections.abc import Callable
from statistics import median

import torch
import transformers

import wmbench
from wmbench.data.passages import BUILTIN, load_passages

GAMMA, DELTA = 0.5, 2.0


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--file", default=BUILTIN, help="prompts, as JSON Lines")
    parser.add_argument("--prompts", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--top-k", type=int, default=50, help="0 turns it off")
    parser.add_argument("--dtype")
    parser.add_argument("--device")
    parser.add_argument("--rounds", type=int, default=3)
    return parser.parse_args()


def main() -> None:
    options = parse()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    prompts = [passage.prompt for passage in load_passages(options.file)[: options.prompts]]

    model = wmbench.load_model(options.model, dtype=options.dtype, device=options.device)
    kgw = wmbench.watermark("kgw", gamma=GAMMA, delta=DELTA)
    peer = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=model.dtype)
    peer.to(model.device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def ours(tokens: int) -> list[str]:
        return wmbench.generate(model, prompts, watermark=kgw, tokens=tokens, top_k=options.top_k)

    def theirs(tokens: int) -> list[str]:
        inputs = tokenizer(prompts, return_tensors="pt", padding=True).to(model.device)
        output = peer.generate(
            **inputs,
            do_sample=True,
            temperature=1.0,
            top_k=options.top_k,
            top_p=1.0,
            min_new_tokens=tokens,
            max_new_tokens=tokens,
            pad_token_id=tokenizer.pad_token_id,
            watermarking_config=transformers.WatermarkingConfig(greenlist_ratio=GAMMA, bias=DELTA),
        )
        return tokenizer.batch_decode(output[:, inputs["input_ids"].shape[1] :])

    def rate(generate: Callable[[int], list[str]]) -> float:
        start = time.perf_counter()
        generate(options.tokens)
        return len(prompts) * options.tokens / (time.perf_counter() - start)

    ours(4), theirs(4)  # load and warm up
    rounds = [(rate(ours), rate(theirs)) for _ in range(options.rounds)]
    ratios = [own / other for own, other in rounds]
    z = median(found.score for found in wmbench.detect(model, ours(50), watermark=kgw))
    print(
        f"{options.model}, {model.dtype}, {model.device}, {torch.get_num_threads()} threads, "
        f"{len(prompts)} x {options.tokens} tokens, top-k {options.top_k}\n"
        f"  wmbench {median(r[0] for r in rounds):.0f} tokens/s (z = {z:.1f} at 50 tokens), "
        f"transformers {transformers.__version__} {median(r[1] for r in rounds):.0f} tokens/s\n"
        f"  ratio {median(ratios):.2f} (rounds: {', '.join(f'{r:.2f}' for r in ratios)})"
    )


if __name__ == "__main__":
    main()
