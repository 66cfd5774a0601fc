"""The iterators that `stream=True` returns."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any

from stopwhen.generation.generation import Generation
from stopwhen.generation.replies import Chunk


class AsyncStream:
    """A reply's chunks. Leaving the loop over them, or dropping the stream, ends the request."""

    def __init__(self, generation: Generation) -> None:
        self._generation = generation
        self._loop = asyncio.get_running_loop()
        self._ready: deque[Chunk] = deque()
        self._cancelled = False

    def cancel(self) -> None:
        """End the request, and with it the iteration. Any thread may call this."""
        self._cancelled = True
        self._ready.clear()
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._generation.cancel)

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        try:
            while chunk := await anext(self, None):
                yield chunk
        finally:
            self.cancel()

    async def __anext__(self) -> Chunk:
        if not self._ready and not self._cancelled:
            self._ready += await self._generation.read(streamed=True)
        try:
            if not self._cancelled:
                return self._ready.popleft()
        except IndexError:
            pass
        raise StopAsyncIteration

    async def __aenter__(self) -> AsyncStream:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cancel()

    def __del__(self) -> None:
        self.cancel()


class Stream:
    """A reply's chunks. Leaving the loop over them, or dropping the stream, ends the request."""

    def __init__(
        self, source: AsyncStream, run: Callable[[Coroutine[Any, Any, Chunk | None]], Chunk | None]
    ) -> None:
        self._source = source
        self._run = run

    def cancel(self) -> None:
        """End the request, and with it the iteration. Any thread may call this."""
        self._source.cancel()

    def __iter__(self) -> Iterator[Chunk]:
        try:
            yield from iter(self._next, None)
        finally:
            self.cancel()

    def __next__(self) -> Chunk:
        if chunk := self._next():
            return chunk
        raise StopIteration

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def _next(self) -> Chunk | None:
        async def following() -> Chunk | None:
            return await anext(self._source, None)

        return self._run(following())
