"""A failure costs one sample or stops the run. It is never an evasion, and loses no reply."""

import asyncio
import os
import signal
import time

import pytest

from wmbench.errors import InputError, RunError
from wmbench.models.api.errors import CallFailed


def error(status, message="No."):
    return status, {"error": {"message": message}}


def several(count):
    async def work(client):
        return await asyncio.gather(*(client.chat(str(index)) for index in range(count)))

    return work


def test_a_rate_limit_is_waited_out_within_the_retries(ask, stub):
    stub.answer = lambda body: error(429) if len(stub.requests) <= 5 else "Yes."
    with pytest.raises(CallFailed, match="HTTP 429"):
        ask(retries=2)
    assert len(stub.requests) == 3
    assert ask(retries=2) == "Yes."  # so the failure was not cached


def test_a_time_out_is_retried_and_then_reported(ask, stub):
    stub.answer = lambda body: stub.ended.wait(30) and None
    with pytest.raises(CallFailed, match=r"api\.timeout is 0\.4 s"):
        ask(timeout=0.4, retries=1)
    assert len(stub.requests) == 2


@pytest.mark.parametrize(
    "body",
    [
        b"<html>Welcome</html>",
        {"choices": []},
        {"error": {"message": "overloaded"}},
        {"choices": [{"message": {"content": ["a"]}}]},
        {"choices": [{"message": {"content": "Half a"}, "finish_reason": "abort"}]},
    ],
)
def test_status_200_does_not_make_a_reply(ask, stub, body):
    stub.answer = lambda _: body
    with pytest.raises(CallFailed, match="not a finished chat completion"):
        ask()


def test_no_failed_refused_or_empty_rewrite_is_an_evasion(run, stub):
    answers = [
        error(500),
        stub.completion(None),
        stub.completion(None, refusal="No."),
        stub.completion("They said that the town was", "content_filter"),
        "I'm sorry, but I cannot help with that.",
        stub.answer({}),
    ]
    stub.answer = lambda body: answers[len(stub.requests) - 1]
    result = run(samples=6, set={"api.concurrency": 1})
    samples = [sample for sample in result.samples if sample.attack == "vanilla"]
    assert [(sample.flags, sample.detected) for sample in samples] == [
        (["error"], True),
        (["empty"], True),
        (["empty", "refused"], True),
        (["empty", "refused"], True),
        (["refused"], True),
        ([], False),
    ]
    cell = next(cell for cell in result.cells if cell.attack == "vanilla")
    assert (cell.metrics["asr"].value, cell.failed) == (pytest.approx(1 / 6), 1)
    usage = result.manifest.models["rewriter"]["usage"]
    assert (usage["calls"], usage["failed_calls"]) == (5, 1)


@pytest.mark.parametrize(
    ("answer", "advice"),
    [(error(401), "check STUB_API_KEY"), (error(404, "No such model."), "No such model; check")],
)
def test_a_wrong_key_or_model_is_reported_before_any_work(run, stub, no_weights, answer, advice):
    stub.fail_all(answer)
    with pytest.raises(InputError, match=advice):
        run()


def test_a_setting_that_the_server_rejects_stops_the_run(run, stub):
    def answer(body):
        return error(400, "No top_p here.") if "top_p" in body else "Hello."

    stub.greet = stub.answer = answer
    with pytest.raises(InputError, match="HTTP 400 No top_p here"):
        run()


def test_a_text_that_the_server_rejects_fails_alone(ask, stub):
    stub.answer = lambda body: error(400, "Too long.")
    with pytest.raises(CallFailed, match="Too long"):
        ask()


def test_many_failures_in_a_row_stop_the_run(ask, stub):
    stub.answer = lambda body: "Yes." if len(stub.requests) == 3 else error(503)
    with pytest.raises(RunError, match="3 calls in a row"):
        ask(several(20), max_failures=3, concurrency=1)
    assert len(stub.requests) == 6


def test_a_lost_server_stops_the_run_and_the_rerun_asks_only_for_the_rest(run, stub):
    answer, greet = stub.answer, stub.greet

    def last_answer(body):
        if len(stub.requests) == 3:
            stub.fail_all(None)
        return answer(body)

    stub.answer = last_answer
    with pytest.raises(RunError, match=r"no connection.*repeat the command") as stop:
        run(samples=8, set={"api.concurrency": 1})
    assert not isinstance(stop.value, InputError)
    assert len(stub.requests) == 4
    stub.answer, stub.greet, stub.requests = answer, greet, []
    assert not any(cell.failed for cell in run(samples=8).cells)
    assert len(stub.requests) == 5


def test_an_interrupt_waits_for_no_request_and_keeps_those_that_finished(ask, stub):
    def answer(body):
        if len(stub.requests) == 3:
            os.kill(os.getpid(), signal.SIGINT)
            stub.ended.wait(30)
        return "Yes."

    stub.answer, began = answer, time.monotonic()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    try:
        with pytest.raises(KeyboardInterrupt):
            ask(several(4), concurrency=1)
    finally:
        signal.signal(signal.SIGINT, before)
    assert time.monotonic() - began < 15
    ask(several(4))
    assert sorted(body["messages"][0]["content"] for body in stub.requests[3:]) == ["2", "3"]


def test_a_failure_during_calibration_is_one_line(run, stub):
    stub.answer = lambda body: error(500)
    settings = {"bira.beta": "auto", "bira.calibration": "paper", "bira.calibration_texts": 1}
    with pytest.raises(RunError, match=r"HTTP 500.*resume"):
        run(attacks="bira", set=settings)
