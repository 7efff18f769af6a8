import asyncio

import numpy as np
import pytest
import tiny
import torch
from scipy import stats

import wmbench
from wmbench.models.client import ModelClient
from wmbench.models.network import Network
from wmbench.models.session import Session
from wmbench.models.settings import Sampling
from wmbench.plugins.attack import AttackContext
from wmbench.plugins.marker import Marker

PLAIN = Sampling()


def write(model, schemes, seeds, tokens):
    session = Session({"generator": model})
    client = ModelClient(session, session.model("generator"))

    async def run():
        rules = [await Marker.prepare(s, session) if hasattr(s, "key") else s for s in schemes]
        settings = {"tokens": tokens, "sampling": PLAIN, "rules": rules}
        return await asyncio.gather(*(client.complete("we are", seed=s, **settings) for s in seeds))

    return session.run(run())


class Fixed:
    """A provider whose next-token distribution is given."""

    max_bias = 0.0

    def __init__(self, *probs):
        self.probs, self.identity = probs, str(probs)

    def bias(self, logits, step):
        return logits

    def reweight(self, probs, step):
        fixed = torch.zeros_like(probs)
        fixed[:, 10:13] = torch.tensor(self.probs)
        return fixed


def test_tokens_follow_the_mean_of_the_providers_probabilities(generator):
    providers = [Fixed(0.9, 0.1, 0), Fixed(0, 0.5, 0.5), Fixed(0.3, 0, 0.7)]
    tokens = np.concatenate([reply.tokens for reply in write(generator, providers, range(30), 200)])
    counts = np.bincount(tokens)[10:]
    assert stats.chisquare(counts, np.array([0.4, 0.2, 0.4]) * 6000).pvalue > 1e-3


def test_providers_with_one_key_are_plain_watermarked_generation(generator):
    kgw = wmbench.watermark("kgw")
    assert write(generator, [kgw] * 3, [4], 40) == write(generator, [kgw], [4], 40)


@pytest.mark.parametrize("providers", [1, 5])
def test_a_token_costs_one_forward_pass_for_any_number_of_providers(
    generator, monkeypatch, providers
):
    model, forward, passes = wmbench.load_model(generator, device="cpu"), Network.__call__, []
    assert model.network.stepper
    monkeypatch.setattr(Network, "__call__", lambda *a, **k: passes.append(1) or forward(*a, **k))
    write(model, [wmbench.watermark("kgw", key=key) for key in range(providers)], range(4), 30)
    assert len(passes) == 1 + 30  # the prompt, then each token


def test_the_signal_falls_as_one_over_the_number_of_providers(attacked):
    run = attacked(["wash"], samples=24, tokens=200, set={"wash.providers": [1, 3, 5]})
    z = {
        n: [s.details["provider_scores"] for s in run.cells[f"kgw/wash(providers={n})"]]
        for n in (1, 3, 5)
    }
    single = np.mean(z[1])
    assert single > 9
    for n in (3, 5):
        np.testing.assert_allclose(np.mean(z[n], axis=0), [single / n] * n, atol=0.9)
    assert [s.score for s in run.cells["kgw/wash(providers=3)"]] == [scores[0] for scores in z[3]]
    assert len({spec.parameters["key"] for spec in run.manifest.watermarks.values()}) == 5


def mean_score(samples):
    return np.mean([sample.score for sample in samples])


def test_a_groups_signal_goes_with_its_share_of_the_providers(attacked, rewriter):
    settings = {"wash.providers": 4, "wash.models": rewriter, "wash.group": [1, 2, "all"]}
    cells = attacked(["wash"], samples=24, tokens=200, set=settings).cells
    single = mean_score(cells["kgw/none"])
    shares = {"wash-models": 1 / 4, "wash-models-groups-of-2": 1 / 2, "wash-models-shared": 1}
    for label, share in shares.items():
        assert mean_score(cells[f"kgw/{label}"]) == pytest.approx(share * single, abs=0.8)


def test_providers_differ_in_model_tokenizer_and_scheme_and_each_has_its_detector(
    attacked, tmp_path
):
    first = tiny.causal(tmp_path / "a", tiny.tokenizer())
    other = tiny.causal(tmp_path / "b", tiny.sentencepiece_tokenizer(), seed=1)
    settings = {"wash.providers": 2, "wash.models": other, "wash.schemes": "unigram"}
    settings |= {"unigram.delta": 5, "sampling.top_k": 20}
    run = attacked(["wash"], model=first, set=settings)
    samples, label = run.cells["kgw/wash-models-schemes"], f"kgw#2:unigram@{other}"
    assert run.manifest.cells[1].detectors == ["kgw", label]
    scheme = wmbench.watermark("unigram", **run.manifest.watermarks[label].parameters)
    assert (scheme.key, scheme.delta) == (15485864, 5)
    found = wmbench.detect(other, [sample.text for sample in samples], watermark=scheme)
    assert [s.details["provider_scores"][1] for s in samples] == [d.score for d in found]
    assert all(s.bound.status == "approximate" and s.details["routed_share"] > 0 for s in samples)
    # The gate's baseline comes from both models.
    same = [
        s.plain == control.plain for s, control in zip(samples, run.cells["kgw/none"], strict=True)
    ]
    assert same == [True, False, True, False]


def test_a_key_shared_over_different_tokenizers_is_refused_before_any_work(
    attacked, tmp_path, monkeypatch
):
    first = tiny.causal(tmp_path / "a", tiny.tokenizer())
    other = tiny.causal(tmp_path / "b", tiny.tokenizer(500))
    monkeypatch.setattr(Network, "load", None)
    with pytest.raises(wmbench.InputError, match="tokenizers differ"):
        attacked(["wash"], model=first, set={"wash.models": other, "wash.group": "all"})


def test_toblend_keeps_a_provider_for_a_block_and_is_wash_at_one_token(attacked, monkeypatch):
    monkeypatch.setattr(AttackContext, "seed", lambda self, *parts: 5)
    cells = attacked(["wash", "toblend"], set={"toblend.block": [1, 80]}).cells
    assert [s.text for s in cells["kgw/toblend(block=1)"]] == [s.text for s in cells["kgw/wash"]]
    for sample in cells["kgw/toblend(block=80)"]:
        *others, writer = sorted(sample.details["provider_scores"])
        assert max(others) < 3.5 < writer


def test_each_attack_has_its_calls_and_seconds_also_when_they_come_from_the_cache(
    tiny_task, tmp_path
):
    def run():
        return wmbench.run(
            tiny_task,
            attacks="wash",
            metrics="auroc",
            out=tmp_path,
            cache=tmp_path / "c",
            progress=False,
        )

    first = run()
    seconds = first.seconds
    assert first.cell("kgw/wash").metrics["calls"].value == 1
    assert seconds["kgw/wash"] > seconds["kgw/none"] == 0
    assert run().seconds == seconds


def test_seconds_stand_beside_the_results_where_provider_attacks_are_compared(attacked):
    assert "seconds" not in attacked(["wash"]).result.report("md").lower()
    result = attacked(["wash", "toblend"]).result
    for format in ("text", "md", "html"):
        assert f"{result.seconds['kgw/toblend']:.3g}" in result.report(format)


def test_every_providers_prefixes_end_where_the_generators_tokens_do(attacked, tmp_path):
    first = tiny.causal(tmp_path / "a", tiny.tokenizer())
    other = tiny.causal(tmp_path / "b", tiny.tokenizer(400), seed=1)
    settings = {"wash.providers": 2, "wash.models": other, "sampling.top_k": 20}
    run = attacked(["wash"], model=first, metrics=["tokens-to-detect"], set=settings)
    assert run.result.cell("kgw/wash-models").metrics["never_crossed_any"].value is not None
    words, second = wmbench.load_model(first).tokenizer, wmbench.watermark("kgw", key=15485864)
    for negative in run.result.negatives[:20]:
        ids, stored = words.encode(negative.text), negative.prefixes
        place = next(
            place
            for place, length in enumerate(stored.lengths)
            if length > 12 and words.piece(ids[length]).startswith(" ")
        )
        cut = words.decode(ids[: stored.lengths[place]])
        (expected,) = wmbench.detect(other, [cut], watermark=second)
        assert stored.scores[f"kgw#2@{other}"][place] == pytest.approx(expected.score, abs=1e-3)
