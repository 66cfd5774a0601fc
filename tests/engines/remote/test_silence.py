"""The time-out is for a server that has stopped, not for its queue, an idle spell or a slow reader.

The pauses that must be survived are certain to outlast it. Those that must not are a tenth of it.
"""

import itertools
import threading
import time

import pytest

import stopwhen as sw
from stopwhen.generation import chunk_queue
from tests.engines.remote.upstream import DONE, HANG, delta, says, text, usage

TIMEOUT = 1.0


@pytest.mark.parametrize("before", [[], [text("a")]])
@pytest.mark.parametrize(
    "filler",
    [
        b": ping\n\n",
        {"choices": []},
        {"choices": [], "usage": usage(3, 1)},
    ],
)
def test_what_adds_nothing_does_not_put_it_off(upstream, connect, before, filler):
    upstream.script = [[*before, *[filler, 0.05] * 1000]]
    with pytest.raises(sw.EngineError, match="engine_timeout") as failure:
        connect(engine_timeout=0.3).chat("Hi")
    assert failure.value.status == 504


@pytest.mark.parametrize("beat", [{}, {"content": ""}, {"reasoning_details": [{"data": "x"}]}])
def test_a_delta_without_text_is_not_silence(upstream, connect, beat):
    hidden = [delta(**beat), TIMEOUT / 10] * 13
    upstream.script = [[*hidden, *says("ok")]]
    assert connect(engine_timeout=TIMEOUT).chat("Hi").text == "ok"


def test_rows_wait_their_turn_on_a_server_that_runs_one_at_a_time(upstream, connect):
    slot = threading.Lock()

    def one_at_a_time(_):
        with slot:
            time.sleep(TIMEOUT / 10)
        return says("ok")

    upstream.script = [one_at_a_time]
    replies = connect(engine_timeout=TIMEOUT).chat(["Hi"] * 16)
    assert [(reply.error, reply.text) for reply in replies] == [(None, "ok")] * 16


def test_later_traffic_does_not_keep_a_lost_request_waiting_for_ever(upstream, connect):
    upstream.script = [lambda body: HANG if body.get("seed") else says("ok")]
    llm, failures = connect(engine_timeout=0.3), []
    lost = threading.Thread(target=lambda: failures.extend(llm.chat(["Hi"], seed=1)))
    lost.start()
    deadline = time.monotonic() + 30
    while lost.is_alive():
        assert time.monotonic() < deadline
        llm.chat(["Hi"])
    assert failures[0].error.status == 504


def test_an_idle_connection_and_a_reader_that_pauses_are_not_silence(
    upstream, connect, monkeypatch
):
    monkeypatch.setattr(chunk_queue, "MAX_UNREAD_CHUNKS", 2)
    long = [*[text("a" * 100)] * 2000, text("", "stop"), DONE]
    upstream.script = [long]
    llm = connect(engine_timeout=TIMEOUT)
    stream = llm.chat("Hi", stream=True)
    first = next(stream)
    time.sleep(TIMEOUT * 1.2)
    assert sum(len(chunk.text) for chunk in itertools.chain([first], stream)) == 200_000
    time.sleep(TIMEOUT * 1.2)
    assert llm.chat("Hi").finish_reason == "stop"
