"""The bound's formulas, and the bound on traces written by hand."""

import asyncio
import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from wmbench.metrics.bound import detection_bound, tail_bounds
from wmbench.models.trace import Completion, Trace
from wmbench.plugins.watermark import Evidence

FORMS = ("paper", "azuma", "kl")


@pytest.mark.parametrize(
    ("p_bar", "expected"),
    [
        (0.60, (0.890, 0.627, 0.612)),
        (0.55, (0.463, 0.0458, 0.0422)),
        (0.50, (0.135, 3.35e-4, 3.05e-4)),
        (0.45, (0.0223, 2.46e-7, 2.18e-7)),
    ],
)
def test_worked_example(p_bar, expected):
    found = tail_bounds(230, p_bar, 0.5 + 4 * math.sqrt(0.25 / 230))
    assert [found[form] for form in FORMS] == pytest.approx(expected, rel=3e-3)
    assert stats.binom.sf(145, 230, p_bar) < found["kl"] < found["azuma"] < found["paper"]


def test_no_margin_gives_one_and_no_green_mass_gives_zero():
    assert tail_bounds(100, 0.7, 0.7) == tail_bounds(100, 1.0, 0.7) == dict.fromkeys(FORMS, 1)
    assert tail_bounds(100, 0.0, 0.7)["kl"] == 0


@pytest.mark.parametrize(
    "policy",
    [
        lambda greens, step, coin: np.full(len(coin), 0.52),
        lambda greens, step, coin: np.where(greens >= 0.5 * step, 0.55, 0.2),
        lambda greens, step, coin: np.where(greens >= 0.6 * step, 0.3, 0.7),
        lambda greens, step, coin: np.where(coin, 0.95, 0.05),
    ],
    ids=["constant", "gives up when behind", "pushes when behind", "coin flip"],
)
def test_detection_with_a_low_p_bar_is_no_more_frequent_than_the_bound(policy):
    runs, n, rng = 20_000, 100, np.random.default_rng(0)
    p_tau = 0.5 + 2 * math.sqrt(0.25 / n)
    greens, p_sum, coin = np.zeros(runs), np.zeros(runs), rng.random(runs) < 0.5
    for step in range(n):
        p_n = policy(greens, step, coin)
        greens, p_sum = greens + (rng.random(runs) < p_n), p_sum + p_n
    detected = greens / n > p_tau
    assert detected.sum() > 100
    for delta in (0.01, 0.025, 0.049, 0.075, 0.1, 0.15, 0.2):
        events = int((detected & (p_sum / n <= p_tau - delta)).sum())
        lower_limit = stats.beta.ppf(0.001, events, runs - events + 1) if events else 0
        assert lower_limit <= min(tail_bounds(n, p_tau - delta, p_tau).values())


class Letters:
    """A tokenizer. The detector's has a token for each letter, and capitals are green."""

    def __init__(self, pieces):
        self.pieces = list(pieces)

    def encode(self, text):
        return tuple(map(self.pieces.index, text))

    spell = encode

    def agrees_with(self, other):
        return self.pieces == other.pieces

    def piece(self, token):
        return self.pieces[token]


DETECTOR = Letters("ABCabc")


class Capitals:
    def __init__(self, once=False, weights=None, p_tau=0.8):
        self.once, self.weights, self.p_tau = once, weights, p_tau

    def mean_threshold(self, n):
        return self.p_tau

    async def evidence(self, candidates, ctx):
        units = candidates if self.once else None
        return Evidence(candidates < 3, np.ones(len(candidates), bool), units, self.weights)


def reply(pieces, chances, tokenizer=DETECTOR):
    """`chances` is the distribution of every step, or a list with each step's."""
    steps = chances if isinstance(chances, list) else [chances] * len(pieces)
    completion = Completion("".join(pieces))
    trace = Trace(
        tokenizer,
        tuple(map(tokenizer.pieces.index, pieces)),
        np.tile(np.arange(len(tokenizer.pieces)), (len(steps), 1)),
        np.array([[step.get(piece, 0.0) for piece in tokenizer.pieces] for step in steps]),
    )
    completion.traces = [trace]
    return completion


def bound(*replies, text=None, retried=False, **scheme):
    marker = SimpleNamespace(watermark=Capitals(**scheme), ctx=SimpleNamespace(tokenizer=DETECTOR))
    text = "".join(replies) if text is None else text
    return asyncio.run(detection_bound(marker, text, replies, retried))


TOY = {"A": 0.1, "B": 0.2, "a": 0.4, "b": 0.3}


@pytest.mark.parametrize("text", ["aabbabab", "ABABABAB", "aAbbBaab"])
def test_p_bar_is_the_green_mass_whatever_was_drawn(text):
    found = bound(reply(text, TOY))
    assert (found.status, found.reason, found.n, found.unmatched_steps) == ("exact", None, 8, 0)
    assert (found.p_bar, found.azuma) == pytest.approx((0.3, math.exp(-2 * 8 * 0.5**2)))


def test_mass_outside_the_trace_counts_as_green():
    assert bound(reply("aa", {"A": 0.25, "a": 0.5})).p_bar == pytest.approx(0.5)


def test_without_repeats_p_n_is_the_green_share_of_what_is_still_new():
    found = bound(reply("aaBb", TOY), once=True)
    assert (found.status, found.n) == ("exact", 3)
    assert found.p_bar == pytest.approx((0.3 + 0.3 / 0.6 + 0.1 / 0.4) / 3)


def test_weights_give_a_weighted_mean_and_an_effective_length():
    steps = [{"A": 0.1, "a": 0.9}, {"A": 0.5, "a": 0.5}]
    found = bound(reply("aa", steps), weights=np.array([3.0, 1.0]))
    assert (found.status, found.n, found.p_bar) == ("approximate", 16 / 10, pytest.approx(0.2))


def test_each_window_is_read_from_its_own_trace_and_the_joint_counts_as_green():
    found = bound(reply("ab", TOY), reply("Ba", {"B": 0.5, "a": 0.5}), text="abcBa")
    assert (found.status, found.unmatched_steps) == ("approximate", 1)
    assert found.p_bar == pytest.approx((0.3 + 0.3 + 1 + 0.5 + 0.5) / 5)


def test_a_stripped_preamble_does_not_shift_the_trace():
    found = bound(reply("CCab", [{"C": 1.0}] * 2 + [TOY] * 2), text="ab")
    assert (found.status, found.p_bar) == ("approximate", pytest.approx(0.3))


def test_a_text_chosen_among_attempts_is_approximate():
    assert bound(reply("ab", TOY), retried=True).status == "approximate"


def test_another_tokenizers_candidates_are_coloured_by_their_text():
    other = Letters(["b", "a", "B", "A"])
    found = bound(reply("abBa", TOY, other))
    assert (found.status, found.unmatched_mass) == ("approximate", 0)
    assert found.p_bar == pytest.approx(0.3)


def test_later_pieces_of_a_split_token_count_with_their_own_colour():
    chances = {"abc": 0.5, "Aa": 0.25, "b": 0.25}
    found = bound(reply(["abc", "Aa", "b"], chances, Letters(chances)))
    assert found.p_bar == pytest.approx((0.25 + 0 + 0 + 0.25 + 0 + 0.25) / 6)
    assert found.unmatched_mass > 0


@pytest.mark.parametrize(
    ("replies", "settings", "reason"),
    [
        ([reply("ab", TOY)], {"p_tau": 1.0}, "too short"),
        ([reply("ab", TOY)], {"p_tau": None}, "does not count green"),
        ([reply("ab", TOY)], {"weights": np.zeros(2)}, "no scored tokens"),
        ([reply("ab", TOY), Completion("ab")], {}, "no sampling distribution"),
        ([], {"text": "ab"}, "no sampling distribution"),
    ],
)
def test_an_undefined_bound_has_a_reason_and_no_value(replies, settings, reason):
    found = bound(*replies, **settings)
    assert (found.status, found.paper, found.p_bar) == ("undefined", None, None)
    assert reason in found.reason
