"""The response of a generating route, from reading the request to the last byte."""

from __future__ import annotations

import asyncio
import functools
import time

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from stopwhen.errors import StopwhenError
from stopwhen.generation.generation import Generation
from stopwhen.generation.replies import Chunk
from stopwhen.server import limits
from stopwhen.server.request import parse_body, plan_request, read_body
from stopwhen.server.rule_header import with_header_rule
from stopwhen.server.service import Service
from stopwhen.server.wire.base import Wire, encode, frame
from stopwhen.server.wire.openai import Framer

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
        self._send = send
        service = self._service
        with service.metrics.recording(scope["path"]) as self._record:
            with service.admit(1):
                body = await read_body(Request(scope, receive))
                # Templates, patterns and schemas can be large, and this loop serves everyone.
                self._wire = await asyncio.to_thread(self._plan, body, Headers(scope=scope))
            del body
            request = self._wire.request
            self._record.model, self._streaming = request.model, request.stream
            with service.admit(request.choices):
                await self._supervise(asyncio.create_task(self._respond()), receive)

    def _plan(self, body: bytes, headers: Headers) -> Wire:
        service = self._service
        fields = with_header_rule(parse_body(body), headers, service.settings.functions)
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
        if self._streaming:  # It may have ended while this waited for its turn.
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
        finally:
            self._streaming = False

    async def _generate(self) -> None:
        try:
            generation = await self._start()
        except StopwhenError as refusal:
            if not self._wire.ask_less(refusal):
                raise
            generation = await self._start()
        try:
            await (self._stream if self._wire.request.stream else self._whole)(generation)
        finally:
            generation.cancel()
            self._record.usage = generation.usage()

    async def _start(self) -> Generation:
        plans = self._wire.request.plans
        return await Generation.start(self._service.engine, plans, self._record.arrived)

    async def _whole(self, generation: Generation) -> None:
        chunks: list[Chunk] = []
        while more := await self._read(generation):
            chunks += more
        body = encode(self._wire.whole(chunks, generation.usage())).encode()
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await self._begin(headers)
        await self._finish(body)

    async def _stream(self, generation: Generation) -> None:
        wire, framer = self._wire, Framer(self._wire)
        await self._write(b"")
        chunks = await self._read(generation)
        wire.first_usage = generation.usage()
        while chunks:
            if not wire.request.continuous_usage:
                await self._write(b"".join(map(framer.frame, chunks)))
            elif events := [event for chunk in chunks for event in wire.events(chunk)]:
                events[-1]["usage"] = generation.usage().to_json()
                await self._write(frame(events))
            chunks = await self._read(generation)
        await self._finish(frame(wire.last_events(generation.usage())) + wire.terminator)

    async def _read(self, generation: Generation) -> list[Chunk]:
        chunks = await generation.read(streamed=self._wire.request.stream)
        self._record.note(chunks)
        self._wire.note(chunks)
        return chunks

    async def _begin(self, headers: list[tuple[bytes, bytes]]) -> None:
        self._has_begun = True
        await self._transmit({"type": "http.response.start", "status": 200, "headers": headers})

    async def _write(self, data: bytes) -> None:
        if not self._has_begun:
            data = frame(self._wire.first_events()) + data
            await self._begin(_STREAM_HEADERS)
        if data:
            await self._transmit({"type": "http.response.body", "body": data, "more_body": True})

    async def _finish(self, data: bytes) -> None:
        self._streaming = False
        await self._transmit({"type": "http.response.body", "body": data})
        self._record.status = 200

    async def _transmit(self, message: Message) -> None:
        self._writing, self._last_write = True, time.monotonic()
        await self._send(message)
        self._writing = False
