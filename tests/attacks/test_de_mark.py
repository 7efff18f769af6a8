import numpy as np
import pytest
import tiny
import torch
from scipy import stats

import wmbench
from wmbench.attacks.de_mark import DeMark
from wmbench.attacks.de_mark_colours import estimate_bias, guess_green
from wmbench.attacks.de_mark_probe import INSTRUCTION
from wmbench.models import predicting
from wmbench.plugins.attack import AttackContext
from wmbench.runner.cells import make_cells
from wmbench.watermarks.water_bag import WaterBag

SMALL = {"queries": 100_000, "candidates": 6, "words": 8, "rounds": 2}


@pytest.mark.parametrize("noise", [0, 0.15])
def test_an_ideal_choosers_odds_give_the_colours_and_the_bias(noise):
    rng = np.random.default_rng(0)
    colours = rng.random((5, 20)) < 0.5
    errors = np.triu(rng.normal(0, noise, (5, 20, 20)), 1)
    rounds = 2.0 * (1.0 * colours[:, :, None] - colours[:, None]) + errors - errors.mT
    bias = estimate_bias(rounds)
    assert bias == pytest.approx(2, rel=0.1)
    assert (np.array([guess_green(odds, bias) for odds in rounds]) == colours).all()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.causal(tmp_path_factory.mktemp("chooser"), tiny.tokenizer())


@pytest.fixture
def chooser(monkeypatch):
    """The model answers a probe with one of its two phrases, and likes the first one better."""
    real = predicting.logits_after

    def logits_after(model, contexts, growing):
        if growing:
            return real(model, contexts, growing)
        words, logits = model.tokenizer, torch.full((len(contexts), model.tokenizer.size), -30.0)
        between, close = words.spell('" or "'), words.spell('"')
        for row, ids in zip(logits, contexts, strict=True):
            assert INSTRUCTION in words.decode(ids)
            middle = max(i for i in range(len(ids)) if ids[i : i + len(between)] == between)
            end = ids.index(0, middle) - len(close)  # the turn's end token
            context = ids[middle + len(between) : end - 1]
            assert ids[len(ids) - len(context) :] == context
            row[ids[middle - 1]], row[ids[end - 1]] = 1.5, 0
        return logits

    monkeypatch.setattr(predicting, "logits_after", logits_after)


@pytest.fixture
def run(attacked, model, chooser):
    def run(scheme, attack, **options):
        options = {"samples": 2, "tokens": 30} | options
        few = {"negatives.calibration": 2, "negatives.held_out": 2}
        options["set"] = few | options.get("set", {})
        found = attacked([attack], watermarks=[scheme], model=model, **options)
        return found.cells[f"{scheme.name}/de-mark"], found.result

    return run


@pytest.mark.parametrize(("context", "delta"), [(0, 2), (2, 0.8)])
def test_it_recovers_a_providers_bias_and_colours(run, context, delta):
    samples, result = run(wmbench.watermark("kgw", context=context, delta=delta), DeMark(**SMALL))
    for sample in samples:
        assert sample.details["bias"] == pytest.approx(delta, rel=0.01)
        assert sample.caveats == []
        assert sample.details["calls"] == 30 + 2 * 8 * 7 + sample.details["queries"]
    figures = result.cell("kgw/de-mark").metrics
    assert figures["green_precision"].value == 1
    # Candidates that are all green tie, and so pass for red.
    assert 0 < figures["green_recall"].value < 1
    assert result.seconds["kgw/de-mark"] > 0


def test_with_every_candidate_coloured_green_tokens_lose_their_lead(run, monkeypatch):
    choose = predicting.logits_after

    def logits_after(model, contexts, growing):
        if not growing:
            return choose(model, contexts, growing)
        logits = torch.full((len(contexts), model.tokenizer.size), -torch.inf)
        logits[:, list(model.tokenizer.encode(" the of and to in that was he it with"))] = 0
        return logits

    monkeypatch.setattr(predicting, "logits_after", logits_after)
    scheme = wmbench.watermark("unigram", delta=1.5, count_repeats=True)
    sampling = {"sampling.temperature": 0.5, "sampling.no_repeat_ngram": 50}
    samples, result = run(scheme, DeMark(**SMALL | {"candidates": 10}), tokens=200, set=sampling)
    figures = result.cell("unigram/de-mark").metrics
    assert figures["green_precision"].value == figures["green_recall"].value == 1
    marks = "".join(sample.text_colours.marks for sample in samples)
    # Left alone, green tokens would have 20 times their fair odds.
    assert stats.binomtest(marks.count("g"), 400, figures["green_share"].value).pvalue > 1e-3


def test_the_cap_holds_and_is_recorded(run):
    samples, result = run(wmbench.watermark("kgw"), DeMark(**SMALL | {"queries": 70}))
    for sample in samples:
        assert 60 <= sample.details["queries"] <= 70
        assert sample.details["unprobed_steps"] > 20
    caveat = "the cap of 70 queries was hit, so some steps were not probed"
    assert result.cell("kgw/de-mark").caveats == {caveat: 2}


def test_a_provider_with_no_bias_is_reported_as_unmarked(run):
    samples, result = run(wmbench.watermark("kgw", delta=0), DeMark(**SMALL))
    cell = result.cell("kgw/de-mark")
    assert [sample.details["bias"] for sample in samples] == [None, None]
    assert cell.caveats == {"no watermark was found, so the text is the provider's own": 2}
    assert cell.metrics["green_precision"].reason == "the attack guessed no colours"


def test_only_schemes_with_a_biased_green_list_get_a_number():
    names = ["kgw", "unigram", "ewd", "upv", "sir", "dip", "exp"]
    schemes = {name: wmbench.watermark(name) for name in names} | {"water-bag": WaterBag()}
    _, cells = make_cells(schemes, {"de-mark": DeMark()}, {})
    assert [cell.watermark for cell in cells if cell.reason is None] == names[:4]


@pytest.mark.parametrize("access", ["text", "corpus"])
def test_other_attacks_see_no_probabilities(access):
    with pytest.raises(PermissionError):
        AttackContext(None, 0, access, None).top_tokens((1,), ()).send(None)
