"""The response of a generating route, from reading the request to the last byte."""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import Callable, Sequence
from itertools import accumulate

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from stopwhen.errors import StopwhenError, forget_frames
from stopwhen.generation.generation import Generation
from stopwhen.generation.holding import Holding
from stopwhen.generation.replies import Chunk
from stopwhen.server import limits
from stopwhen.server.admission import Admission
from stopwhen.server.connections import WRITE_SOON
from stopwhen.server.request import plan_request
from stopwhen.server.rule_header import with_header_rule
from stopwhen.server.service import Service
from stopwhen.server.wire.base import Json, Wire, encode_whole, frame
from stopwhen.server.wire.openai import Framer
from stopwhen.threads import in_thread

#: Chunks or logprobs that take about a millisecond to encode.
_FEW = 500
#: How often a stream with running usage reports it, while its text is held.
_PROGRESS_SECONDS = 0.25
#: The most that is written at once. The server copies it, and a client that is reading has to get
#: through it in `MAX_STALL_SECONDS`.
_WRITE_BYTES = 2**16

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class GeneratingResponse(Response):
    """A response that generates as it is sent, and stops the moment the client is gone."""

    def __init__(self, service: Service, wire: type[Wire]) -> None:
        super().__init__()
        self._service = service
        self._format = wire
        self._streaming = False
        self._has_begun = False
        self._writing = False
        self._last_write = time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send, self._write_soon = send, scope.get(WRITE_SOON)
        service = self._service
        with (
            service.metrics.recording(scope["path"]) as self._record,
            Admission(Request(scope, receive), service) as admission,
        ):
            await admission.receive()
            # Templates, patterns and schemas can be large, and this loop serves everyone.
            self._wire = await admission.prepare(self._plan, Headers(scope=scope))
            request = self._wire.request
            self._record.model, self._streaming = request.model, request.stream
            admission.widen(request.choices, request.copies)
            await self._supervise(asyncio.create_task(self._respond()), receive)

    def _plan(self, fields: Json, headers: Headers) -> Wire:
        service = self._service
        fields = with_header_rule(fields, headers, service.settings.functions)
        plan = functools.partial(plan_request, service=service, chat=self._format.chat)
        return self._format.read(fields, service.engine, plan)

    async def _supervise(self, work: asyncio.Task[None], receive: Receive) -> None:
        """Keep a silent stream alive, and end the work if the client leaves or stops reading."""
        # The body has been read, so a disconnect is all that is left to receive.
        leaving = asyncio.ensure_future(receive())
        tasks, keep_alive = (work, leaving), self._service.settings.keep_alive
        try:
            while not (work.done() or leaving.done()):
                silence = time.monotonic() - self._last_write
                if self._writing and silence >= limits.MAX_STALL_SECONDS:
                    self._record.fault = "stalled"
                    break
                if self._streaming and not self._writing and silence >= keep_alive:
                    await asyncio.wait_for(self._keep_alive(), keep_alive)
                    continue
                pause = keep_alive - silence % keep_alive
                await asyncio.wait(tasks, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.TimeoutError:
            self._record.fault = "stalled"
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if not work.cancelled():
            work.result()

    async def _keep_alive(self) -> None:
        if self._streaming and not self._writing:  # Either may change while this waits its turn.
            await self._write(self._wire.keep_alive)

    async def _respond(self) -> None:
        """A failure is an HTTP status until the stream has begun, and after that its last event."""
        try:
            await self._generate()
        except StopwhenError as error:
            if not self._has_begun:
                raise
            await self._finish(frame(self._wire.error_events(error)))
            self._record.fail(error)
            forget_frames(error)
        finally:
            self._streaming = False

    async def _generate(self) -> None:
        try:
            generation = await self._start()
        except StopwhenError as refusal:
            if not self._wire.ask_less(refusal):
                raise
            generation = await self._start()
        request = self._wire.request
        reports = request.stream and request.continuous_usage
        reporter = asyncio.create_task(self._report_progress(generation)) if reports else None
        try:
            await (self._stream if request.stream else self._whole)(generation)
        finally:
            if reporter:
                reporter.cancel()
            generation.cancel()
            self._record.usage = generation.usage()

    async def _start(self) -> Generation:
        plans = self._wire.request.plans
        return await Generation.start(self._service.engine, plans, self._record.arrived, Holding())

    async def _whole(self, generation: Generation) -> None:
        chunks: list[Chunk] = []
        held = Holding()
        while more := await generation.read():
            self._record.note(more)
            self._wire.note(more)
            held.add(more)
            chunks += more
        usage = generation.usage()
        body = await _encoded(chunks, lambda: encode_whole(self._wire.whole(chunks, usage)))
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await self._begin(headers)
        await self._finish(body)

    async def _stream(self, generation: Generation) -> None:
        wire, framer = self._wire, Framer(self._wire)
        may_be_large = wire.has_logprobs or wire.request.plans[0].echo
        held = Holding() if wire.keeps_all else None
        bypass = self._write_soon and functools.partial(self._pass_on, framer, self._write_soon)
        await self._write(b"")
        chunks = await generation.read(streamed=True)
        wire.first_usage = generation.usage()
        while chunks:
            self._record.note(chunks)
            wire.note(chunks)
            if held:
                held.add(chunks)
            usage = generation.usage() if wire.request.continuous_usage else None
            if may_be_large:
                data = await _encoded(chunks, functools.partial(framer.frame, chunks, usage))
            else:
                data = framer.frame(chunks, usage)
            if data:
                await self._transmit(data)
            chunks = await generation.read(streamed=True, bypass=bypass)
        usage = generation.usage()
        if held and (wire.has_logprobs or usage.completion_tokens > _FEW):
            data = await in_thread(lambda: frame(wire.last_events(usage)))
        else:
            data = frame(wire.last_events(usage))
        await self._finish(data + wire.terminator)

    def _pass_on(self, framer: Framer, write_soon: Callable[[bytes], bool], chunk: Chunk) -> bool:
        """Send a chunk of plain text from its choice's own task, which spares waking this one."""
        if (data := framer.plain(chunk)) and len(data) <= _WRITE_BYTES and write_soon(data):
            self._last_write = time.monotonic()
            return True
        return False

    async def _report_progress(self, generation: Generation) -> None:
        """Keep the usage running while a rule holds the text, or a vote has yet to be settled."""
        reported = 0
        while True:
            await asyncio.sleep(_PROGRESS_SECONDS)
            if self._writing or time.monotonic() - self._last_write < _PROGRESS_SECONDS:
                continue
            usage = generation.usage()
            if self._streaming and usage.completion_tokens > reported:
                reported = usage.completion_tokens
                await self._write(frame(self._wire.progress_events(usage)))

    async def _begin(self, headers: list[tuple[bytes, bytes]]) -> None:
        self._has_begun = True
        self._writing, self._last_write = True, time.monotonic()
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        self._writing = False

    async def _write(self, data: bytes) -> None:
        if not self._has_begun:
            data = frame(self._wire.first_events()) + data
            await self._begin(_STREAM_HEADERS)
        if data:
            await self._transmit(data)

    async def _finish(self, data: bytes) -> None:
        self._streaming = False
        await self._transmit(data, more=False)
        self._record.status = 200

    async def _transmit(self, data: bytes, *, more: bool = True) -> None:
        if len(data) > _WRITE_BYTES:
            starts = range(0, len(data), _WRITE_BYTES)
            for start in starts:
                goes_on = more or start < starts[-1]
                await self._transmit(data[start : start + _WRITE_BYTES], more=goes_on)
            return
        self._writing, self._last_write = True, time.monotonic()
        await self._send({"type": "http.response.body", "body": data, "more_body": more})
        self._writing = False


async def _encoded(chunks: Sequence[Chunk], encode: Callable[[], bytes]) -> bytes:
    """Encode a little here, and anything more on a thread."""
    is_much = any(size > _FEW for size in accumulate(map(_size, chunks)))
    return await in_thread(encode) if is_much else encode()


def _size(chunk: Chunk) -> int:
    """About how many plain chunks it is worth. A last one may bring the prompt with it."""
    logprobs = sum(1 + len(each.top) for each in chunk.logprobs[:_FEW])
    return 1 + logprobs + len(chunk.text) // 1_000 + (_FEW // 4 if chunk.finish_reason else 0)
