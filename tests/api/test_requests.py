"""What is sent, and what a reply becomes."""

import asyncio
import threading
import time

import pytest
import tiktoken
import tiny
import transformers

from wmbench.attacks.rewriters import window_for
from wmbench.errors import InputError
from wmbench.metrics.perplexity import perplexity
from wmbench.models.api.names import is_api_name
from wmbench.models.api.vocabulary import Vocabulary
from wmbench.models.calls import Read
from wmbench.models.settings import Sampling
from wmbench.models.tokenizer import Tokenizer


def biased(text, beta=-4):
    return lambda client: client.chat("Hi", bias=dict.fromkeys(client.tokenizer.encode(text), beta))


def test_names_of_hub_models_and_paths_are_not_taken_for_api_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run:3").mkdir()
    assert all(map(is_api_name, ["openai:gpt-4o", "my-box:Qwen/Q", "ollama:llama3:8b", "run:4"]))
    local = ["run:3", r"C:\models\a", "C:/a", "c:a", "org/a@b:c", "./a:b", "http://a/v1", "gpt2"]
    assert not any(map(is_api_name, local))


def test_the_request_states_every_setting_and_needs_no_weights(ask, stub, no_weights):
    def work(client):
        return client.chat("Hi", system="Be brief.", max_tokens=9, seed=2**31 + 5, temperature=0.7)

    ask(work, extra={"top_k": -1})
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    sampling = {"temperature": 0.7, "top_p": 1.0, "seed": 5, "top_k": -1}
    assert stub.requests == [{"model": "model", "messages": turns, "max_tokens": 9, **sampling}]
    ask(work, "openai:model")
    assert stub.requests[1]["max_completion_tokens"] == 9


def test_the_bias_is_in_the_servers_ids_and_the_least_surprising_are_cut(
    ask, stub, other_tokenizer
):
    text = " people which people were there"
    words = transformers.AutoTokenizer.from_pretrained(other_tokenizer)
    ids = list(dict.fromkeys(words.encode(text)))
    reply = ask(biased(text, -400), bias_limit=3)
    sent = stub.requests[0]["logit_bias"]
    assert list(sent.items()) == [(str(token), -100) for token in ids[:3]]
    assert all(isinstance(value, float) for value in sent.values())
    assert reply.bias_dropped == len(ids) - 3 > 0


def test_a_known_openai_name_uses_its_tiktoken_encoding(ask, stub, monkeypatch):
    ranks = {bytes([byte]): byte for byte in range(256)} | {b" the": 300, b" zebra": 301}
    encoding = tiktoken.Encoding(
        "small", pat_str=r" ?\w+", mergeable_ranks=ranks, special_tokens={"<|end|>": 310}
    )
    monkeypatch.setattr(tiktoken, "get_encoding", {"o200k_base": encoding}.__getitem__)
    stub.decode = lambda token: encoding.decode([token])
    ask(biased(" the in on"), "openai:gpt-4o-mini", tokenizer=None)
    assert list(map(int, stub.requests[0]["logit_bias"])) == [300, *b" ino"]
    assert stub.greetings[0]["logit_bias"] == {"301": 100}


def test_part_of_a_character_is_biased_only_where_the_ids_are_shared():
    source = Tokenizer(tiny.tokenizer())
    bias = dict.fromkeys(source.encode("東"), -1.0)
    assert len(bias) == 3
    assert Vocabulary.of_tokenizer(source).translate(bias, source) == bias
    assert Vocabulary.of_tokenizer(Tokenizer(tiny.tokenizer(600))).translate(bias, source) == {}


def test_an_unknown_tokenizer_matters_only_to_a_bias(ask, stub):
    ask(biased(" the", 0), tokenizer=None)
    with pytest.raises(InputError, match=r"--set api\.tokenizer"):
        ask(biased(" the"), tokenizer=None)
    assert ["logit_bias" in body for body in stub.requests] == [False]


def test_a_server_that_ignores_the_bias_is_found_out_even_if_it_once_honoured_it(ask, stub):
    ask(biased(" the"))
    stub.greet = lambda body: "Hello."
    with pytest.raises(InputError, match="ignores logit_bias"):
        ask(biased(" people"))
    assert len(stub.requests) == 1


def test_the_wrong_tokenizer_is_found_out(ask, stub, rewriter):
    with pytest.raises(InputError, match="other token ids"):
        ask(biased(" the"), tokenizer=rewriter)
    assert not stub.requests


def test_only_a_model_known_to_be_small_gets_sentence_windows(ask, other_tokenizer):
    async def window(client):
        return window_for(client)

    assert ask(window) == "whole"
    assert ask(window, f"stub:{other_tokenizer}") == "sentences"


@pytest.mark.parametrize(
    "work",
    [
        lambda client: client.chat("Hi", rule=object()),
        lambda client: client.chat("Hi", top_k=5),
        lambda client: client.complete("the", tokens=3, sampling=Sampling()),
        lambda client: client.choose("the", [["yes"]]),
        lambda client: client.embed("the"),
        lambda client: client.classify("the", "the"),
        lambda client: perplexity(client, "the", " people"),
    ],
)
def test_the_auxiliary_model_never_stands_in_for_logits(ask, work):
    with pytest.raises(InputError, match=r"'stub:model' is behind an API.*needs a local model"):
        ask(work)


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ({"content": "the people"}, ("the people", False, False)),
        ({"content": "the", "finish": "length"}, ("the", True, False)),
        ({"content": None}, ("", False, False)),
        ({"content": None, "refusal": "No."}, ("", False, True)),
        ({"content": "the", "finish": "content_filter"}, ("", False, True)),
        ({"content": "<think>\nHm.</think>\nthe"}, ("the", False, False)),
        ({"content": "<think>Hm", "finish": "length"}, ("", True, False)),
    ],
)
def test_a_reply_and_its_flaws_come_back_the_same_from_the_cache(ask, stub, sent, expected):
    async def work(client):
        reply = await client.chat("Hi")
        assert reply.tokens == client.tokenizer.encode(expected[0])
        return reply, reply.truncated, reply.refused

    stub.answer = lambda body: stub.completion(**sent)
    assert ask(work) == ask(work) == expected
    assert len(stub.requests) == 1


def test_the_cache_tells_servers_and_models_apart_but_not_keys(ask, stub, monkeypatch):
    ask()
    monkeypatch.setenv("STUB_API_KEY", "another")
    ask()
    assert len(stub.requests) == 1
    ask(name="stub:other")
    ask(extra={"top_k": 3})
    monkeypatch.setenv("STUB_BASE_URL", f"{stub.url}/elsewhere")
    ask()
    assert len(stub.requests) == 4


def test_requests_overlap_up_to_the_limit_and_equal_ones_are_sent_once(ask, stub):
    three, active, seen = threading.Barrier(3, timeout=10), [], []

    def answer(body):
        active.append(None)
        three.wait()
        time.sleep(0.05)
        seen.append(len(active))
        active.pop()
        return body["messages"][0]["content"]

    async def work(client):
        return await asyncio.gather(*(client.chat(str(i % 9)) for i in range(18)))

    stub.answer = answer
    assert ask(work, concurrency=3) == [str(i % 9) for i in range(18)]
    assert (max(seen), len(stub.requests)) == (3, 9)


def test_local_batches_neither_time_requests_out_nor_shrink_as_replies_trickle_in(
    ask, stub, monkeypatch
):
    batches, original = [], Read.run

    def slow_run(calls):
        if not batches:
            time.sleep(1.5)
        batches.append((len(calls), len(stub.requests)))
        return original(calls)

    async def sample(client, index):
        await client.chat(str(index))
        await client.surprisal([5, 6, 10 + index])

    async def work(client):
        await asyncio.gather(client.surprisal([3, 4]), *(sample(client, i) for i in range(6)))

    monkeypatch.setattr(Read, "run", staticmethod(slow_run))
    stub.answer = lambda body: time.sleep(0.1 * int(body["messages"][0]["content"])) or "Yes."
    ask(work, timeout=1)
    assert batches == [(1, 6), (6, 6)]
