import math

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import wmbench

DIP_KEY, EXP_KEY = 42, 15485863
CONTEXT = [5, 6, 7, 8, 9]
TOKENS = np.random.default_rng(0).integers(3, 1024, 80).tolist()
FIVE_TOKENS = np.array([0.5, 0.25, 0.15, 0.07, 0.03])


def dip_by_sorting(probs, hashes, alpha):
    order = sorted(range(len(probs)), key=hashes.__getitem__)
    cumulative = np.cumsum([0, *probs[order]])
    moved = np.maximum(cumulative - alpha, 0) + np.maximum(cumulative - (1 - alpha), 0)
    return np.diff(moved)[np.argsort(order)]


@pytest.mark.parametrize("alpha", [0, 0.2, 0.45, 0.5])
@pytest.mark.parametrize("width", [7, 1024, 1025, 6000])  # past 1024, it sorts buckets only
def test_dip_equals_a_plain_sort(bench_of, reference, width, alpha):
    rng = np.random.default_rng(width)
    logits = rng.normal(0, 1, (5, width)) * [[0], [1], [5], [50], [1]]
    logits[4, 3:] = -np.inf  # most buckets are empty
    history = rng.integers(1000, size=(5, 5)).tolist()
    found = bench_of("dip", alpha=alpha).probabilities(logits.astype(np.float32), history)
    for row, context in enumerate(history):
        hashes = [reference.hash(DIP_KEY, context, token) for token in range(width)]
        expected = dip_by_sorting(softmax(logits[row]), hashes, alpha)
        np.testing.assert_allclose(found[row], expected, atol=5e-6)


def test_dip_with_alpha_zero_changes_nothing(bench_of):
    found = bench_of("dip", alpha=0).probabilities(np.log(FIVE_TOKENS), [CONTEXT])
    np.testing.assert_allclose(found[0], FIVE_TOKENS)


def test_dip_moves_mass_to_the_upper_half(bench_of, reference):
    history = [[index] for index in range(40_000)]
    found = bench_of("dip", context=1).probabilities(np.log(FIVE_TOKENS), history)
    green = [[reference.uniform(DIP_KEY, c, token) >= 0.5 for token in range(5)] for c in history]
    assert (found * green).sum(1).mean() == pytest.approx(0.747, abs=0.005)


def test_dip_scores_z_on_the_upper_half(bench_of, reference):
    tokens = TOKENS + TOKENS[:30]
    green = [u >= 0.5 for u in reference.uniforms(DIP_KEY, 5, tokens).values()]
    count, n = sum(green), len(green)
    found = bench_of("dip").score(tokens)
    assert count != n / 2
    assert found.scored_tokens == n
    assert found.score == pytest.approx((2 * count - n) / math.sqrt(n))
    assert found.p_value == pytest.approx(sum(math.comb(n, k) for k in range(count, n + 1)) / 2**n)


def test_reweighting_comes_after_temperature_and_top_k(bench_of, reference):
    tokens = sorted(range(5), key=lambda token: reference.hash(DIP_KEY, CONTEXT, token))
    logits = np.zeros(5, dtype=np.float32)
    logits[tokens] = [3.7, 2.0, 3.0, 2.3, 2.0]
    found = bench_of("dip").probabilities(logits, [CONTEXT], temperature=0.7, top_k=3)[0]
    # In hash order p is 0.66524, 0, 0.24473, 0.09003, 0. The first token loses the mass below
    # 0.45 and doubles that above 0.55: 0.21524 + 0.11524. The later ones double.
    np.testing.assert_allclose(found[tokens], [0.33048, 0, 0.48946, 0.18006, 0], atol=2e-5)


@pytest.mark.parametrize("top_k", [None, 3])
def test_exp_picks_by_either_form_of_the_gumbel_trick(bench_of, reference, top_k):
    rng = np.random.default_rng(0)
    logits, history = rng.normal(0, 2, (100, 30)), rng.integers(1000, size=(100, 4)).tolist()
    found = bench_of("exp").probabilities(logits, history, temperature=0.7, top_k=top_k)
    for row, context in enumerate(history):
        kept = np.argsort(-logits[row])[:top_k]
        p = softmax(logits[row, kept] / 0.7)
        u = np.array([reference.uniform(EXP_KEY, context, token) for token in kept])
        for form in (np.log(u) / p, np.log(p) - np.log(-np.log(u))):
            assert found[row].tolist() == np.eye(30)[kept[form.argmax()]].tolist()


def test_exp_scores_the_gamma_tail(bench_of, reference):
    tokens = TOKENS + TOKENS[:30]
    terms = [-math.log(1 - u) for u in reference.uniforms(EXP_KEY, 4, tokens).values()]
    tail = stats.gamma.sf(sum(terms), len(terms))
    found = bench_of("exp").score(tokens)
    assert found.scored_tokens == len(terms)
    assert (found.p_value, found.score) == pytest.approx((tail, -math.log10(tail)))


def test_exp_keeps_its_score_when_the_p_value_underflows():
    # The tail of Gamma(2, 1) at x is (1 + x) e^-x.
    found = wmbench.watermark("exp").total(np.array([1000.0, 1000.0]), None)
    assert found.score == pytest.approx((2000 - math.log(2001)) / math.log(10))


def test_exp_terms_have_mean_one_without_the_mark(bench_of):
    found = bench_of("exp").evidence(np.random.default_rng(0).integers(50_000, size=40_000))
    assert found.values[found.counted()].mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("choices", [2, 10])
def test_exp_terms_of_a_flat_choice_have_the_harmonic_mean(bench_of, choices):
    bench, contexts = bench_of("exp", context=1), np.arange(40_000)
    picks = bench.probabilities(np.zeros(choices), contexts[:, None]).argmax(1)
    terms = bench.evidence(np.column_stack([contexts, picks]).ravel()).values[1::2]
    assert terms.mean() == pytest.approx(sum(1 / k for k in range(1, choices + 1)), abs=0.025)


@pytest.mark.parametrize("name", ["dip", "exp"])
def test_a_context_that_the_response_has_used_is_sampled_plainly(bench_of, name):
    def is_plain(written, **parameters):
        bench = bench_of(name, context=2, **parameters)
        found = bench.probabilities(np.log(FIVE_TOKENS), [[1, 2, 3, 1, 2]], written=written)
        return np.allclose(found[0], FIVE_TOKENS)

    assert is_plain(written=3)
    assert not is_plain(written=2)  # the earlier use lies inside the prompt
    assert not is_plain(written=3, count_repeats=True)


@pytest.mark.parametrize("name", ["dip", "exp"])
def test_counting_repeats_changes_the_text_and_so_the_identity(bench_of, name):
    assert bench_of(name).marker.identity != bench_of(name, count_repeats=True).marker.identity
