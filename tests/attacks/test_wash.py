import asyncio

import numpy as np
import pytest
import torch
from scipy import stats

import wmbench
from wmbench.models.client import ModelClient
from wmbench.models.network import Network
from wmbench.models.session import Session
from wmbench.models.settings import Sampling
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
