"""A server that is down, slow, broken or refusing never yields a reply that looks whole."""

import json
import time
from email.utils import formatdate

import pytest

import stopwhen as sw
from stopwhen.engines.limits import MAX_RETRIES
from stopwhen.engines.remote import client, engine, events
from tests.engines.remote.upstream import DIE, DONE, HANG, Answer, delta, refusal, says, text


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(engine, "_FIRST_PAUSE_SECONDS", 0)


def failure_of(llm, **params):
    with pytest.raises(sw.StopwhenError) as failure:
        llm.chat("Hi", **params)
    return failure.value


@pytest.mark.parametrize(
    "ending",
    [
        pytest.param([DIE], id="the connection drops"),
        pytest.param([], id="the response just ends"),
        pytest.param([DONE], id="done without a reason"),
        pytest.param(
            [b'data: {"choices": [{"text": "", "finish_reason": "sto'], id="half an event"
        ),
        pytest.param([{"error": {"message": "out of memory", "code": 500}}, DONE], id="an error"),
        pytest.param([{"object": "error", "message": "no", "code": 503}, DONE], id="a flat error"),
        pytest.param([b'error: {"message": "no", "code": 500}\n\n', DONE], id="an error field"),
        pytest.param([text("", "abort"), DONE], id="an abort"),
        pytest.param([text("", "stop", error={"message": "no"}), DONE], id="an error in a choice"),
        pytest.param([text("", "stop") | {"x_groq": {"error": "over"}}, DONE], id="Groq's error"),
        pytest.param([b"data: <html>\n\n", *says()], id="not JSON"),
        pytest.param([b"data: \xff\n\n", *says()], id="not UTF-8"),
        pytest.param([b"data: [1]\n\n", *says()], id="not an object"),
        pytest.param([text(["a"]), *says()], id="not text"),
        pytest.param([text("\ud800"), *says()], id="half a surrogate pair"),
        pytest.param([delta(tool_calls=[{"function": {"arguments": [1]}}])], id="a bad call"),
        pytest.param([text("", usage={"completion_tokens": "many"}), *says()], id="a bad count"),
        pytest.param([text("!", "stop", usage={"prompt_tokens": "?"}), DONE], id="a bad ending"),
    ],
)
def test_a_reply_that_breaks_off_fails_with_its_text_and_is_not_retried(upstream, connect, ending):
    upstream.script = [[text("One"), text(" two"), *ending]]
    error = failure_of(connect(), stop="two three")
    assert (type(error), error.status, error.text) == (sw.EngineError, 502, "One two")
    assert len(upstream.bodies) == 1


def test_a_stream_that_breaks_off_gives_its_chunks_and_then_raises(upstream, connect):
    upstream.script = [[text("One"), DIE]]
    chunks = []
    with pytest.raises(sw.EngineError, match="broke the connection"):
        chunks.extend(connect().chat("Hi", stream=True))
    assert [(chunk.text, chunk.finish_reason) for chunk in chunks] == [("One", None)]


@pytest.mark.parametrize("ending", [[DIE], [], [HANG]])
def test_a_finished_reply_is_whole_even_if_its_usage_is_lost(upstream, connect, ending):
    upstream.script = [[text("One"), text("", "length"), *ending]]
    reply = connect(engine_timeout=0.5).chat("Hi")
    assert (reply.text, reply.finish_reason) == ("One", "length")


@pytest.mark.parametrize("ending", [[DIE], [], [DONE]])
def test_text_after_the_finish_reason_is_whole_only_if_the_stream_is(upstream, connect, ending):
    upstream.script = [[text("One", "stop"), text(" two"), *ending]]
    (reply,) = connect().chat(["Hi"])
    assert (reply.text, reply.error is None) == ("One two", ending == [DONE])


@pytest.mark.parametrize(("answer", "kept"), [(HANG, ""), ([HANG], ""), ([text("a"), HANG], "a")])
def test_silence_is_a_504_and_is_not_retried(upstream, connect, answer, kept):
    upstream.script = [answer]
    error = failure_of(connect(engine_timeout=0.5))
    assert (error.status, error.text, len(upstream.bodies)) == (504, kept, 1)
    assert "engine_timeout" in str(error) and upstream.hung_up.wait(30)


@pytest.mark.parametrize(
    "first",
    [DIE, [DIE], [delta(role="assistant", content=""), DIE], Answer("", 502), refusal(503, "busy")],
)
def test_a_failure_before_the_first_token_is_retried(upstream, connect, first):
    upstream.script = [first, says("fine")]
    assert connect().chat("Hi").text == "fine"


def test_retries_run_out(upstream, connect):
    upstream.script = [refusal(503, "Loading model")]
    error = failure_of(connect())
    assert (error.status, len(upstream.bodies)) == (502, 1 + MAX_RETRIES)
    assert "Loading model" in str(error)


@pytest.mark.parametrize(("theirs", "ours"), [(500, 502), (501, 502), (504, 504)])
def test_a_servers_own_failure_is_a_bad_gateway(upstream, connect, theirs, ours):
    upstream.script = [refusal(theirs, "it broke")]
    assert failure_of(connect()).status == ours
    assert len(upstream.bodies) == 1


@pytest.mark.parametrize("status", [400, 401, 403, 404, 413, 422, 429])
def test_a_refusal_passes_through(upstream, connect, status):
    upstream.script = [refusal(status, "not today", param="top_p", code="their_code")]
    error = failure_of(connect())
    assert (error.status, error.param, error.code) == (status, "top_p", "their_code")
    assert "not today" in error.message and len(upstream.bodies) == 1


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("why", "why"),
        ({"error": "why"}, "why"),
        ({"detail": "why"}, "why"),
        ({"object": "error", "message": "why"}, "why"),
        ([{"error": {"code": 400, "message": "why"}}], "why"),
        ({"success": False, "errors": [{"code": 7, "message": "why"}]}, "why"),
        (
            {"detail": [{"loc": ["a", 0], "msg": "why"}, {"loc": ["b"], "msg": "no"}]},
            "a.0: why; b: no",
        ),
        ({"message": {"detail": [{"loc": ["a"], "msg": "why"}]}}, "a: why"),
        ({"error": {"message": "Failed", "metadata": {"raw": "why"}}}, "Failed: why"),
        ({"error": {"message": "Failed", "metadata": {"raw": '{"error": "why"}'}}}, "Failed: why"),
        ({"reason": None}, json.dumps({"reason": None})),
    ],
)
def test_a_refusal_is_read_in_any_shape(upstream, connect, body, said):
    upstream.script = [Answer(body, 400)]
    assert failure_of(connect()).message.endswith(f"refused the request: {said}")


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "20"}, 20),
        ({"retry-after-ms": "1500"}, 1.5),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"Retry-After": "nan"}, None),
        ({"Retry-After": "soon"}, None),
        ({}, None),
    ],
)
def test_the_time_to_wait_is_passed_on(upstream, connect, headers, seconds):
    upstream.script = [Answer({"error": "slow down"}, 429, headers)]
    assert failure_of(connect()).retry_after == seconds


def test_a_client_is_told_how_long_the_server_said_to_wait(upstream, gateway):
    later = formatdate(time.time() + 3600, usegmt=True)
    upstream.script = [Answer({"error": "slow down"}, 429, {"Retry-After": later})]
    response = gateway().post("/v1/completions", json={"prompt": "Hi"})
    assert response.status_code == 429 and 3000 < int(response.headers["Retry-After"]) <= 3600


def test_a_refusal_that_opens_a_stream_is_raised_before_ours_begins(upstream, connect):
    upstream.script = [[{"error": {"message": "bad grammar", "code": 400}}, DONE]]
    error = failure_of(connect("vllm"), stream=True)
    assert (type(error), error.status) == (sw.RequestError, 400)


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (Answer("<html>Sign in</html>"), "text/html, not with a stream"),
        (Answer({"choices": [{"text": "whole"}]}), "application/json, not with a stream"),
        (Answer({"error": "no credit"}), "no credit"),
        (Answer("", 308, {"Location": "/v2/chat/completions"}), "redirects to /v2/chat"),
    ],
)
def test_an_answer_that_is_no_stream_is_explained(upstream, connect, answer, told):
    upstream.script = [answer]
    error = failure_of(connect())
    assert error.status == 502 and told in error.message and len(upstream.bodies) == 1


@pytest.mark.parametrize("block", [b"x" * 1000, b"data: xxxxxxxx\n" * 100])
def test_an_endless_event_is_cut_off(upstream, connect, monkeypatch, block):
    monkeypatch.setattr(events, "MAX_EVENT_BYTES", 10_000)
    upstream.script = [[b"data: ", *[block] * 20, HANG]]
    assert "MAX_EVENT_BYTES" in failure_of(connect()).message


def test_an_endless_answer_is_cut_off_and_a_long_message_shortened(upstream, connect, monkeypatch):
    upstream.script = [Answer("x" * 100_000, 400)]
    assert len(failure_of(connect()).message) < 3000
    monkeypatch.setattr(client, "MAX_ANSWER_BYTES", 10_000)
    assert "MAX_ANSWER_BYTES" in failure_of(connect()).message


@pytest.mark.parametrize(
    "params",
    [{"stop": "two"}, {"max_time": 0.3}, {"stop_when": lambda out: "two" in out and 1 / 0}],
)
def test_ending_a_reply_hangs_up(upstream, connect, params):
    upstream.script = [[text("One"), text(" two"), HANG]]
    llm = connect()
    llm.chat(["Hi"], **params)
    assert upstream.hung_up.wait(30)


def test_leaving_a_stream_hangs_up(upstream, connect):
    upstream.script = [[text("One"), HANG]]
    for _ in connect().chat("Hi", stream=True):
        break
    assert upstream.hung_up.wait(30)


def test_running_out_of_time_before_the_first_token_hangs_up(upstream, connect):
    upstream.script = [HANG]
    assert connect().chat("Hi", max_time=0.5).finish_reason == "length"
    assert upstream.hung_up.wait(30)


def test_what_json_cannot_hold_is_refused(connect):
    with pytest.raises(sw.RequestError, match="cannot be sent as JSON"):
        connect("vllm").chat("Hi", chat_template_kwargs={"when": object()})
