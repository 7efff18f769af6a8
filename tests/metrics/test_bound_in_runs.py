"""The bound on what tiny models really sample. Their vocabulary fits in a trace."""

import math

import numpy as np
import pytest
import tiny
import torch
import transformers

import wmbench
from wmbench.watermarks import keyed

VOCABULARY, KEY, BETA = 250, 7, -4.0
INSTRUCTION = "Say it in other words"
REWRITING = {"window": "whole", "instruction": INSTRUCTION, "message": "{text}"}
WHOLE = {f"{attack}.{name}": v for attack in ("vanilla", "bira") for name, v in REWRITING.items()}
WHOLE |= {"bira.beta": BETA, "bira.attempts": 1, "bira.rho": 0}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, words = tmp_path_factory.mktemp("sharp"), tiny.word_tokenizer(VOCABULARY)
    return tiny.causal(folder, words, initializer_range=0.4)


@pytest.fixture(scope="module")
def run(tiny_task, model, tmp_path_factory):
    def start(settings, **options):
        negatives = {"negatives.calibration": 1, "negatives.held_out": 1}
        return wmbench.run(
            tiny_task,
            set=negatives | settings,
            out=tmp_path_factory.mktemp("run"),
            progress=False,
            **({"model": model, "rewriter": model, "metrics": "tpr", "dtype": "float32"} | options),
        )

    return start


@pytest.fixture(scope="module", params=[False, True], ids=["once", "repeats"])
def rewritten(request, run):
    scheme = {"kgw.key": KEY, "kgw.count_repeats": request.param}
    return run(WHOLE | scheme, attacks="vanilla,bira,wash", samples=48)


def bounded(samples, attack):
    return [s for s in samples if s.attack == attack and s.bound.status != "undefined"]


def standardised_surplus(samples):
    """Green tokens beyond what p_bar expects. Samples are independent, so it is about N(0, 1)."""
    surplus = np.array(
        [
            s.scored_tokens * (0.5 - s.bound.p_bar) + s.score * math.sqrt(s.scored_tokens) / 2
            for s in samples
        ]
    )
    return surplus.sum() / math.sqrt((surplus**2).sum())


@pytest.mark.parametrize("attack", ["vanilla", "bira", "wash"])
def test_green_tokens_are_as_frequent_as_p_bar_says(rewritten, attack):
    samples = bounded(rewritten.samples, attack)
    assert len(samples) > 35
    assert {s.bound.status for s in samples} == {"exact"}
    assert all(s.bound.n == s.scored_tokens for s in samples)
    assert abs(standardised_surplus(samples)) < 4


def replay(model, sample, count_repeats):
    """(green, p_n) at each counted step, from transformers' own logits and samplers."""
    words, network = model
    turns = [("system", INSTRUCTION), ("user", sample.source.strip())]
    chat = [{"role": role, "content": content} for role, content in turns]
    rendered = words.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    prompt, ids = words(rendered)["input_ids"], words(sample.text)["input_ids"]
    with torch.no_grad():
        logits = network(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1]
    logits[:, sample.details.get("suppressed", [])] += BETA
    logits[:, 1] = -torch.inf  # the start tag is never written
    probs = transformers.TopPLogitsWarper(0.95)(None, logits / 0.7).softmax(1).double().numpy()
    probs[:, 0] = 0  # given that the text goes on
    steps, seen = [], set()
    for before, token, chances in zip(ids, ids[1:], probs[1:], strict=False):
        hashed = keyed.hashes(keyed.seeds(KEY, np.array([[before]])), np.arange(VOCABULARY))
        green = keyed.is_below(hashed, 0.5)[0]
        new = np.array([(before, other) not in seen for other in range(VOCABULARY)])
        if new[token]:
            steps.append((green[token], chances @ (green & new) / (chances @ new)))
        if not count_repeats:
            seen.add((before, token))
    return np.array(steps)


@pytest.mark.parametrize("attack", ["vanilla", "bira"])
def test_p_bar_equals_a_replay_of_the_sampled_tokens(rewritten, model, attack):
    loaders = (transformers.AutoTokenizer, transformers.AutoModelForCausalLM)
    loaded = [loader.from_pretrained(model) for loader in loaders]
    count_repeats = rewritten.manifest.watermarks["kgw"].parameters["count_repeats"]
    samples = bounded(rewritten.samples, attack)
    replays = [replay(loaded, sample, count_repeats) for sample in samples]
    for sample, steps in zip(samples, replays, strict=True):
        assert sample.bound.n == len(steps)
        assert sample.bound.p_bar == pytest.approx(steps[:, 1].mean(), abs=1e-3)
        assert sample.bound.p_tau == pytest.approx(0.5 + 2 / math.sqrt(len(steps)))
    green, p_n = np.concatenate(replays).T
    assert abs((green - p_n).sum() / math.sqrt((p_n * (1 - p_n)).sum())) < 4


def test_a_tokenizer_that_splits_the_rewriters_tokens_does_not_bias_p_bar(run, tmp_path):
    generator = tiny.causal(tmp_path, tiny.tokenizer(400))
    found = run(WHOLE, attacks="vanilla,bira", samples=40, model=generator)
    samples = bounded(found.samples, "vanilla")
    assert len(samples) > 30
    assert all("tokenizer" in s.bound.reason for s in samples)
    assert np.mean([s.bound.unmatched_mass for s in samples]) > 0.1
    assert abs(standardised_surplus(samples)) < 4


def test_status_by_scheme_and_attack(run):
    found = run({"vanilla.window": "whole"}, watermarks="dip,ewd,exp", attacks="vanilla,wash")

    def statuses(cell):
        return {s.bound.status for s in found.samples if s.cell == cell}

    assert statuses("dip/wash") == {"exact"}
    assert statuses("ewd/wash") == {"approximate"}
    assert statuses("exp/wash") == statuses("exp/vanilla") == statuses("dip/none") == {"undefined"}
    assert all(s.bound.n < s.scored_tokens for s in found.samples if s.cell == "ewd/wash")
