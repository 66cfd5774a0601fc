"""Sockets that are slow, silent or too many."""

import contextlib
import itertools
import json
import subprocess
import sys
import time

import httpx
import pytest

from stopwhen.server import limits
from stopwhen.server.files import capacity
from tests.scripted import ScriptedEngine
from tests.serving import connected, eventually, posting, serving

HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"
ROUTE = "/v1/completions"


def until_closed(connection):
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while more := connection.recv(2**16):
            received += more
    return received


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(limits, "MAX_HEAD_SECONDS", 0.2)
    with serving(ScriptedEngine(["a", 0.5, "b"]), api_key="k") as url:
        yield url


@pytest.mark.parametrize("sent", [b"", b"\r\n", b"GET /health HTTP/1.1\r\nHo", HEALTH + b"G"])
def test_headers_that_never_end_get_a_408(hasty, sent):
    with connected(hasty, sent) as connection:
        last = until_closed(connection).rpartition(b"HTTP/1.1 ")[2]
    assert last.startswith(b"408")
    assert b"MAX_HEAD_SECONDS" in last


@pytest.mark.parametrize("opening", [b"GET / HTTP/1.1\r\nA: ", HEALTH + b"GET /", HEALTH])
def test_a_byte_now_and_then_does_not_put_the_deadline_off(hasty, opening):
    with connected(hasty, opening) as connection, pytest.raises(ConnectionError):
        for _ in range(3_000):
            time.sleep(0.02)
            connection.send(b"\n" if opening == HEALTH else b"a")


def test_the_deadline_spares_a_slow_reply_and_an_idle_connection(hasty):
    with httpx.Client(base_url=hasty, headers={"x-api-key": "k"}) as http:
        first = http.post(ROUTE, json={"prompt": "a"})
        time.sleep(0.4)
        second = http.get("/health")
    assert first.json()["choices"][0]["text"] == "ab"
    assert first.extensions["network_stream"] is second.extensions["network_stream"]


def test_a_body_that_was_refused_cannot_hold_its_connection(hasty, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UPLOAD_SECONDS", 0.2)
    with connected(hasty, posting(ROUTE, b"{", missing=9)) as connection:
        received = until_closed(connection)
    assert received.startswith(b"HTTP/1.1 401")
    assert received.count(b"HTTP/1.1") == 1


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (b"GET / HTTP/1.1\r\nA: " + b"a" * 70_000, b"MAX_HEAD_BYTES"),
        (b"GET /" + b"a" * 70_000 + b" HTTP/1.1\r\n\r\n", b"MAX_HEAD_BYTES"),
        (b"GET / HTTP/1.1\r\n" + b"A: a\r\n" * 300, b"MAX_HEADERS"),
        (HEALTH * 100, b"MAX_PIPELINED"),
        (b"\x16\x03\x01 a handshake", b"not a valid HTTP request"),
    ],
    ids=["value", "path", "count", "pipeline", "tls"],
)
def test_what_comes_before_a_body_is_limited(sent, words):
    with serving(ScriptedEngine("a")) as url, connected(url, sent) as connection:
        error = json.loads(until_closed(connection).partition(b"\r\n\r\n")[2])["error"]
    assert words.decode() in error["message"]


def test_a_few_requests_may_be_sent_ahead():
    last = b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n"
    sent = posting(ROUTE, {"prompt": "a"}) * 3 + last
    with serving(ScriptedEngine("a")) as url, connected(url, sent) as connection:
        assert until_closed(connection).count(b"HTTP/1.1 200") == 4


def test_a_client_that_has_sent_ahead_still_frees_the_engine_by_leaving():
    engine = ScriptedEngine(["a", 600.0])
    with serving(engine) as url:
        with connected(url, posting(ROUTE, {"prompt": "a"}) * 2):
            eventually(lambda: engine.open)
        eventually(lambda: not engine.open)
    assert len(engine.requests) == 1


@pytest.mark.parametrize("sent", [b"GET /", HEALTH, posting(ROUTE, b"{", missing=9)])
def test_waiting_connections_make_way_and_a_running_request_does_not(sent):
    engine = ScriptedEngine(["a", 600.0], "b")
    with serving(engine, files=32) as url, contextlib.ExitStack() as stack:
        stack.enter_context(connected(url, posting(ROUTE, {"prompt": "a"})))
        eventually(lambda: engine.open)
        oldest, *_ = [stack.enter_context(connected(url, sent)) for _ in range(40)]
        assert (b"MAX_CONNECTIONS" in until_closed(oldest)) == (sent != HEALTH)
        assert httpx.post(url + ROUTE, json={"prompt": "a"}).json()["choices"][0]["text"] == "b"
        assert engine.open == 1


def test_a_client_that_does_not_read_makes_way_too(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STALL_SECONDS", 600)
    engine = ScriptedEngine(itertools.repeat("a" * 2**16))
    with serving(engine, files=32) as url, contextlib.ExitStack() as stack:
        stack.enter_context(connected(url, posting(ROUTE, {"prompt": "a", "stream": True})))
        eventually(lambda: engine.sent > 1_000)  # It has filled every buffer.
        for _ in range(40):
            stack.enter_context(connected(url, b"GET /"))
        eventually(lambda: not engine.open)


def test_unread_responses_share_a_budget(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNSENT_BYTES", 2**20)
    engine, size = ScriptedEngine(""), 15 * 2**20

    async def detokenize(_):
        return b"a" * size

    engine.detokenize = detokenize
    with serving(engine) as url, connected(url, posting("/detokenize", {})) as unread:
        assert unread.recv(12) == b"HTTP/1.1 200"
        assert len(httpx.post(f"{url}/detokenize", json={}, timeout=60).json()["content"]) == size
        assert len(until_closed(unread)) < size


def test_past_the_open_files_comes_a_429_and_health_still_answers():
    engine = ScriptedEngine(["a", 600.0])
    engine.relays = True
    with serving(engine, files=32) as url, contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(connected(url, posting(ROUTE, {"prompt": "a"})))
        eventually(lambda: engine.open == 4)
        refused = httpx.post(url + ROUTE, json={"prompt": "a"})
        assert httpx.get(f"{url}/health").status_code == 200
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert "ulimit -n" in refused.text


@pytest.mark.parametrize("files", [64, 256, 1_024, 10**6])
@pytest.mark.parametrize("relays", [False, True])
def test_connections_in_and_out_fit_the_open_files(files, relays):
    connections, choices = capacity(files, relays=relays)
    assert 0 < choices < connections <= limits.MAX_CONNECTIONS
    assert connections + choices * relays < files


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such limit")
def test_the_soft_limit_is_raised_to_the_hard_one():
    program = (
        "from resource import *; from stopwhen.server.files import raise_file_limit;"
        "setrlimit(RLIMIT_NOFILE, (100, 900)); print(raise_file_limit(), *getrlimit(RLIMIT_NOFILE))"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"900"] * 3


def test_text_that_is_written_past_the_application_keeps_its_place_among_the_rest():
    words = [f" w{number}" for number in range(40)]
    script = [each for word in words for each in (word, 0.001)]
    body = {"prompt": "a", "stream": True, "n": 2, "stop": " w30 w31"}
    last = b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n"
    with serving(ScriptedEngine(script, script, script, script)) as url:
        with connected(url, posting(ROUTE, body) + last) as connection:
            assert until_closed(connection).count(b"HTTP/1.1 200") == 2
        lines = httpx.post(url + ROUTE, json=body).text.split("\n\n")[:-2]
    choices = [json.loads(line.removeprefix("data: "))["choices"][0] for line in lines]
    for index in (0, 1):
        own = [choice for choice in choices if choice["index"] == index]
        assert "".join(choice["text"] for choice in own) == "".join(words[:30])
        assert [choice["finish_reason"] for choice in own] == [None] * (len(own) - 1) + ["stop"]
