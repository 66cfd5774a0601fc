"""What one request holds of the server, from its first byte until it ends in any way."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request

from stopwhen.errors import forget_frames
from stopwhen.params.limits import MAX_JSON_VALUES
from stopwhen.server import limits
from stopwhen.server.body import parse_body
from stopwhen.server.service import Service
from stopwhen.threads import checkpoint, in_thread

Result = TypeVar("Result")

#: About how much memory a parsed value takes, beyond its text.
_BYTES_A_VALUE = 48
_LONG_SECONDS = 1


class Admission:
    """A request's body, and its share of the queue and of the memory.

    It is a context manager, whose block ends quietly if the client leaves.
    """

    def __init__(self, request: Request, service: Service) -> None:
        self._request = request
        self._service = service
        self._began = time.monotonic()
        self._held = ExitStack()
        self._pieces: list[bytes] = []
        self._size = self._values = 0

    def __enter__(self) -> Admission:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        self._pieces = []
        self._held.close()
        # An upload that broke off may have been large, and so may the reply of a long request.
        if self._is_large or not self._size or time.monotonic() > self._began + _LONG_SECONDS:
            self._service.heap.tidy()
        if isinstance(error, ClientDisconnect):
            forget_frames(error)
            return True
        return False

    async def receive(self) -> None:
        """Wait for the body. Only then does the request take a place in the queue."""
        self._pieces = await self._service.uploads.receive(self._request)
        self._size = sum(map(len, self._pieces))
        self.widen(1)
        if not self._is_large:
            return
        if self._size > limits.DENSE_BODY_VALUES:
            pool = self._service.counting_thread
            self._values = await self.attend(in_thread(_estimate_values, self._pieces, pool=pool))
        else:  # It cannot be dense, and need not wait behind those that may be.
            self._values = _estimate_values(self._pieces)
        self.widen(1)

    def widen(self, choices: int, copies: int = 1) -> None:
        """Hold what so many choices need, with so many copies of the body for a remote server."""
        service = self._service
        copies = copies if service.engine.relays else 1
        self._held.close()
        self._held.enter_context(service.admit(choices))
        if self._is_large:
            self._held.enter_context(
                service.keep(self._size * copies + self._values * _BYTES_A_VALUE)
            )

    def take_body(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)

    async def prepare(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Parse the body, and give its fields to `work`, on a thread."""
        client = self._request.client
        await self._service.gate.wait(client and client.host)
        return await self.run(lambda: work(parse_body(self.take_body()), *arguments))

    async def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Call `work` on a thread. A request waits for one only behind others of its kind."""
        service, is_dense = self._service, self._values > limits.DENSE_BODY_VALUES
        pool = service.dense_threads if is_dense else service.large_threads
        return await self.attend(in_thread(work, *arguments, pool=pool if self._is_large else None))

    async def attend(self, work: Awaitable[Result]) -> Result:
        """Wait for `work`, and cancel it if the client leaves."""
        working = asyncio.ensure_future(work)
        # The body has been read, so a disconnect is all that is left to receive.
        leaving = asyncio.ensure_future(self._request.receive())
        try:
            await asyncio.wait((working, leaving), return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                raise ClientDisconnect
            return working.result()
        finally:
            working.cancel()
            leaving.cancel()

    @property
    def _is_large(self) -> bool:
        return self._size > limits.SMALL_BODY_BYTES


def _estimate_values(pieces: list[bytes]) -> int:
    count = 0
    for piece in pieces:
        checkpoint()
        count += len(piece) - len(piece.translate(None, b",:[{"))
    if count > limits.DENSE_BODY_VALUES:  # It may be only text, such as a table.
        count -= _separators_in_strings(pieces)
    return min(count, MAX_JSON_VALUES)


def _separators_in_strings(pieces: list[bytes]) -> int:
    """Their commas and colons. Brackets still count, since a call's arguments are parsed too."""
    count, is_inside, escape = 0, False, b""
    for piece in pieces:
        checkpoint()
        plain = (escape + piece).replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if plain.endswith(b"\\") else b""
        stretches = plain.split(b'"')
        strings = b"".join(stretches[0 if is_inside else 1 :: 2])
        count += strings.count(b",") + strings.count(b":")
        is_inside ^= len(stretches) % 2 == 0
    return count
