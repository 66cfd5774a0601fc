"""`watch`, around generators and the OpenAI SDK's real streams."""

from __future__ import annotations

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest

from stopwhen.errors import RequestError, StopwhenError
from stopwhen.rules import StoppedBy, loop, regex, text, watch

MESSAGES = [{"role": "user", "content": "Count."}]


class Source:
    """Notes how far it was read and how often it was closed."""

    def __init__(self, pieces):
        self.pieces, self.closed = list(pieces), 0

    def __iter__(self):
        while self.pieces:
            yield self.pieces.pop(0)

    def close(self):
        self.closed += 1


def test_the_source_is_closed_at_the_stop_before_the_last_text_is_handed_over():
    source = Source(["a E", "N", "D", "b END", "c", "d"])
    watched = watch(source, text("END", count=2))
    assert [(piece, source.closed) for piece in watched][-2:] == [("D", 0), ("b ", 1)]
    assert (source.pieces, watched.stopped_by.start, watched.finish_reason) == (
        ["c", "d"],
        7,
        "stop",
    )


def test_the_end_of_the_stream_settles_and_releases():
    assert list(watch(["a EN"], text("END"))) == ["a ", "EN"]
    watched = watch(["4", "2"], regex(r"\d+", keep=False))
    assert (list(watched), watched.stopped_by.match) == ([], "42")


def test_the_source_is_closed_however_the_loop_ends():
    left, unread, failed = Source("abc"), Source("abc"), Source("abc")
    for _ in watch(left, text("X")):
        break
    with watch(unread, text("X")):
        pass
    with pytest.raises(StopwhenError):
        list(watch(failed, lambda out: 1 / 0))
    assert left.closed == unread.closed == failed.closed == 1


def test_an_async_stream_takes_an_async_function_and_is_closed():
    events = []

    async def source():
        try:
            for piece in "abcd":
                yield piece
        finally:
            events.append("closed")

    async def has_b(out):
        return "b" in out

    async def main():
        async for piece in watch(source(), has_b):
            events.append(piece)
        async with watch(source(), text("X")) as watched:
            events.append(await anext(watched))
        with pytest.raises(RequestError, match="recover"):
            watch(source(), loop(action="recover"))

    asyncio.run(main())
    assert events == ["a", "closed", "b", "a", "closed"]


def test_chunks_without_text_are_not_tokens_and_logprobs_are_passed_on():
    chunks = [
        {"choices": [{"delta": {"role": "assistant"}}]},
        {"choices": [{"delta": {"content": "a"}, "logprobs": {"content": [{"logprob": -1.0}]}}]},
        {"choices": [{"text": "b", "logprobs": {"token_logprobs": [-2.0]}}]},
        {"choices": [], "usage": {}},
    ]
    seen = []
    assert list(watch(chunks, seen.append)) == ["a", "b"]
    assert (seen[-1].tokens, seen[-1].logprobs, seen[-1].source) == (2, [-1.0, -2.0], chunks[2])


def test_none_is_passed_over_as_the_content_of_a_chunk_without_any():
    assert list(watch([None, "a", None], text("X"))) == ["a"]


def read_plainly(chunks, rule):
    watched = watch(chunks, rule)
    return "".join(watched), watched.stopped_by


def read_on_a_loop(chunks, rule):
    async def source():
        for chunk in chunks:
            yield chunk

    async def main():
        watched = watch(source(), rule)
        return "".join([piece async for piece in watched]), watched.stopped_by

    return asyncio.run(main())


@pytest.mark.parametrize("read", [read_plainly, read_on_a_loop])
@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_thinking_is_read_by_the_rules_that_cover_it_and_is_not_yielded(read, field):
    deltas = [{field: "a.b"}, {field: "X", "content": "c"}, {"content": "X.d"}]
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    assert read(chunks, text(".")) == ("cX", StoppedBy("text", ".", 2, 3))
    assert read(chunks, text("Xc", scope="all")) == ("cX.d", None)
    assert read(chunks, regex("X+", scope="all"))[0] == ""

    thinking = [{"choices": [{"delta": {field: "Wait, let me check that again. "}}]}] * 500
    answer, stop = read(thinking + chunks, loop())
    assert (answer, stop.rule, stop.scope) == ("", "loop", "reasoning")


@pytest.mark.parametrize(
    ("item", "message"), [(b"a", "not bytes"), ({"choices": [{"index": 1, "text": "a"}]}, "n=1")]
)
def test_a_stream_that_cannot_be_watched_is_refused(item, message):
    with pytest.raises(RequestError, match=message):
        list(watch([item], text("X")))


@pytest.fixture
def endless_server():
    """Counts until hung up on, with 6 in a fence. Gives a client's arguments, and that event."""
    hung_up = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            try:
                for number in range(10**9):
                    piece = "\n```\n" if number in (5, 7) else f"{number} "
                    choice = {"delta": {"content": piece}}
                    self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
            except OSError:
                hung_up.set()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield {"base_url": f"http://127.0.0.1:{server.server_port}", "api_key": "none"}, hung_up
        server.shutdown()


def test_the_sdk_hangs_up_at_a_stop(endless_server):
    arguments, hung_up = endless_server
    with openai.OpenAI(**arguments) as client:
        stream = client.chat.completions.create(model="m", messages=MESSAGES, stream=True)
        assert "".join(watch(stream, text("3 4"))) == "0 1 2 "
        assert hung_up.wait(60)


def test_the_async_sdk_hangs_up_at_a_stop(endless_server):
    arguments, hung_up = endless_server

    async def main():
        async with openai.AsyncOpenAI(**arguments) as client:
            stream = await client.chat.completions.create(model="m", messages=MESSAGES, stream=True)
            assert [piece async for piece in watch(stream, regex("2"))] == ["0 ", "1 ", "2"]
            assert await asyncio.to_thread(hung_up.wait, 60)

    asyncio.run(main())
