import math

import numpy as np
import pytest
import torch
from scipy import stats

KEY = 15485863
TOKENS = np.random.default_rng(0).integers(3, 1024, 80).tolist()
CONTEXT = [5, 6, 7, 8]


def choices_made(bench, reference, seeds):
    """For each seed, which key's list or inverse is favoured: 2 * key, plus 1 for the inverse."""
    key, lists = bench.scheme.key, []
    for index in range(4):
        green = np.array([reference.uniform(key, CONTEXT, v, 16 + index) < 0.5 for v in range(64)])
        lists += [(2.0 * green).tolist(), (2.0 * ~green).tolist()]
    step = bench.step([CONTEXT] * len(seeds), width=64, seeds=seeds, written=np.arange(len(seeds)))
    return [
        lists.index(row) for row in bench.marker.bias(torch.zeros(len(seeds), 64), step).tolist()
    ]


def test_choices_are_uniform_and_independent_between_providers(bench_of, reference):
    first, second = (
        choices_made(bench_of("water-bag", key=key), reference, np.arange(1600))
        for key in (KEY, KEY + 1)
    )
    pairs = np.bincount(8 * np.array(first) + second, minlength=64)
    assert stats.chisquare(pairs).pvalue > 1e-3


def test_a_response_keeps_its_choice(bench_of, reference):
    assert len(set(choices_made(bench_of("water-bag"), reference, np.full(50, 9)))) == 1


def test_every_key_and_inverse_is_detected(bench_of, reference):
    bench = bench_of("water-bag")
    made = choices_made(bench, reference, np.arange(100))
    seeds, rng = [made.index(choice) for choice in range(8)], np.random.default_rng(0)
    texts = np.tile(CONTEXT, (8, 1))
    for _ in range(80):
        probs = bench.probabilities(np.zeros(1024), texts, seeds=seeds)[:, 3:]
        texts = np.column_stack([texts, [3 + rng.choice(1021, p=p / p.sum()) for p in probs]])
    assert all(bench.score(tokens.tolist()).detected for tokens in texts)


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("keys", [1, 4])
def test_the_score_is_the_largest_absolute_z(bench_of, reference, keys, repeats):
    tokens = TOKENS + TOKENS[:30]
    draws = [reference.uniforms(KEY, 4, tokens, repeats, 16 + k).values() for k in range(keys)]
    n = len(draws[0])
    excess = max(abs(2 * sum(u < 0.5 for u in own) - n) for own in draws)
    tail = sum(math.comb(n, g) for g in range(n + 1) if abs(2 * g - n) >= excess) / 2**n
    found = bench_of("water-bag", keys=keys, count_repeats=repeats).score(tokens)
    assert found.scored_tokens == n
    assert found.score == pytest.approx(excess / math.sqrt(n))
    assert found.p_value == pytest.approx(1 - (1 - tail) ** keys)


def test_a_tiny_p_value_is_not_rounded_to_zero(bench_of):
    bench = bench_of("water-bag", delta=50)
    (found,) = bench.detect(*bench.write(" the people of this country", tokens=100))
    assert found.p_value == pytest.approx(4 * 2 * 0.5**found.scored_tokens, rel=1e-6, abs=0)


def test_prefixes_score_as_the_cut_text_does(bench_of):
    bench, tokens, lengths = bench_of("water-bag"), TOKENS[:30] + TOKENS, [0, 4, 5, 45, 110]
    text = bench.tokenizer.decode_continuation(tokens)
    found = bench.session.run(bench.marker.detect_prefixes(text, lengths))
    assert found == [bench.score(tokens[:length]) for length in lengths]
