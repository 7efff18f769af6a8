import math
from itertools import combinations

import numpy as np
import pytest
import tiny
import torch
from scipy import stats

import wmbench
from wmbench.attacks.de_mark import DeMark
from wmbench.metrics.mixture_gap import MixtureGap
from wmbench.metrics.water_probe import WaterProbe, similarity
from wmbench.models import predicting
from wmbench.plugins.metric import NO_SERVICE
from wmbench.records import Run
from wmbench.runner.aggregate import aggregate
from wmbench.watermarks.exp_edit import EXPEdit
from wmbench.watermarks.water_bag import WaterBag


class Shorten(wmbench.Attack):
    def apply(self, text, ctx):
        return text[:-5]


@pytest.fixture
def run(tiny_task, tmp_path, monkeypatch):
    def run(logits, **options):
        """Every context of the metric's has these logits, from token 10 on."""

        def logits_after(model, contexts, growing):
            found = torch.full((len(contexts), model.tokenizer.size), -torch.inf)
            found[:, 10 : 10 + len(logits)] = torch.tensor(logits)
            return found

        monkeypatch.setattr(predicting, "logits_after", logits_after)
        few = {"negatives.calibration": 2, "negatives.held_out": 2}
        options["set"] = few | {"sampling.top_k": 0} | options.get("set", {})
        return wmbench.run(tiny_task, out=tmp_path, cache=tmp_path / "c", progress=False, **options)

    return run


def wash(n, **more):
    return {"wash": {"providers": n, **more}}


def figure(result, name):
    return [cell.metrics[name].value for cell in result.cells]


def mean_deviation(n):
    """E|B/n - 1/2| for fair coins: about 1 / sqrt(2 pi n)."""
    return stats.binom(n, 0.5).expect(lambda heads: abs(heads / n - 0.5))


def test_the_gap_falls_as_a_square_root_unless_the_key_is_shared(run):
    # Between two equally likely tokens, each of EXP's keys is a fair coin.
    attacks = [wash(4), wash(16), wash(16, group="all")]
    options = {"watermarks": ["exp"], "samples": 8, "tokens": 60}
    result = run([0.0, 0.0], attacks=attacks, metrics=[MixtureGap(contexts=20)], **options)
    expected = [0.5, mean_deviation(4), mean_deviation(16), 0.5]
    assert figure(result, "mixture_gap") == pytest.approx(expected, rel=0.2)
    assert figure(result, "mixture_tv") == pytest.approx(figure(result, "mixture_gap"))


def test_kgw_on_a_flat_distribution_has_its_closed_form(run):
    # A token has (1 + t) / V if it is green, and (1 - t) / V if it is red.
    result = run([0.0] * 1000, attacks=[wash(4)], metrics=[MixtureGap()], tokens=30)
    t = math.tanh(2 / 2)
    assert figure(result, "mixture_tv") == pytest.approx([t / 2, t * mean_deviation(4)], rel=0.03)
    assert figure(result, "mixture_gap") == pytest.approx([t / 1000] * 2, rel=0.07)


def test_a_key_drawn_for_each_response_still_has_its_gap(run):
    result = run([0.0, 0.0], watermarks=[EXPEdit(null_keys=20)], metrics=[MixtureGap()], tokens=20)
    assert figure(result, "mixture_gap") == pytest.approx([0.5])


def plain_similarity(counts):
    cosines = []
    for a, b in combinations(range(counts.shape[1]), 2):
        tops = [
            [set(sorted(np.flatnonzero(own[x]), key=lambda t: -own[x][t])[:50]) for x in (a, b)]
            for own in counts
        ]
        used = sorted(set.union(*tops[0]) & set.union(*tops[1]))
        ranks = stats.rankdata(np.pad(counts, ((0, 0), (0, 0), (0, 9))), "min", axis=2)
        one, other = np.sign(ranks[:, a] - ranks[:, b])[:, used]
        if one.any() or other.any():
            norms = np.linalg.norm(one) * np.linalg.norm(other)
            cosines.append(one @ other / norms if norms else 0)
    return np.mean(cosines)


@pytest.mark.parametrize("draws", [3, 2000])
def test_sim_agrees_with_a_plain_implementation(draws):
    rng = np.random.default_rng(0)
    counts = rng.multinomial(draws, rng.dirichlet(20 / np.arange(1, 121), 7), size=(2, 7))
    assert similarity(counts) == pytest.approx(plain_similarity(counts))


def test_the_probe_sees_a_fixed_key_and_loses_it_in_a_bag_or_a_mixture(run, tmp_path_factory):
    model = tiny.causal(tmp_path_factory.mktemp("letters"), tiny.tokenizer())
    schemes = [wmbench.watermark(name, context=4) for name in ("kgw", "exp")] + [WaterBag()]
    metric = WaterProbe(letters=2, responses=3000, seeds=256)
    result = run(
        (-np.arange(30) / 15).tolist(),
        model=model,
        watermarks=schemes,
        attacks=[wash(3), wash(12)],
        metrics=[metric],
        samples=1,
        tokens=20,
        set={"sampling.top_k": 30, "sampling.no_repeat_ngram": 30},
    )
    kgw, exp, bag = np.reshape(figure(result, "water_probe_sim"), (3, 3))
    assert np.abs(figure(result, "water_probe_sim_unmarked")).max() < 0.05
    assert kgw[0] > kgw[1] > kgw[2] > 0.05
    assert exp[0] > 0.5
    assert abs(bag[0]) < 0.1 < 0.4 < kgw[0]
    assert "dictated" in result.cell("water-bag/none").metrics["water_probe_sim"].reason

    sims = result.manifest.probes["kgw/none"]["water-probe"].values["sim"]
    z = (np.mean(sims) - 0.1) / np.std(sims, ddof=1)
    assert result.cell("kgw/none").metrics["water_probe_z"].value == pytest.approx(z)
    assert result.cell("exp/none").metrics["water_probe_z"].value is None
    assert all(sample.metrics == {} for sample in result.samples)
    stored = Run(result.path)
    again = aggregate(stored.manifest, stored.samples, stored.negatives, [metric])
    assert again.cells == stored.cells


def test_an_attack_that_is_no_plain_mixture_has_neither_figure(run):
    metrics = [MixtureGap(), WaterProbe(letters=1)]
    de_mark = DeMark(candidates=2, words=4, rounds=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("wmbench.attacks.de_mark.estimate_bias", lambda rounds: 2.0)
        result = run([0.0] * 9, attacks=[Shorten(), de_mark], metrics=metrics, samples=1, tokens=9)
    for name in (*metrics[0].figures, *metrics[1].figures):
        assert [cell.metrics[name].reason for cell in result.cells[1:]] == [NO_SERVICE] * 2
