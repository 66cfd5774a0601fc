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


class Uploads:
    """Receives bodies. Past the budget, the one that has held the most for longest is refused.

    So uploads that pause or trickle make way for those that are prompt, or small.

    Attributes:
        size: The bytes that have arrived of all the unfinished bodies.
    """

    def __init__(self) -> None:
        self.size = 0
        self._unfinished: set[_Upload] = set()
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
            if upload not in self._unfinished:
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
            while self.size > limits.MAX_UPLOADING_BYTES:
                self._drop(max(self._unfinished, key=_Upload.byte_seconds))
            if upload.size > limits.MAX_BODY_BYTES or upload not in self._unfinished:
                break
            if len(piece) > limits.SMALL_BODY_BYTES:
                async with self._turns:
                    await asyncio.sleep(0)
        return False

    def _drop(self, upload: _Upload) -> None:
        if upload in self._unfinished:
            self._unfinished.remove(upload)
            self.size -= upload.size
            upload.pieces = []
            upload.task.cancel()


class _Upload:
    task: asyncio.Task[bool]

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.size = 0
        self._began = time.monotonic()

    def add(self, piece: bytes) -> None:
        self.size += len(piece)
        if self.pieces and len(self.pieces[-1]) < 1024:  # A byte alone would take up forty.
            piece = self.pieces.pop() + piece
        self.pieces.append(piece)

    def byte_seconds(self) -> float:
        return self.size * (time.monotonic() - self._began)


def _check_size(size: int) -> None:
    if size > limits.MAX_BODY_BYTES:
        fault = f"the body is larger than {limits.MAX_BODY_BYTES} bytes (MAX_BODY_BYTES)"
        raise RequestError(fault, status=413)
