"""Against `transformers serve` on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from wmbench.errors import InputError


@pytest.fixture(scope="module")
def url(other_tokenizer, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = tmp_path_factory.mktemp("server") / "log"
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", other_tokenizer]
    command += ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu"]
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            stdout=output,
            stderr=output,
            env=os.environ | {"HF_HUB_OFFLINE": "1"},
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 180
        while not listens(port):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # the model has a process of its own
        process.wait()


def listens(port):
    with socket.socket() as attempt:
        return attempt.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def served(url, other_tokenizer, monkeypatch):
    monkeypatch.setenv("LOCAL_BASE_URL", url)
    return f"local:{other_tokenizer}"


def test_a_bias_in_the_auxiliary_models_ids_moves_the_right_word(ask, served):
    async def work(client):
        bias = dict.fromkeys(client.tokenizer.encode(" that"), 100)
        return await client.chat("Hi", max_tokens=4, temperature=0, bias=bias)

    reply = ask(work, served, tokenizer=None)
    assert (reply.split(), reply.truncated) == (["that"] * 4, True)


def test_bira_and_the_judge_in_a_run(run, served):
    settings = {"api.tokenizer": None, "bira.max_tokens": 12, "bira.attempts": 1}
    negatives = {"negatives.calibration": 2, "negatives.held_out": 2}
    result = run(
        rewriter=served, judge=served, attacks="bira", metrics="judge", set=settings | negatives
    )
    rewrites = [sample for sample in result.samples if sample.attack == "bira"]
    assert all(s.text and "unfinished" in s.flags and not s.error for s in rewrites)
    usage = result.manifest.models["rewriter"]["usage"]
    assert (usage["calls"], usage["completion_tokens"]) == (4, 48)
    assert "does not answer" in result.manifest.checks["judge"].summary  # its weights are random


def test_the_wrong_tokenizer_and_the_wrong_model_are_found_out(ask, served, rewriter):
    with pytest.raises(InputError, match="other token ids"):
        ask(lambda client: client.chat("Hi", bias={5: -1}), served, tokenizer=rewriter)
    with pytest.raises(InputError, match="pinned to"):
        ask(name="local:another")


def test_it_samples_only_when_an_extra_field_says_so(ask, served):
    async def distinct(client):
        return len({await client.chat("Hi", max_tokens=6, seed=seed) for seed in (1, 2)})

    assert ask(distinct, served) == 1
    assert ask(distinct, served, extra={"generation_config": '{"do_sample": true}'}) == 2
