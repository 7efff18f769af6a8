"""Credentials go to their own server and nowhere else."""

import logging
import traceback
from base64 import b64encode

import pytest

from wmbench.errors import InputError
from wmbench.models.api import server

KEY = "sk-test-0123456789abcdef"


def test_openais_credentials_reach_no_other_provider(ask, stub, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"private-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private\nauthorization: Bearer private")
    ask(name="stub:a")
    monkeypatch.setenv("STUB_API_KEY", KEY)
    ask(name="stub:b")
    ask(name="openai:c")
    keyless, keyed, own = stub.headers
    assert "private" not in str([keyless, keyed])
    assert "authorization" not in keyless
    assert keyed["authorization"] == f"Bearer {KEY}"
    assert own["authorization"] == "Bearer private-API_KEY"
    assert (own["openai-organization"], own["x-team"]) == ("private-ORG_ID", "private")


@pytest.mark.parametrize("in_url", [False, True])
def test_a_server_that_echoes_the_secret_gets_it_into_no_file_log_or_traceback(
    run, stub, monkeypatch, tmp_path, caplog, capsys, in_url
):
    basic = b64encode(f"me:{KEY}".encode()).decode()
    if in_url:
        monkeypatch.setenv("STUB_BASE_URL", stub.url.replace("//", f"//me:{KEY}@"))
    else:
        monkeypatch.setenv("STUB_API_KEY", KEY)
    header = f"Basic {basic}" if in_url else f"Bearer {KEY}"
    # The second key lies across the place where a message is cut short.
    failure = 500, {"error": {"message": f"Got {header} {'.' * 150} {KEY * 9}"}}
    echo = stub.completion(f"You sent {header}") | {"model": KEY}
    stub.answer = lambda body: failure if len(stub.requests) % 2 else echo
    caplog.set_level(logging.DEBUG)
    result = run(progress=True, set={"api.concurrency": 1})
    stub.fail_all(failure)
    with pytest.raises(RuntimeError) as stop:
        run(samples=5)

    assert stub.headers[0]["authorization"] == header
    assert any("[secret]" in (sample.error or "") for sample in result.samples)
    assert any("[secret]" in (sample.text or "") for sample in result.samples)
    shown = [caplog.text, *capsys.readouterr(), *traceback.format_exception(stop.value)]
    files = [path.read_bytes().decode("latin1") for path in tmp_path.rglob("*") if path.is_file()]
    assert not [text[:80] for text in shown + files if KEY[:8] in text or basic[:12] in text]
    assert stop.value.__context__ is None


def test_the_body_of_a_401_is_not_shown(ask, stub, monkeypatch):
    monkeypatch.setenv("STUB_API_KEY", KEY)
    stub.fail_all((401, {"error": {"message": "Incorrect key: sk-te****cdef"}}))
    with pytest.raises(InputError, match=r"HTTP 401; check STUB_API_KEY$"):
        ask()


def test_a_placeholder_key_does_not_change_a_rewrite(ask, stub, monkeypatch):
    monkeypatch.setenv("STUB_API_KEY", "none")
    stub.answer = lambda body: "There were none left."
    assert ask() == "There were none left."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("STUB_BASE_URL", ""),
        ("STUB_BASE_URL", "me:hidden@{host}/v1"),
        ("STUB_BASE_URL", "http://{host}/v1?key=hidden"),
        ("STUB_BASE_URL", "http://{host}/hidden@{host}/v1"),
        ("STUB_API_KEY", "hidden\nline"),
    ],
)
def test_a_bad_variable_is_named_but_not_quoted(ask, stub, monkeypatch, name, value):
    monkeypatch.setenv(name, value.format(host=f"127.0.0.1:{stub.server_port}"))
    with pytest.raises(InputError, match=name) as stop:
        ask()
    assert "hidden" not in "".join(traceback.format_exception(stop.value))


def test_openai_without_a_key_is_not_contacted(ask, stub, monkeypatch):
    monkeypatch.setattr(server, "OPENAI_URL", stub.url)
    with pytest.raises(InputError, match="set OPENAI_API_KEY"):
        ask(name="openai:model")
    assert not stub.headers
