"""The quick model's server, and a gateway to a faulty one, under caps on memory and open files.

`python -m benchmarks.capped --port N` is the faulty server. A word in the prompt picks its fault.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import resource
import sys
from collections.abc import Iterator

from aiohttp import web

from benchmarks.servers import Server, running
from tests.quick_model import quick_model

OPEN_FILES, MEMORY_MB = 1_024, 2_048
SLOTS, CONTEXT = 8, 4_096


def capped(*arguments: str) -> contextlib.AbstractContextManager[Server]:
    """`stopwhen serve` under the caps. This process is left the files for a crowd of clients."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_000), most))
    caps = f'ulimit -n {OPEN_FILES} && ulimit -d {MEMORY_MB * 1024} && exec "$@"'
    return running(["sh", "-c", caps, "sh", sys.executable, "-m", "stopwhen", "serve", *arguments])


def quick_server(*flags: str) -> contextlib.AbstractContextManager[Server]:
    """The model has one thread, which leaves a core of two for the event loop and the clients."""
    sizes = ("--parallel", str(SLOTS), "--context", str(CONTEXT), "--threads", "1")
    return capped(str(quick_model()), *sizes, *flags)


@contextlib.contextmanager
def gateway(*flags: str) -> Iterator[Server]:
    with (
        running([sys.executable, "-m", "benchmarks.capped"]) as upstream,
        capped("--engine", upstream.url, *flags) as server,
    ):
        yield server


def _event(text: str, finish: str | None = None) -> bytes:
    choice = {"index": 0, "text": text, "delta": {"content": text}, "finish_reason": finish}
    return b"data: %b\n\n" % json.dumps({"choices": [choice]}).encode()


async def _generate(request: web.Request) -> web.StreamResponse:
    asked = await request.content.read(500)
    while await request.content.readany():
        pass
    if b"REFUSE" in asked:
        return web.json_response({"error": {"message": "it broke"}}, status=500)
    if b"HANG" in asked:
        await asyncio.Future()
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for number in range(10):
        await response.write(_event(f" {number}"))
        if b"DROP" in asked:
            request.transport.abort()
            return response
        if b"SLOW" in asked:
            await asyncio.sleep(0.3)
    await response.write(_event("", "stop") + b"data: [DONE]\n\n")
    return response


async def _embed(request: web.Request) -> web.Response:
    while await request.content.readany():
        pass
    return web.Response(body=b'{"data": [%b0]}' % (b"0.1234," * 3_000_000))


async def _models(_: web.Request) -> web.Response:
    return web.json_response({"data": [{"id": "faulty", "owned_by": "vllm"}]})


if __name__ == "__main__":
    app = web.Application()
    app.add_routes(
        [
            *(web.post(f"/v1/{route}", _generate) for route in ("completions", "chat/completions")),
            *(web.get(route, _models) for route in ("/v1/models", "/health")),
            web.post("/v1/embeddings", _embed),
        ]
    )
    port = int(sys.argv[-1])
    web.run_app(app, host="127.0.0.1", port=port, backlog=1024, handler_cancellation=True)
