import json
import os
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import pytest
import tiktoken
import tiny
import transformers
import yaml

import wmbench
from wmbench.models.api.server import GREETING
from wmbench.models.api.settings import ApiSettings
from wmbench.models.session import Session

REWRITE = "They said that the town was a quiet place where people kept to their own work."


class Stub(ThreadingHTTPServer):
    """A chat server on loopback. Test requests go to `greet`, all others to `answer`.

    Each takes the request's body and gives a text, a body, `(status, body)`, or None to hang up.
    """

    request_queue_size = 64

    def __init__(self, words):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.decode = lambda token: words.decode([token])
        self.answer = lambda body: REWRITE
        self.requests, self.greetings, self.headers = [], [], []
        self.ended = threading.Event()

    def greet(self, body):
        forced = [int(token) for token, bias in body.get("logit_bias", {}).items() if bias == 100]
        return self.decode(forced[0]) * 3 if forced else "Hello."

    def fail_all(self, answer):
        self.greet = self.answer = lambda body: answer

    @staticmethod
    def completion(content, finish="stop", **message):
        return {
            "model": "stub-2026",
            "choices": [{"message": {"content": content, **message}, "finish_reason": finish}],
            "usage": {"prompt_tokens": 11, "completion_tokens": 7},
        }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        stub, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_greeting = body["messages"][-1]["content"] == GREETING
        (stub.greetings if is_greeting else stub.requests).append(body)
        stub.headers.append({name.lower(): value for name, value in self.headers.items()})
        if (answer := (stub.greet if is_greeting else stub.answer)(body)) is None:
            return
        answer = stub.completion(answer) if isinstance(answer, str) else answer
        status, payload = answer if isinstance(answer, tuple) else (200, answer)
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        with suppress(ConnectionError):  # the client may have given up
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def other_tokenizer(tmp_path_factory):
    """A model whose ids are not those of the other tiny models."""
    return tiny.causal(tmp_path_factory.mktemp("served"), tiny.tokenizer(), seed=3)


@pytest.fixture(autouse=True)
def stub(monkeypatch, other_tokenizer):
    """Both `stub:` and `openai:` lead here, and tiktoken cannot download."""
    server = Stub(transformers.AutoTokenizer.from_pretrained(other_tokenizer))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "STUB_"))]:
        monkeypatch.delenv(name)
    for name in ("STUB_BASE_URL", "OPENAI_BASE_URL"):
        monkeypatch.setenv(name, server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(tiktoken, "get_encoding", lambda name: pytest.fail(f"{name} was loaded"))
    yield server
    server.ended.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def api(rewriter, other_tokenizer):
    return {"auxiliary": rewriter, "tokenizer": other_tokenizer, "retries": 0}


@pytest.fixture
def ask(api, tmp_path):
    """Runs `work(client)` in a new session. The sessions of one test share a cache."""

    def ask(work=lambda client: client.chat("Hi"), name="stub:model", **settings):
        settings = ApiSettings(**api | settings)
        session = Session({}, folder=tmp_path, keep_calls=True, device="cpu", api=settings)
        with closing(session):
            return session.run(work(session.client(name)))

    return ask


@pytest.fixture
def task(tiny_task, api, tmp_path):
    task = yaml.safe_load(Path(tiny_task).read_text())
    task |= {"tokens": 40, "negatives": {"calibration": 10, "held_out": 10}, "api": api}
    task |= {"rewriter": "stub:model", "judge": "stub:model"}
    task |= {"attacks": ["vanilla"], "metrics": ["asr"]}
    task["set"]["kgw"] = {"delta": 8}
    (tmp_path / "task.yaml").write_text(yaml.safe_dump(task))
    return tmp_path / "task.yaml"


@pytest.fixture
def run(task, tmp_path):
    numbers = count()

    def run(**options):
        folders = {"out": tmp_path / f"run{next(numbers)}", "cache": tmp_path / "cache"}
        return wmbench.run(task, **{"progress": False} | folders | options)

    return run


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(
        transformers.PreTrainedModel,
        "from_pretrained",
        lambda *_, **__: pytest.fail("weights were loaded"),
    )
