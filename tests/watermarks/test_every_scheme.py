"""Checks that a scheme inherits by being registered."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
import tiny
import torch
from scipy import stats

import wmbench
from wmbench.data.passages import load_passages
from wmbench.plugins import registry
from wmbench.plugins.watermark import Watermark

NAMES = registry.names(Watermark)
SCHEMES = {name: wmbench.watermark(name) for name in NAMES}
RULES = [name for name, scheme in SCHEMES.items() if scheme.is_token_level]
BIASING = [name for name in RULES if type(SCHEMES[name]).bias is not Watermark.bias]
REWEIGHTING = [name for name in RULES if type(SCHEMES[name]).reweight is not Watermark.reweight]
CONTEXTUAL = [name for name in RULES if hasattr(SCHEMES[name], "context")]
PROMPT = " the people of this country want to know"
# Without top-k, UPV biases 20 tokens, which hold little of a random model's probability.
TOP_K = 200
SAMPLINGS = [{}, {"top_k": 5}, {"temperature": 0.7, "top_k": 50, "top_p": 0.9}, {"top_p": 0.8}]


def random_step(rows=6, width=1024, length=30, seed=0):
    rng = np.random.default_rng(seed)
    logits = torch.tensor(rng.normal(0, 2, (rows, width)), dtype=torch.float32)
    return logits, rng.integers(3, 1024, (rows, length))


def has_null(bench):
    return bench.score(range(10, 60)).p_value is not None


@pytest.fixture(scope="module")
def marked(bench_of):
    return {name: bench_of(name).write(PROMPT, top_k=TOP_K)[0] for name in NAMES}


@pytest.mark.parametrize("name", NAMES)
def test_marked_text_is_detected(bench_of, marked, name):
    (found,) = bench_of(name).detect(marked[name])
    assert found.detected
    assert 100 < found.scored_tokens <= 200


@pytest.mark.parametrize("name", NAMES)
def test_another_key_detects_nothing(bench_of, marked, name):
    (found,) = bench_of(name, key=1).detect(marked[name])
    assert not found.detected
    assert found.p_value is None or found.p_value > 1e-3


@pytest.mark.parametrize("name", NAMES)
def test_unmarked_text_is_not_detected(bench_of, tiny_model, name):
    plain = wmbench.generate(tiny_model, [PROMPT], tokens=200)
    assert not bench_of(name).detect(*plain)[0].detected


@pytest.mark.parametrize("repeats", [1, 50])
@pytest.mark.parametrize("name", NAMES)
def test_p_values_hold_over_keys(bench_of, prepare, name, repeats):
    bench = bench_of(name)
    if not has_null(bench):
        pytest.skip("claims no null distribution")
    words = load_passages("builtin")[0].continuation.split()
    text = f" {' '.join(words[: 150 if repeats == 1 else 12])}" * repeats
    keyed = (bench.scheme.model_copy(update={"key": key}) for key in range(200))
    p_values = np.array([prepare(s, bench.session).detect(text)[0].p_value for s in keyed])
    for level in (0.01, 0.05, 0.2):
        assert (p_values <= level).sum() <= stats.binom.ppf(0.999, len(p_values), level)
    assert p_values.min() < 0.1  # a p-value that is always 1 would hold too


@pytest.mark.parametrize("name", NAMES)
def test_texts_with_next_to_nothing_are_not_detected(bench_of, name):
    empty, *others = bench_of(name).detect("", " ", "\n\n", " the", "é", "<|end|>", " the" * 3)
    assert (empty.score, empty.p_value, empty.scored_tokens, empty.detected) == (0, 1, 0, False)
    assert not any(found.detected for found in others)


@pytest.mark.parametrize("name", [name for name in CONTEXTUAL if SCHEMES[name].context])
def test_the_first_context_is_not_scored(bench_of, name):
    bench = bench_of(name, context=4)
    found = [bench.score(range(10, 10 + length)) for length in (0, 1, 4, 5)]
    assert [one.scored_tokens for one in found] == [0, 0, 0, 1]
    assert {(one.score, one.p_value, one.detected) for one in found[:3]} == {(0, 1, False)}


@pytest.mark.parametrize("name", NAMES)
def test_a_score_ignores_the_texts_before_and_beside_it(bench_of, marked, name):
    text, other = marked[name], marked[name][:300]
    (alone,) = bench_of(name).detect(text)
    bench = bench_of(name)
    bench.detect(other)
    first, _, again = bench.detect(text, other + text, text)
    assert first == again == alone


SCORE_SAVED_TEXTS = """
import dataclasses, json, sys, wmbench
model = wmbench.load_model(sys.argv[1], device="cpu")
for name, parameters, text in json.load(open(sys.argv[2])):
    (found,) = wmbench.detect(model, [text], watermark=wmbench.watermark(name, **parameters))
    print(json.dumps(dataclasses.asdict(found)))
"""


def test_a_new_process_gives_the_same_scores(bench_of, marked, generator, tmp_path):
    benches = {name: bench_of(name) for name in NAMES}
    saved = tmp_path / "texts.json"
    saved.write_text(json.dumps([[n, benches[n].scheme.model_dump(), marked[n]] for n in NAMES]))
    command = [sys.executable, "-c", SCORE_SAVED_TEXTS, generator, saved]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for name, line in zip(NAMES, lines, strict=True):
        assert json.loads(line) == dataclasses.asdict(benches[name].detect(marked[name])[0]), name


@pytest.mark.parametrize("name", NAMES)
def test_a_batch_writes_what_single_prompts_do(bench_of, name):
    prompts = [" the", PROMPT * 4]  # the first is padded, and shorter than most contexts
    alone = [bench_of(name).write(prompt, tokens=25)[0] for prompt in prompts]
    assert bench_of(name).write(*prompts, tokens=25) == alone


@pytest.mark.parametrize("name", [name for name in CONTEXTUAL if SCHEMES[name].context])
def test_padding_never_seeds_a_step(bench_of, name):
    logits, _ = random_step(rows=1)
    short, full = bench_of(name, context=4).probabilities(logits, [[-1, 5, 6, 7], [4, 5, 6, 7]])
    plain = logits[0].softmax(0).numpy()
    np.testing.assert_allclose(short, plain, atol=1e-7)
    assert np.abs(full - plain).sum() > 0.1


@pytest.mark.parametrize("logit_width", [1000, 1088])
def test_logits_narrower_or_wider_than_the_tokenizer(bench_of, tmp_path, logit_width):
    model = wmbench.load_model(tiny.causal(tmp_path, vocab_size=logit_width), device="cpu")
    for name in NAMES:
        bench = bench_of(name, model)
        assert bench.detect(*bench.write(PROMPT, tokens=150, top_k=TOP_K))[0].detected, name


@pytest.mark.parametrize("top_k", [1, 5, 50, 300])
@pytest.mark.parametrize("spread", [0.05, 3])
@pytest.mark.parametrize("name", BIASING)
def test_top_k_keeps_the_best_of_all_biased_logits(bench_of, name, spread, top_k):
    # Close logits let the bias lift tokens from far down; spread ones are settled by a shortlist.
    bench, (logits, history) = bench_of(name), random_step()
    logits *= spread
    settings = {"written": 25, "top_k": top_k}
    biased = bench.marker.bias(logits.clone(), bench.step(history, width=1024, **settings))
    assert not torch.equal(biased, logits)
    cut = biased.sort(1).values[:, -top_k, None]
    expected = biased.masked_fill(biased < cut, -torch.inf).softmax(1)
    np.testing.assert_allclose(
        bench.probabilities(logits, history, **settings), expected, atol=1e-6
    )


@pytest.mark.parametrize("name", BIASING)
def test_a_bias_marks_greedy_decoding(bench_of, name):
    bench = bench_of(name)
    (text,) = bench.write(PROMPT, tokens=100, temperature=0, no_repeat_ngram=2)
    assert bench.detect(text)[0].detected


@pytest.mark.parametrize("name", BIASING)
def test_the_generator_favours_what_the_detector_counts(bench_of, name):
    bench, (_, history) = bench_of(name), random_step(rows=1, length=41)
    if bench.scheme.mean_threshold(100) is None:
        pytest.skip("counts no green tokens")
    green = bench.evidence(history[0], alternatives=range(1024)).values[-1, 1:]
    step = bench.step(history[:, :-1], width=1024, written=40, top_k=1024)
    added = bench.marker.bias(torch.zeros(1, 1024), step)[0].numpy()
    assert ((added > 0) == green).all()


@pytest.mark.parametrize("name", NAMES)
def test_the_mean_threshold_is_where_detection_starts(bench_of, prepare, marked, name):
    bench = bench_of(name)
    if bench.scheme.mean_threshold(100) is None:
        pytest.skip("counts no green tokens")
    evidence = bench.evidence(bench.tokenizer.encode(marked[name]))
    counted = evidence.counted()[:, 0]
    weights = np.ones(counted.sum()) if evidence.weights is None else evidence.weights[counted]
    on_the_edge = bench.scheme.model_copy(update={"threshold": bench.detect(marked[name])[0].score})
    assert on_the_edge.mean_threshold(weights.sum() ** 2 / (weights**2).sum()) == pytest.approx(
        np.average(evidence.values[counted, 0], weights=weights)
    )


@pytest.mark.parametrize("name", REWEIGHTING)
def test_reweighting_keeps_the_distribution_on_average(bench_of, prepare, name):
    plain = np.array([0.5, 0.25, 0.15, 0.07, 0.03], dtype=np.float32)
    bench, histories = bench_of(name), np.random.default_rng(0).integers(50_000, size=(400, 250, 8))
    found = np.concatenate(
        [  # over keys, contexts and positions, since a scheme may depend on any of them
            prepare(bench.scheme.model_copy(update={"key": key}), bench.session).probabilities(
                np.log(plain), history, written=np.arange(250)
            )
            for key, history in enumerate(histories)
        ]
    )
    np.testing.assert_allclose(found.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(found.mean(0, dtype=float), plain, atol=0.005)
    assert np.abs(found - plain).sum(1).mean() > 0.1


@pytest.mark.parametrize("name", RULES)
def test_a_banned_token_stays_banned(bench_of, name):
    logits, history = random_step()
    logits[:, 8:] = -torch.inf
    for sampling in SAMPLINGS:
        found = bench_of(name).probabilities(logits, history, written=25, **sampling)
        assert not found[:, 8:].any()
        np.testing.assert_allclose(found.sum(1), 1, atol=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("width", [1024, 50257])
@pytest.mark.parametrize("name", RULES)
def test_cuda_gives_the_distribution_that_the_cpu_does(bench_of, name, width):
    bench, (logits, history) = bench_of(name), random_step(width=width)
    for sampling in SAMPLINGS:
        on_cpu, on_cuda = (
            bench.probabilities(logits.to(device), history, written=25, **sampling)
            for device in ("cpu", "cuda")
        )
        # Rounding may move the edge of a nucleus by one token; another key moves 0.1 or more.
        assert np.abs(on_cpu - on_cuda).sum(1).max() < 1e-3, sampling


@pytest.mark.parametrize("name", NAMES)
def test_identity_follows_the_key_and_not_the_threshold(bench_of, name):
    identity = bench_of(name).marker.identity
    assert bench_of(name, key=1).marker.identity != identity
    assert bench_of(name, threshold=9).marker.identity == identity
