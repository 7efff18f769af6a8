import math
import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import wmbench
from wmbench.data.passages import load_passages
from wmbench.models.session import Session
from wmbench.watermarks.alignment import best_gains
from wmbench.watermarks.key_sequence import KeySequence

KEY = 42
TOKENS = np.random.default_rng(0).integers(3, 1024, 600).tolist()
both = pytest.mark.parametrize("name", ["exp-edit", "its-edit"])


def plain_distances(costs, gap):
    """[shifts, prefixes], by the paper's recursion. `costs` is [tokens, key rows]."""
    n, rows = np.shape(costs)
    found = []
    for shift in range(rows):
        table = [[(i + k) * gap for k in range(n + 1)] for i in range(n + 1)]
        for i in range(1, n + 1):
            for k in range(1, n + 1):
                match = table[i - 1][k - 1] + costs[i - 1][(shift + k - 1) % rows]
                table[i][k] = min(table[i - 1][k] + gap, table[i][k - 1] + gap, match)
        found.append([table[i][i] for i in range(1, n + 1)])
    return np.array(found)


def plain_costs(reference, name, tokens, rows):
    def cost(token, row):
        if name == "exp-edit":
            return math.log(1 - reference.uniform(KEY, [row], token, stream=1))
        return abs(reference.uniform(KEY, [], token, 2) - reference.uniform(KEY, [], row, 3))

    return [[cost(token, row) for row in range(rows)] for token in tokens]


def shift_of(reference, seed, rows=256):
    """The seed is folded like a context, so this hashes it by hand."""
    state = reference.step(reference.step(reference.step(0, KEY), 7), seed)
    return (state >> 1) % rows


def written(bench, count, seed=0, choices=8):
    """Tokens from a model that has a few equally likely ones at each step."""
    options = np.random.default_rng(seed).random((count, 1024)).argsort(1) < choices
    options[:, :3] = False
    logits, history = np.where(options, 0.0, -np.inf), np.zeros((count, 1))
    probs = bench.probabilities(logits, history, written=np.arange(count), seeds=seed)
    return probs.argmax(1).tolist()


@pytest.mark.parametrize(("length", "rows"), [(1, 1), (9, 4), (14, 64), (12, 131)])
def test_the_compiled_table_equals_the_plain_recursion(length, rows):
    rng = np.random.default_rng(length)
    gains, tokens = rng.integers(256, size=(3, 5, rows)), rng.integers(5, size=length)
    expected = [-plain_distances(-own[tokens], 0).min(0) for own in gains]
    np.testing.assert_array_equal(best_gains(gains.astype(np.uint8), tokens), expected)


@pytest.mark.parametrize(
    ("name", "gap", "level"),
    [("exp-edit", 0, 12), ("exp-edit", 0.5, 13), ("its-edit", 1, 2), ("its-edit", 0.1, 0.2)],
)
def test_distances_are_the_papers_up_to_rounding(reference, name, gap, level):
    tokens, lengths = TOKENS[:12] + TOKENS[:4], np.arange(1, 17)
    expected = plain_distances(plain_costs(reference, name, tokens, 70), gap).min(0)
    scheme = wmbench.watermark(name, rows=70, gap=gap)
    (found,) = scheme.distances(np.array([KEY]), tokens, lengths)
    assert (np.abs(found - expected) <= lengths * level / 510 + 1e-5).all()


def test_the_largest_costs_do_not_overflow_in_a_long_text():
    class Lowest(type(wmbench.watermark("exp-edit"))):
        def costs(self, keys, tokens):
            return np.full((len(keys), len(tokens), self.rows), -99.0)

    found = Lowest().distances(np.array([KEY]), TOKENS, [256, 257, 600])
    np.testing.assert_allclose(found, [[-12 * 256, -12 * 257, -12 * 600]])


@pytest.mark.parametrize("top_k", [None, 5])
@pytest.mark.parametrize("width", [30, 700])
@both
def test_each_row_follows_its_own_shift_and_position(bench_of, reference, name, width, top_k):
    rng = np.random.default_rng(0)
    logits, (seeds, positions) = rng.normal(0, 2, (20, width)), rng.integers(1000, size=(2, 20))
    found = bench_of(name).probabilities(
        logits, np.zeros((20, 1)), written=positions, seeds=seeds, top_k=top_k
    )
    for index, (seed, position) in enumerate(zip(seeds, positions, strict=True)):
        row = (shift_of(reference, seed) + int(position)) % 256
        kept = np.argsort(-logits[index])[:top_k]
        kept = sorted(kept, key=lambda token: reference.hash(KEY, [], token, stream=2))
        p = softmax(logits[index, kept])
        if name == "exp-edit":
            pick = np.argmax(np.log([reference.uniform(KEY, [row], v, 1) for v in kept]) / p)
        else:
            pick = np.searchsorted(p.cumsum(), reference.uniform(KEY, [], row, stream=3))
        assert found[index].tolist() == np.eye(width)[kept[pick]].tolist()


@both
def test_the_best_shift_is_near_the_true_one(bench_of, reference, name):
    bench = bench_of(name)
    costs = bench.scheme.costs(np.array([[[KEY]]]), np.array(written(bench, 30, 5, 200))[:, None])
    best = plain_distances(costs[0].tolist(), bench.scheme.gap)[:, -1].argmin()
    assert abs(best - shift_of(reference, 5)) <= 2


@both
def test_detection_survives_a_tenth_of_insertions_and_deletions(bench_of, name):
    bench, rng = bench_of(name), np.random.default_rng(0)
    tokens = written(bench, 200)
    for inserted in TOKENS[:10]:
        tokens.pop(rng.integers(200))
        tokens.insert(rng.integers(200), inserted)
    found = bench.score(tokens)
    assert found.score > 4
    assert found.p_value == 1 / 201


@both
def test_the_score_and_p_value_compare_the_key_with_the_null_keys(bench_of, reference, name):
    bench, tokens = bench_of(name, null_keys=45), TOKENS[:40]
    root = reference.step(reference.step(0, tokens[0]), 8)
    keys = np.array([KEY, *(reference.step(root, r) for r in range(45))], dtype=np.uint64)
    own, *null = bench.scheme.distances(keys.view(np.int64), tokens, [40])[:, 0]
    found = bench.score(tokens)
    assert found.score == pytest.approx((np.mean(null) - own) / stats.tstd(null))
    assert found.p_value == (1 + sum(distance <= own for distance in null)) / 46


@pytest.mark.parametrize(
    ("name", "score", "published"), [("exp-edit", 0.8, 0.2), ("its-edit", 1.3, 0.1)]
)
def test_null_rates_over_keys_and_texts(bench_of, prepare, name, score, published):
    bench, found = bench_of(name), []
    for index, passage in enumerate(load_passages("builtin")[:50]):
        words = passage.continuation.split()
        text = " ".join(words[:20] if index % 2 else words[:4] * 5)
        for key in range(12 * index, 12 * index + 12):
            scheme = bench.scheme.model_copy(update={"key": key})
            found += prepare(scheme, bench.session).detect(text)

    def plausible(count, rate):
        return stats.binomtest(count, len(found), rate).pvalue > 1e-3

    assert sum(one.detected for one in found) <= 2
    assert plausible(sum(one.score > score for one in found), published)
    for level in (0.01, 0.05, 0.5):
        assert plausible(sum(one.p_value <= level for one in found), level)


@both
def test_prefixes_score_as_the_cut_text_does_across_blocks(bench_of, name):
    bench, lengths = bench_of(name, null_keys=20), [0, 1, 50, 256, 257, 600]
    text = bench.tokenizer.decode_continuation(TOKENS)
    found = bench.session.run(bench.marker.detect_prefixes(text, lengths))
    for length, one in zip(lengths, found, strict=True):
        alone = bench.score(TOKENS[:length])
        assert (one.p_value, one.scored_tokens) == (alone.p_value, length)
        assert one.score == pytest.approx(alone.score)


@both
def test_a_mark_is_found_beyond_the_first_block(bench_of, name):
    bench = bench_of(name, null_keys=20)
    assert bench.score(TOKENS[:400] + written(bench, 200)).score > 4


def test_a_text_is_aligned_to_the_null_keys_once_for_all_keys(bench_of, prepare, monkeypatch):
    aligned, distances = [], KeySequence.distances

    def counted(self, keys, tokens, lengths):
        aligned.extend(keys)
        return distances(self, keys, tokens, lengths)

    def cost(name, tokens=TOKENS[:20], **parameters):
        aligned.clear()
        prepare(wmbench.watermark(name, **parameters), session).score(tokens)
        return len(aligned)

    monkeypatch.setattr(KeySequence, "distances", counted)
    session = bench_of("exp-edit").session
    assert [cost("exp-edit"), cost("exp-edit"), cost("exp-edit", key=1)] == [201, 0, 1]
    assert cost("exp-edit", gap=1) == cost("its-edit") == cost("its-edit", TOKENS[:21]) == 201


SCORE_IN_A_FOLDER = """
import pathlib, sys, wmbench
from wmbench.models.session import Session
from wmbench.plugins.marker import Marker
session = Session({"generator": sys.argv[1]}, folder=pathlib.Path(sys.argv[2]), keep_calls=True)
found = session.run(Marker(wmbench.watermark("its-edit"), session).detect(" the people want"))
print(found.score, "numba" in sys.modules)
"""


def test_a_cached_detection_does_not_import_numba(prepare, generator, tmp_path):
    session = Session({"generator": generator}, folder=tmp_path, keep_calls=True)
    (found,) = prepare(wmbench.watermark("its-edit"), session).detect(" the people want")
    session.close()
    command = [sys.executable, "-c", SCORE_IN_A_FOLDER, generator, tmp_path]
    assert subprocess.check_output(command, text=True).split() == [str(found.score), "False"]


def test_it_compiles_where_no_cache_can_be_written():
    # With this locator alone, numba finds no folder for a file's cache.
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    code = (
        "import numpy as np; from wmbench.watermarks import alignment as a;"
        "print(a.best_gains(np.full((1, 1, 4), 7, np.uint8), np.zeros(3, int)),"
        "a._diagonals.stats.cache_path)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == "[[ 7 14 21]] None"
