import asyncio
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
from wmbench.models.ragged import RaggedRows, RereadingRows
from wmbench.models.session import Session
from wmbench.models.settings import Sampling
from wmbench.models.trace import CallLog
from wmbench.plugins.marker import Marker

PROMPT = "We the people of the world"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif("not torch.cuda.is_available()"))]


@pytest.fixture(scope="module")
def unlike(tmp_path_factory):
    """Three models with three tokenizers."""
    words = [tiny.tokenizer(1024), tiny.tokenizer(500), tiny.sentencepiece_tokenizer()]
    kinds = ["llama", "gpt2", "llama"]
    return [
        tiny.causal(tmp_path_factory.mktemp("m"), own, kind, seed=seed)
        for seed, (own, kind) in enumerate(zip(words, kinds, strict=True))
    ]


def write(folders, seeds, prompt=PROMPT, scheme=None, top_k=10, **options):
    session = Session({"generator": folders[0]})

    async def run():
        members = [
            Member(
                session.model(folder),
                scheme and Marker(wmbench.watermark(scheme, key=key), session, folder),
            )
            for key, folder in enumerate(folders)
        ]
        ensemble = Ensemble(session, members, session.model(folders[0]))
        settings = {"tokens": 30, "sampling": Sampling(top_k=top_k)} | options
        return await asyncio.gather(*(ensemble.write(prompt, seed=s, **settings) for s in seeds))

    return session.run(run())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("architecture", "settings", "kind"),
    [
        *((name, {}, RaggedRows) for name in ("llama", "gpt2", "qwen3", "opt")),
        ("mistral", {"sliding_window": 6}, RaggedRows),
        ("mamba", {}, RereadingRows),
    ],
)
def test_rows_that_rest_and_roll_back_give_a_fresh_passes_logits(
    tmp_path, architecture, settings, kind, device
):
    folder = tiny.causal(tmp_path, architecture=architecture, **settings)
    network = wmbench.load_model(folder, device=device).network
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert network.ragged is kind
    random, rows = np.random.default_rng(0), network.ragged(network, 4, 8)
    texts = [random.integers(3, 900, 4 + 3 * row).tolist() for row in range(4)]
    with torch.inference_mode():
        for _ in range(12):
            chosen = random.permutation(4)[: random.integers(1, 5)].tolist()
            for row in chosen:
                kept = texts[row][: len(texts[row]) - random.integers(3)]
                texts[row] = kept + random.integers(3, 900, random.integers(6)).tolist() or [5]
            found = rows.logits({row: texts[row] for row in chosen})
            expected = [reference(torch.tensor([texts[row]])).logits[0, -1] for row in chosen]
            torch.testing.assert_close(found.cpu(), torch.stack(expected), atol=2e-4, rtol=1e-3)


def test_the_first_token_follows_the_mean_of_the_models_probabilities(generator, rewriter):
    expected = 0
    for folder in (generator, rewriter):
        ids = transformers.AutoTokenizer.from_pretrained(folder)(PROMPT, return_tensors="pt")
        logits = transformers.AutoModelForCausalLM.from_pretrained(folder)(ids.input_ids).logits
        top = logits[0, -1].detach().index_fill(0, torch.tensor([0, 1]), -torch.inf).topk(3)
        expected += torch.zeros(1024).scatter(0, top.indices, top.values.softmax(0)) / 2
    counts = Counter(
        t.tokens[0] for t in write([generator, rewriter], range(1200), tokens=1, top_k=3)
    )
    support = expected.nonzero()[:, 0].tolist()
    assert counts.keys() == set(support)
    shares = expected[support].double() / expected.double().sum()
    assert stats.chisquare([counts[t] for t in support], 1200 * shares).pvalue > 1e-3


@pytest.mark.parametrize(("scheme", "block"), [("kgw", None), ("exp", None)])
def test_two_copies_of_a_model_write_what_the_one_model_does(tmp_path, generator, scheme, block):
    copy = tiny.causal(tmp_path)
    mixed = write([generator, copy], range(4), scheme=scheme, block=block)
    assert mixed == write([generator, generator], range(4), scheme=scheme, block=block)


@pytest.mark.parametrize("block", [None, 3])
def test_unlike_models_write_valid_text_of_the_asked_length_in_any_batch(unlike, block):
    texts = write(
        unlike, range(12), "naïve 東京 🙂 3,141.59", "kgw", 50, block=block, log=CallLog()
    )
    for text in texts:
        assert "\ufffd" not in text
        assert 27 <= len(text.tokens) <= 30
        assert sum(len(t.tokens) for t in text.traces) == sum(text.mixing["provider_tokens"])
    assert min(np.sum([text.mixing["provider_tokens"] for text in texts], 0)) > 30
    assert any(text.mixing["routed_share"] for text in texts) == (block is None)
    assert write(unlike, [7], "naïve 東京 🙂 3,141.59", "kgw", 50, block=block) == texts[7:8]


def test_a_model_runs_only_when_drawn_and_reads_no_token_twice(generator, rewriter, monkeypatch):
    reads, forward = [], Network.__call__

    def counting(self, ids, *rest, **inputs):
        if "wmbench_rows" in inputs and "ragged" in vars(self):
            reads.append((self, ids.numel()))
        return forward(self, ids, *rest, **inputs)

    monkeypatch.setattr(Network, "__call__", counting)
    (text,) = write([generator, rewriter], [0], tokens=40)
    assert sorted(Counter(network for network, _ in reads).values()) == sorted(
        text.mixing["provider_tokens"]
    )
    for network in {network for network, _ in reads}:
        assert sum(count for own, count in reads if own is network) < len(PROMPT.split()) + 40


@pytest.mark.parametrize("several", [False, True])
def test_a_text_ends_before_a_stop_string(unlike, several):
    folders = unlike if several else unlike[:1]
    (whole,) = write(folders, [1], until=[])
    stop = whole[20:24]
    (cut,) = write(folders, [1], until=[stop, "never written"])
    assert (cut, cut.truncated) == (whole[: whole.index(stop)], False)
    assert len(cut.tokens) < len(whole.tokens)


def test_a_text_that_outgrows_one_models_context_names_it(tmp_path, unlike):
    small = tiny.causal(tmp_path, tiny.tokenizer(260), max_position_embeddings=64)
    with pytest.raises(wmbench.InputError, match=f"64-token context of '{small}'"):
        write([unlike[0], small], [0], tokens=37)


def test_a_model_that_comes_with_an_image_encoder_writes_text(tmp_path):
    words = tiny.word_tokenizer()
    text = tiny.SHAPE | {"model_type": "ministral3", "vocab_size": len(words), "head_dim": 8}
    text |= {"num_key_value_heads": 2, "intermediate_size": 64, "pad_token_id": 0}
    vision = tiny.SHAPE | {"model_type": "pixtral", "intermediate_size": 32, "head_dim": 8}
    config = transformers.Mistral3Config(
        text_config=text, vision_config=vision, image_token_index=1
    )
    reference = transformers.Mistral3ForConditionalGeneration(config).eval()
    network = wmbench.load_model(tiny.save(tmp_path, reference, words), device="cpu").network
    assert network.ragged is RaggedRows
    with torch.inference_mode():
        found = network.ragged(network, 1, 8).logits({0: [5, 9, 30]})
        torch.testing.assert_close(found, reference(torch.tensor([[5, 9, 30]])).logits[:, -1])
