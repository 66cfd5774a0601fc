"""HTTP connections that give way: none keeps a file or memory for long without a whole request."""

from __future__ import annotations

import asyncio
from enum import Enum, auto
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from stopwhen.errors import RequestError, StopwhenError, busy
from stopwhen.server import limits
from stopwhen.server.outbox import Outbox
from stopwhen.server.wire.base import error_response

#: The key in a scope of a function that adds bytes to a streamed body, without waiting or going
#: through the middleware, and says whether it could.
WRITE_SOON = "stopwhen.write_soon"


class Phase(Enum):
    """What a connection is waiting for."""

    IDLE = auto()  # the first byte of a further request
    HEAD = auto()  # the rest of a request's line and headers
    BODY = auto()  # the rest of a body, which the application times
    SURPLUS = auto()  # the rest of a body that has already been answered
    READER = auto()  # the client to read what it has been sent
    RESPONSE = auto()  # the application


class Connections:
    """The open connections. When there are too many, one that is waiting for its client goes."""

    def __init__(self, capacity: int) -> None:
        self.outbox = Outbox()
        self._capacity = capacity
        self._open: set[Connection] = set()
        # In the order in which they began to wait.
        self._uploading: dict[Connection, None] = {}
        self._silent: dict[Connection, None] = {}
        self._unread: dict[Connection, None] = {}

    def protocol(self) -> type[Connection]:
        """The class for uvicorn to make its connections from."""
        return type(Connection.__name__, (Connection,), {"peers": self})

    def update(self, connection: Connection, phase: Phase | None) -> None:
        """Note a connection's new phase, which is None once it has closed."""
        self._uploading.pop(connection, None)
        self._silent.pop(connection, None)
        if phase is None:
            self._open.discard(connection)
            self._unread.pop(connection, None)
            return
        self._open.add(connection)
        if phase is not Phase.RESPONSE:
            (self._uploading if phase is Phase.BODY else self._silent)[connection] = None
        # From the larger group, so that a flood of one kind does not drive out the other.
        while len(self._open) > self._capacity and (self._silent or self._uploading):
            group = max(self._silent, self._uploading, key=len)
            oldest = next(iter(group))
            oldest.dismiss(busy(f"all {self._capacity} connections are in use (MAX_CONNECTIONS)"))

    def note_unread(self, connection: Connection) -> None:
        """Note a finished response that waits for its reader. Past the budget, the oldest go."""
        self._unread.pop(connection, None)
        self._unread = {each: None for each in self._unread if each.unsent}
        total = connection.unsent + sum(each.unsent for each in self._unread)
        while self._unread and total > limits.MAX_UNSENT_BYTES:
            oldest = next(iter(self._unread))
            total -= oldest.unsent
            oldest.drop()
        self._unread[connection] = None


class Connection(HttpToolsProtocol):
    """uvicorn's protocol, with deadlines and limits for all that comes before the application."""

    peers: Connections

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._phase: Phase | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._unanswered: list[RequestResponseCycle] = []
        self._in_body = False
        self._is_closed = False
        self._unparsed = 0  # Bytes since the last part of a request that the parser gave up.

    @property
    def unsent(self) -> int:
        return self.transport.get_write_buffer_size()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._enter(Phase.HEAD)

    def connection_lost(self, exc: Exception | None) -> None:
        self._leave()
        self._unset_keepalive_if_required()  # After a reset, uvicorn's timer would keep all this.
        super().connection_lost(exc)
        self._unanswered.clear()
        self.pipeline.clear()
        self.cycle = self.scope = None  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        if self._is_closed:
            return
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > limits.MAX_HEAD_BYTES:
            self.dismiss(_head_too_large())
        self._settle()
        if self._phase is Phase.SURPLUS:  # Nothing else would stop the loop from reading on.
            self.flow.pause_reading()
            self.loop.call_soon(self._read_on)

    def on_message_begin(self) -> None:
        self._unparsed = self._unparsed or 1  # It may have come with the end of the last.
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) >= limits.MAX_HEADERS:
            fault = f"a request may have {limits.MAX_HEADERS} headers (MAX_HEADERS)"
            self._stop_parsing(RequestError(fault, status=431))
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        size = len(self.url) + sum(len(name) + len(value) for name, value in self.headers)
        if size > limits.MAX_HEAD_BYTES:
            self._stop_parsing(_head_too_large())
        if len(self._unanswered) >= limits.MAX_PIPELINED:
            fault = f"{limits.MAX_PIPELINED} requests may be sent ahead (MAX_PIPELINED)"
            self._stop_parsing(RequestError(fault, status=429))
        super().on_headers_complete()
        self._unanswered.append(self.cycle)
        self.scope[WRITE_SOON] = self._write_soon  # type: ignore[literal-required]
        self._in_body, self._unparsed = True, 0

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_body, self._unparsed = False, 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self._unanswered:
            self._unanswered.pop(0).body = bytearray()
        if self.unsent > limits.SMALL_BODY_BYTES:
            self.peers.note_unread(self)
        super().on_response_complete()
        self._settle()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._settle()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._settle()

    def send_400_response(self, msg: str) -> None:
        self.dismiss(RequestError("this is not a valid HTTP request"))

    def dismiss(self, error: StopwhenError) -> None:
        """Close the connection, and say why if a response is due and none has begun."""
        if self._is_closed:
            return
        is_unasked = self._phase is Phase.IDLE and error.status == 429
        is_answered = is_unasked or self._phase is Phase.SURPLUS
        has_begun = any(cycle.response_started for cycle in self._unanswered)
        self._leave()
        if self.unsent:
            self.transport.abort()
        elif not self.transport.is_closing():
            if not (is_answered or has_begun):
                self.transport.write(_raw(error, self.scope.get("path", "") if self.scope else ""))
            self.transport.close()

    def drop(self) -> None:
        self._leave()
        self.transport.abort()

    def _write_soon(self, data: bytes) -> bool:
        if self._phase is not Phase.RESPONSE or self._is_closed or self.transport.is_closing():
            return False
        if self._unanswered[0].chunked_encoding:
            data = b"%x\r\n%b\r\n" % (len(data), data)
        return self.peers.outbox.add(self.transport, data)

    def _stop_parsing(self, error: StopwhenError) -> None:
        self.dismiss(error)
        raise InterruptedError  # The parser ends at any exception.

    def _read_on(self) -> None:
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def _settle(self) -> None:
        if self._unanswered and self.flow.write_paused:
            self._enter(Phase.READER)
        elif self._unanswered:
            is_awaited = self._in_body and len(self._unanswered) == 1
            self._enter(Phase.BODY if is_awaited else Phase.RESPONSE)
        elif self._in_body:
            self._enter(Phase.SURPLUS)
        else:
            self._enter(Phase.HEAD if self._unparsed else Phase.IDLE)

    def _enter(self, phase: Phase) -> None:
        if phase is self._phase or self._is_closed:
            return
        self._phase = phase
        if self._deadline:
            self._deadline.cancel()
        seconds = {
            Phase.IDLE: limits.MAX_IDLE_SECONDS,
            Phase.HEAD: limits.MAX_HEAD_SECONDS,
            Phase.SURPLUS: limits.MAX_UPLOAD_SECONDS,
        }.get(phase)
        self._deadline = self.loop.call_later(seconds, self._time_out) if seconds else None
        self.peers.update(self, phase)

    def _time_out(self) -> None:
        if self._phase is Phase.IDLE:
            self.transport.close()
        else:
            fault = f"the headers did not arrive in {limits.MAX_HEAD_SECONDS} s (MAX_HEAD_SECONDS)"
            self.dismiss(RequestError(fault, status=408))

    def _leave(self) -> None:
        self._is_closed = True
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
        for cycle in self._unanswered:  # uvicorn would tell only the last of several.
            cycle.disconnected, cycle.body = True, bytearray()
            cycle.message_event.set()
        self.peers.update(self, None)


def _head_too_large() -> RequestError:
    fault = f"the headers are larger than {limits.MAX_HEAD_BYTES} bytes (MAX_HEAD_BYTES)"
    return RequestError(fault, status=431)


def _raw(error: StopwhenError, path: str) -> bytes:
    """A whole HTTP response, for a request that the application has not got."""
    response = error_response(error, path)
    status = f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}".encode()
    headers = [b": ".join(each) for each in response.raw_headers]
    return b"\r\n".join([status, *headers, b"connection: close", b"", response.body])
