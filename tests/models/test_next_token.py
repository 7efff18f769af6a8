import asyncio
import gc
import weakref
from collections import Counter

import numpy as np
import pytest
import tiny
import torch
import transformers
from scipy import stats

import wmbench
from wmbench.models.ensemble import Ensemble, Member
from wmbench.models.network import Network
from wmbench.models.outlook import Outlook
from wmbench.models.session import Session
from wmbench.models.settings import Sampling
from wmbench.plugins.marker import Marker
from wmbench.watermarks.exp_edit import EXPEdit
from wmbench.watermarks.water_bag import WaterBag

PROMPT = (20, 31, 42, 53, 64)


def open_outlook(folder, schemes, sampling):
    session = Session({"generator": folder}, device="cpu")
    model = session.model("generator")
    members = [Member(model, scheme and Marker(scheme, session)) for scheme in schemes]
    return session, members, Outlook(session, members, sampling)


def together(session, calls):
    async def run():
        return await asyncio.gather(*calls)

    return session.run(run())


def reference(folder, ids):
    """From transformers alone, without the two control tokens."""
    with torch.no_grad():
        module = transformers.AutoModelForCausalLM.from_pretrained(folder)
        logits = module(torch.tensor([ids])).logits[0, -1].double()
    logits[:2] = -torch.inf
    return logits.softmax(0).numpy()


@pytest.mark.parametrize(
    "schemes",
    [
        [wmbench.watermark("kgw"), wmbench.watermark("exp", context=1), None],
        [WaterBag(keys=2, context=1)],
        [EXPEdit(rows=4)],
    ],
)
def test_the_distribution_is_the_one_that_generation_draws_from(generator, schemes):
    sampling = Sampling(top_k=6, temperature=0.8)
    session, members, outlook = open_outlook(generator, schemes, sampling)
    top = session.run(outlook.top_tokens("we are", "", 50, seed=1, responses=40_000))
    ensemble = Ensemble(session, members, members[0].model)
    writes = [ensemble.write("we are", tokens=1, sampling=sampling, seed=s) for s in range(1500)]
    counts = Counter(reply.tokens[0] for reply in together(session, writes))
    assert set(counts) <= set(top.tokens)
    assert top.by_response == (len(schemes) == 1)
    expected = top.probs / top.probs.sum() * 1500
    assert stats.chisquare([counts[token] for token in top.tokens], expected).pvalue > 1e-3


def test_the_other_token_is_drawn_from_the_rest(generator):
    session, _, outlook = open_outlook(generator, [None], Sampling(top_k=6))
    tops = together(session, [outlook.top_tokens(PROMPT, (), 2, seed=s) for s in range(600)])
    probs = reference(generator, PROMPT)
    order = np.argsort(-probs)[:6]
    kept = probs[order] / probs[order].sum()
    assert tops[0].tokens.tolist() == order[:2].tolist()
    np.testing.assert_allclose([*tops[0].probs, tops[0].rest], [*kept[:2], kept[2:].sum()], 1e-4)
    counts = Counter(top.other for top in tops)
    expected = 600 * kept[2:] / kept[2:].sum()
    assert stats.chisquare([counts[token] for token in order[2:]], expected).pvalue > 1e-3


def test_a_growing_text_is_read_once_and_its_model_can_still_be_released(generator, monkeypatch):
    session, members, outlook = open_outlook(generator, [None], Sampling())
    model, forward, read = members[0].model, Network.__call__, []
    assert model.network.ragged
    monkeypatch.setattr(
        Network,
        "__call__",
        lambda self, ids, **k: read.append(ids.numel()) or forward(self, ids, **k),
    )

    async def write(first):
        reply = (first,)
        for _ in range(8):
            top = await outlook.top_tokens(PROMPT, reply, 3, seed=0, growing=True)
            reply += (int(top.tokens[1]),)
        return reply[:-1], top

    for reply, top in together(session, [write(first) for first in (7, 8, 9)]):
        np.testing.assert_allclose(
            top.probs, reference(generator, PROMPT + reply)[top.tokens], 1e-3
        )
    assert sum(read) == 3 * (len(PROMPT) + 8)
    network = weakref.ref(model.network)
    model.release()
    gc.collect()
    assert network() is None


def test_two_tokenizers_are_averaged_by_their_bytes(tmp_path):
    words = {"a": tiny.tokenizer(400), "b": tiny.sentencepiece_tokenizer(400)}
    folders = {name: tiny.causal(tmp_path / name, own) for name, own in words.items()}
    session = Session(folders, device="cpu")
    outlook = Outlook(session, [Member(session.model(name)) for name in "aab"], Sampling())
    top = session.run(outlook.top_tokens("It was", " the", 2000, seed=0))
    shares = {"a": 2 / 3, "b": 1 / 3}
    expected = sum(
        shares[name] * reference(folders[name], own.encode("It was the"))[own.encode(" the")[0]]
        for name, own in words.items()
    )
    assert np.isclose(top.probs, expected, rtol=1e-5, atol=0).sum() == 1
