"""A request under way: all its choices, as one stream of chunks."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Sequence

from stopwhen.engines.protocol import Engine
from stopwhen.errors import EngineError, StopwhenError
from stopwhen.generation.chunk_queue import ChunkQueue
from stopwhen.generation.driver import Driver
from stopwhen.generation.plan import Plan
from stopwhen.generation.replies import Chunk, Reply, Usage, join

logger = logging.getLogger("stopwhen")


class Generation:
    """Generates `n` choices for each plan, each in a task of its own, until cancelled.

    The tasks do not wait for the reader, so a stop frees the engine at once however slowly the
    chunks are read. If one choice fails, all end.

    Attributes:
        n: The choices for each plan. Those of one plan have consecutive indexes.
        error: The failure, once there has been one.
    """

    def __init__(self, engine: Engine, plans: Sequence[Plan], arrived: float) -> None:
        self.n = plans[0].params.get("n", 1)
        self.error: StopwhenError | None = None
        self._remains: list[Chunk] = []
        indexes = range(len(plans) * self.n)
        self._queue = queue = ChunkQueue(len(plans), self.n)
        self._drivers = [Driver(engine, plans[index // self.n], index, queue) for index in indexes]
        self._unfinished = {
            index: asyncio.create_task(self._run(index, arrived)) for index in indexes
        }

    @classmethod
    async def start(cls, engine: Engine, plans: Sequence[Plan], arrived: float) -> Generation:
        """Begin, and raise whatever can be known before the first token.

        Args:
            arrived: The `time.monotonic` that `max_time` counts from.
        """
        generation = cls(engine, plans, arrived)
        queue = generation._queue
        try:
            # A server may take on one choice only when another is done, so those have to be read.
            while queue.unaccepted and generation._unfinished and not queue.is_full:
                await queue.next_change()
        except BaseException:
            generation.cancel()
            raise
        if generation.error and queue.unaccepted:
            raise generation.error
        return generation

    async def read(self) -> list[Chunk]:
        """Wait for chunks, and return all that are ready. There are none only at the end.

        Raises:
            StopwhenError: A choice failed, and every chunk before that has been read.
        """
        while self._unfinished and not self._queue.chunks:
            await self._queue.next_change()
        if self.error and not self._queue.chunks:
            raise self.error
        return self._queue.take()

    async def reply(self) -> Reply:
        """Wait for the whole reply. A failure is its `error`, rather than raised."""
        chunks: list[Chunk] = []
        try:
            while more := await self.read():
                chunks += more
        except StopwhenError as error:
            return Reply(join(chunks + self._remains), self.usage(), error)
        finally:
            self.cancel()
        return Reply(join(chunks), self.usage())

    def usage(self) -> Usage:
        """The tokens so far, with each prompt counted once."""
        each = [driver.usage() for driver in self._drivers]
        return Usage(
            prompt_tokens=sum(usage.prompt_tokens for usage in each[:: self.n]),
            cached_tokens=sum(usage.cached_tokens for usage in each[:: self.n]),
            completion_tokens=sum(usage.completion_tokens for usage in each),
            reasoning_tokens=sum(usage.reasoning_tokens for usage in each),
        )

    def cancel(self, *indexes: int) -> None:
        """End these choices, or else all, and their requests to the engine. They send no more."""
        for index in self._unfinished.keys() & (indexes or self._unfinished):
            self._unfinished.pop(index).cancel()
        self._queue.wake_reader()

    async def _run(self, index: int, arrived: float) -> None:
        try:
            await self._drivers[index].run(arrived)
        except StopwhenError as error:
            self._fail(error)
        except asyncio.CancelledError:
            # Unless `cancel` did it, a stop function did, and the reader must not be left waiting.
            if index in self._unfinished:
                self._fail(EngineError("the request was cancelled from within"))
            raise
        except Exception as error:
            logger.exception("a request failed")
            self._fail(StopwhenError(f"an internal error: {error!r}"))
        else:
            self._unfinished.pop(index, None)
            self._queue.accept(index)

    def _fail(self, error: StopwhenError) -> None:
        if self._unfinished:
            self.error = error
            self._remains = [self._drivers[index].machine.remains() for index in self._unfinished]
            unsent = [chunk.text for chunk in self._remains if not chunk.index]
            error.text = self._queue.first_text + "".join(unsent)
            self.cancel()
