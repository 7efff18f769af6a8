import itertools
import math

import numpy as np
import pytest
import torch
import transformers
from scipy.special import softmax

import wmbench
from wmbench.errors import InputError

KEY = 15485863
TOKENS = np.random.default_rng(0).integers(3, 1024, 80).tolist()


def exact_tail(green, n, gamma):
    return sum(math.comb(n, k) * gamma**k * (1 - gamma) ** (n - k) for k in range(green, n + 1))


def z_score(green, gamma):
    return (sum(green) - gamma * len(green)) / math.sqrt(len(green) * gamma * (1 - gamma))


@pytest.mark.parametrize("count_repeats", [False, True])
@pytest.mark.parametrize(
    ("name", "width", "gamma"), [("kgw", 1, 0.5), ("kgw", 3, 0.25), ("unigram", 0, 0.5)]
)
def test_z_and_p_value(bench_of, reference, name, width, gamma, count_repeats):
    tokens = TOKENS + TOKENS[:30]
    green = [u < gamma for u in reference.uniforms(KEY, width, tokens, count_repeats).values()]
    found = bench_of(name, context=width, gamma=gamma, count_repeats=count_repeats).score(tokens)
    assert found.scored_tokens == len(green)
    assert found.score == pytest.approx(z_score(green, gamma))
    assert found.p_value == pytest.approx(exact_tail(sum(green), len(green), gamma))


@pytest.mark.parametrize(
    ("green", "detected", "p_value"),
    [(0, False, 1), (128, False, 4.6e-5), (129, True, 2.5e-5), (200, True, 2**-200)],
)
def test_129_of_200_green_tokens_are_the_fewest_detected(
    bench_of, reference, green, detected, p_value
):
    by_uniform = sorted(range(3, 1024), key=lambda token: reference.uniform(KEY, [], token))
    found = bench_of("unigram").score(by_uniform[:green] + by_uniform[::-1][: 200 - green])
    assert found.detected is detected
    assert found.p_value == pytest.approx(p_value, rel=0.02, abs=0)


def test_kgw_raises_the_green_mass(bench_of, reference):
    green = np.array([reference.uniform(KEY, [464], token) < 0.5 for token in range(50257)])
    flat, uneven = np.zeros(50257), np.random.default_rng(0).normal(0, 3, 50257)
    found = bench_of("kgw").probabilities(np.stack([flat, uneven]), [[464], [464]])
    before = softmax(uneven)[green].sum()
    assert found[0, green].sum() == pytest.approx(0.881, abs=0.001)
    assert found[1, green].sum() == pytest.approx(before / (before + (1 - before) / math.e**2))


def test_a_bias_comes_before_temperature_and_top_k(bench_of, reference):
    by_uniform = sorted(range(64), key=lambda token: reference.uniform(KEY, [9], token))
    tokens = [*by_uniform[-3:], *by_uniform[:2]]  # three red, then two green
    logits = np.full(64, -20.0, dtype=np.float32)
    logits[tokens] = [3.0, 2.3, 2.0, 1.7, 0.0]
    found = bench_of("kgw").probabilities(logits, [[9]], temperature=0.7, top_k=3)[0]
    # Biased: 3, 2.3, 2, 3.7, 2. The best three, over 0.7, are one apart: e^1, e^0 and e^2.
    np.testing.assert_allclose(found[tokens], [0.24473, 0.09003, 0, 0.66524, 0], atol=1e-5)


def test_counting_repeats_inflates_false_positives(bench_of):
    def flagged(**parameters):
        benches = (bench_of("kgw", key=key, **parameters) for key in range(200))
        return np.mean([bench.score(TOKENS[:12] * 50).detected for bench in benches])

    # 12 distinct pairs cannot reach z = 4. Repeated, 7 green ones do: a chance of 0.387.
    assert flagged() == 0
    assert flagged(count_repeats=True) == pytest.approx(exact_tail(7, 12, 0.5), abs=0.1)


def test_unigram_ignores_the_order_of_tokens(bench_of):
    assert bench_of("unigram").score(TOKENS) == bench_of("unigram").score(sorted(TOKENS))
    assert bench_of("kgw").score(TOKENS) != bench_of("kgw").score(sorted(TOKENS))


def test_ewd_weights_each_token_by_the_prediction_before_it(bench_of, reference, generator):
    tokens = TOKENS + TOKENS[:30]
    module = transformers.AutoModelForCausalLM.from_pretrained(generator)
    probs = module(torch.tensor([tokens])).logits[0, :-1].detach().double().softmax(1).numpy()
    entropy = (probs / (1 + 0.761594 * probs)).sum(1)
    uniforms = reference.uniforms(KEY, 1, tokens)
    weights = (entropy - entropy.min())[[position - 1 for position in uniforms]]
    green = np.array(list(uniforms.values())) < 0.5
    z = weights @ (green - 0.5) / math.sqrt(0.25 * weights @ weights)
    found = bench_of("ewd").score(tokens)
    assert found.scored_tokens == len(green)
    assert found.score == pytest.approx(z, abs=1e-3)
    assert found.p_value == pytest.approx(math.erfc(z / math.sqrt(2)) / 2, abs=1e-3)


def test_ewd_with_equal_weights_is_kgw():
    green = np.arange(100) < 40
    found = wmbench.watermark("ewd", gamma=0.25).total(green, np.full(100, 0.3))
    assert found.score == pytest.approx(z_score(green, 0.25))


def test_ewd_without_weight_scores_zero():
    found = wmbench.watermark("ewd").total(np.ones(50, dtype=bool), np.zeros(50))
    assert (found.score, found.p_value) == (0, 1)


def test_ewd_writes_what_kgw_does(bench_of):
    assert bench_of("ewd").write(" the", tokens=20) == bench_of("kgw").write(" the", tokens=20)


@pytest.fixture(scope="module")
def upv_is_green(bench_of):
    """The network as the paper describes it, in numpy, with the stored weights."""
    bench = bench_of("upv")
    weights = {name: w.numpy() for name, w in bench.marker.ctx.prepared.on("cpu").items()}

    def layer(name, x):
        return weights[f"{name}.weight"] @ x + weights[f"{name}.bias"]

    def shared(token):
        x = layer("shared0", np.array([1 if bit == "1" else -1 for bit in f"{token:010b}"[::-1]]))
        for depth in range(1, 6):
            x = layer(f"shared{depth}", np.maximum(x, 0))
        return x

    def is_green(previous, token):
        joined = layer("joint", np.concatenate([shared(previous), shared(token)]))
        return layer("output", np.maximum(joined, 0))[0] > 0

    return is_green


def test_upv_widens_z_by_sigma(bench_of, upv_is_green):
    tokens = TOKENS + TOKENS[:30]
    pairs = set(itertools.pairwise(tokens))
    green, n = sum(upv_is_green(*pair) for pair in pairs), len(pairs)
    found = bench_of("upv", sigma=0.3).score(tokens)
    assert green != n / 2
    assert found.score == pytest.approx((green - n / 2) / math.sqrt(n / 4 + 0.09 * n))
    assert (found.p_value, found.scored_tokens) == (None, n)


@pytest.mark.parametrize(("top_k", "candidates"), [(None, 20), (7, 7)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_upv_biases_only_the_best_candidates(bench_of, upv_is_green, top_k, candidates, dtype):
    bench, logits = bench_of("upv"), -torch.arange(64, dtype=dtype)[None]
    added = bench.marker.bias(logits, bench.step([[9]], width=64, top_k=top_k)) - logits
    assert added[0].tolist() == [2 * (t < candidates and upv_is_green(9, t)) for t in range(64)]


def test_sir_marks_nothing_until_whitespace_follows_the_tenth_word(bench_of):
    # Each token is a space and a word, so the eleventh ends the chunk and the twelfth is marked.
    bench = bench_of("sir")
    assert [bench.score(TOKENS[:n]).scored_tokens for n in (10, 11, 12)] == [0, 0, 1]
    for written, size in ((10, 0), (11, 1)):
        step = bench.step([TOKENS[40:] + TOKENS[:written]], width=64, written=written)
        assert (bench.marker.bias(torch.zeros(1, 64), step).abs() == size).all()


@pytest.mark.parametrize("count_repeats", [False, True])
def test_sir_scores_the_mean_sign(bench_of, reference, encoder, count_repeats):
    from sentence_transformers import SentenceTransformer

    bench = bench_of("sir", count_repeats=count_repeats)
    weights = {name: w.numpy() for name, w in bench.marker.ctx.prepared.on("cpu").items()}
    embed = SentenceTransformer(encoder, device="cpu").encode
    tokens = TOKENS[:25] + [TOKENS[0]] * 12
    words = bench.tokenizer.decode(tokens).split()

    def layer(name, x):
        return weights[f"{name}.weight"] @ x + weights[f"{name}.bias"]

    def sign(chunk, slot):
        vector = embed(" ".join(words[: 10 * chunk]), normalize_embeddings=True)
        x = layer("input", vector - weights["centre"])
        for block in ("block1", "block2"):
            x = x + np.maximum(layer(block, x), 0)
        y = layer("output", x)
        return np.sign(y[slot] - y.mean())

    units = [((i - 1) // 10, reference.slot(KEY, tokens[i])) for i in range(11, len(tokens))]
    signs = [sign(*unit) for unit in (units if count_repeats else set(units))]
    found = bench.score(tokens)
    assert (found.p_value, found.scored_tokens) == (None, len(signs))
    assert found.score == pytest.approx(np.mean(signs))


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("kgw", {"gamma": 1}),
        ("kgw", {"delta": -1}),
        ("kgw", {"key": 2**64}),
        ("unigram", {"context": 1}),
        ("ewd", {"context": 0}),
        ("sir", {"chunk": 0}),
    ],
)
def test_a_parameter_out_of_range_is_named(name, parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        wmbench.watermark(name, **parameters)
