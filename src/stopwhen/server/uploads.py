"""The bodies that are still arriving, which share one budget of memory."""

from __future__ import annotations

import asyncio
import time

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive

from stopwhen.errors import RequestError, busy
from stopwhen.server import limits

#: Large uploads that are read on in one turn of the event loop, by up to 256 kB each.
_AT_ONCE = 4
#: Uploads that are read to their end past the budget, so that some always finish and make room.
_FAVOURED = 4
#: Bytes a second, at which the largest body takes about as long as it may.
_LEAST_RATE = 2**17
_REVIEW_SECONDS = 0.05


class Uploads:
    """Receives bodies. Past the budget, large ones are left unread until there is room.

    Room is made by the oldest finishing, and by refusing those that pause or trickle.

    Attributes:
        size: The bytes that have arrived of all the unfinished bodies.
    """

    def __init__(self) -> None:
        self.size = 0
        self._unfinished: set[_Upload] = set()
        self._waiting: set[_Upload] = set()
        self._favoured: set[_Upload] = set()
        self._review_is_due = False
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def receive(self, request: Request) -> list[bytes]:
        """The whole body, in the pieces that it came in.

        Raises:
            ClientDisconnect: The client left first.
        """
        # Any web page can post a form to this machine, but not with this type unless CORS allows.
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind != "application/json":
            raise RequestError("the Content-Type must be application/json", status=415)
        declared = request.headers.get("content-length", "")
        _check_size(int(declared) if declared.isdecimal() else 0)
        upload = _Upload()
        upload.task = asyncio.create_task(self._read(upload, request.receive))
        self._unfinished.add(upload)
        try:
            await asyncio.wait([upload.task], timeout=limits.MAX_UPLOAD_SECONDS)
            if upload not in self._unfinished or (upload.has_waited and not upload.task.done()):
                most = limits.MAX_UPLOADING_BYTES
                raise busy(f"unfinished uploads have filled {most} bytes (MAX_UPLOADING_BYTES)")
            if not upload.task.done():
                fault = f"did not arrive in {limits.MAX_UPLOAD_SECONDS} s (MAX_UPLOAD_SECONDS)"
                raise RequestError(f"the body {fault}", status=408)
            _check_size(upload.size)
            if not upload.task.result():
                raise ClientDisconnect
            return upload.pieces
        finally:
            self._drop(upload)

    async def _read(self, upload: _Upload, receive: Receive) -> bool:
        """Returns whether the body is whole."""
        while (message := await receive())["type"] == "http.request":
            upload.add(piece := message.get("body", b""))
            self.size += len(piece)
            if not message.get("more_body"):
                return True
            if upload.size > limits.MAX_BODY_BYTES:
                break
            if self._is_full:
                self._review_soon()
                if upload.size > limits.SMALL_BODY_BYTES and upload not in self._favoured:
                    await self._wait(upload)
            if upload not in self._unfinished:
                break
            if len(piece) > limits.SMALL_BODY_BYTES:
                async with self._turns:
                    await asyncio.sleep(0)
        return False

    @property
    def _is_full(self) -> bool:
        return self.size > limits.MAX_UPLOADING_BYTES

    async def _wait(self, upload: _Upload) -> None:
        if len(self._waiting) >= limits.MAX_WAITING_UPLOADS:
            self._drop(upload)
        else:
            self._waiting.add(upload)
            await upload.wait()

    def _review_soon(self) -> None:
        if not self._review_is_due:
            self._review_is_due = True
            asyncio.get_running_loop().call_later(_REVIEW_SECONDS, self._review)

    def _review(self) -> None:
        """Refuse those that lag, the largest first, and let the oldest go on as room allows."""
        self._review_is_due, now = False, time.monotonic()
        lagging = [each for each in self._unfinished - self._waiting if each.due < now]
        lagging.sort(key=lambda each: each.size)
        while lagging and self._is_full:
            self._drop(lagging.pop())
        for upload in sorted(self._waiting, key=lambda each: each.began):
            if self._is_full:
                if len(self._favoured) >= _FAVOURED:
                    break
                self._favoured.add(upload)
            self._waiting.remove(upload)
            upload.resume()
        if self._is_full:
            self._review_soon()

    def _drop(self, upload: _Upload) -> None:
        if upload in self._unfinished:
            self._unfinished.remove(upload)
            self._waiting.discard(upload)
            self._favoured.discard(upload)
            self.size -= upload.size
            upload.pieces = []
            upload.task.cancel()


class _Upload:
    """One body. It is lagging once it is `due`, which every piece puts off by its size."""

    task: asyncio.Task[bool]

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.size = 0
        self.began = time.monotonic()
        self.due = self.began + limits.MAX_UPLOAD_LAG_SECONDS
        self.has_waited = False
        self._resumed = asyncio.Event()

    def add(self, piece: bytes) -> None:
        self.size += len(piece)
        now = time.monotonic()
        earned = max(self.due, now) + len(piece) / _LEAST_RATE
        self.due = min(earned, now + limits.MAX_UPLOAD_LAG_SECONDS)
        if self.pieces and len(self.pieces[-1]) < 1024:  # A byte alone would take up forty.
            piece = self.pieces.pop() + piece
        self.pieces.append(piece)

    async def wait(self) -> None:
        self.has_waited = True
        self._resumed.clear()
        await self._resumed.wait()

    def resume(self) -> None:
        self.due = time.monotonic() + limits.MAX_UPLOAD_LAG_SECONDS
        self._resumed.set()


def _check_size(size: int) -> None:
    if size > limits.MAX_BODY_BYTES:
        fault = f"the body is larger than {limits.MAX_BODY_BYTES} bytes (MAX_BODY_BYTES)"
        raise RequestError(fault, status=413)
