"""The queue between the choices of a request and its reader."""

from __future__ import annotations

import asyncio
import io
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeAlias

from stopwhen.generation.limits import MAX_UNREAD_CHUNKS
from stopwhen.generation.replies import Chunk

#: Tries to send a chunk at once on behalf of a waiting reader, and returns whether it did.
Bypass: TypeAlias = Callable[[Chunk], bool]


class ChunkSink(Protocol):
    """Where a choice sends its chunks."""

    def accept(self, index: int) -> None:
        """Note that the engine has taken a choice on."""

    def put(self, chunk: Chunk) -> Awaitable[object] | None:
        """Add a chunk, and return something to wait for if the reader has fallen behind."""


class ChunkQueue:
    """Chunks that wait for their reader, with back-pressure.

    It holds no reference to either side, so a finished request is freed without the collector.

    Attributes:
        chunks: Those that have not been taken.
        unaccepted: The prompts for which the engine has not yet taken on any choice.
    """

    def __init__(self, prompts: int, n: int) -> None:
        self.chunks: list[Chunk] = []
        self.unaccepted = set(range(prompts))
        self._n = n
        self._first_text = io.StringIO()
        self._loop = asyncio.get_running_loop()
        self._readers: list[asyncio.Future[None]] = []  # An `Event` costs several times as much.
        self._bypass: Bypass | None = None
        self._has_room = asyncio.Event()

    @property
    def is_full(self) -> bool:
        return len(self.chunks) >= MAX_UNREAD_CHUNKS

    @property
    def first_text(self) -> str:
        """All the text that the first choice has sent."""
        return self._first_text.getvalue()

    def accept(self, index: int) -> None:
        self.unaccepted.discard(index // self._n)
        self.wake_reader()

    def put(self, chunk: Chunk) -> Awaitable[object] | None:
        if not chunk.index:
            self._first_text.write(chunk.text)
        if self._bypass and self._bypass(chunk):
            return None
        self.chunks.append(chunk)
        self.wake_reader()
        if len(self.chunks) < MAX_UNREAD_CHUNKS or chunk.finish_reason:
            return None
        self._has_room.clear()
        return self._has_room.wait()

    def take(self) -> list[Chunk]:
        chunks, self.chunks = self.chunks, []
        if len(chunks) >= MAX_UNREAD_CHUNKS:
            self._has_room.set()
        return chunks

    def wake_reader(self) -> None:
        self._bypass = None
        while self._readers:
            if not (reader := self._readers.pop()).done():
                reader.set_result(None)

    def next_change(self, bypass: Bypass | None = None) -> Awaitable[object]:
        self._bypass = bypass
        self._readers.append(reader := self._loop.create_future())
        return reader
