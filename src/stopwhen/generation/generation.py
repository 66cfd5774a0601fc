"""A request under way: all its choices, as one stream of chunks."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from stopwhen.engines.lease import Lease
from stopwhen.engines.protocol import Engine
from stopwhen.errors import StopwhenError, forget_frames
from stopwhen.generation.chunk_queue import Bypass, ChunkQueue
from stopwhen.generation.driver import Driver
from stopwhen.generation.holding import Holding
from stopwhen.generation.outcome import failure_of, usage_of
from stopwhen.generation.plan import Plan
from stopwhen.generation.poll import Poll
from stopwhen.generation.replies import Chunk, Reply, Usage, join
from stopwhen.params.vote import vote_options


class Generation:
    """Generates `n` choices for each plan, each in a task of its own, until cancelled.

    The tasks do not wait for the reader, so a stop frees the engine at once however slowly the
    chunks are read. If one choice fails, all end. With a vote, each plan has one task, its `Poll`,
    which gives up to `n` choices.

    Attributes:
        n: The choices for each plan. Those of plan `p` have consecutive indexes from `p * n`.
        error: The failure, once there has been one.
    """

    def __init__(
        self, engine: Engine, plans: Sequence[Plan], arrived: float, holding: Holding | None = None
    ) -> None:
        self.n = n = plans[0].params.get("n", 1)
        self.error: StopwhenError | None = None
        self._vote = vote_options(plans[0].params)
        self._unpacks = holding is None and plans[0].alternatives
        self._remains: list[Chunk] = []
        self._queue = queue = ChunkQueue(len(plans), n)
        self._drivers: list[list[Driver]] = []
        self._unfinished: dict[int, tuple[Driver | Poll, asyncio.Task[None]]] = {}
        for first, plan in zip(range(0, len(plans) * n, n), plans, strict=True):
            if self._vote:
                poll = Poll(engine, plan, self._vote, first, queue, holding)
                self._drivers.append(poll.drivers)
                self._launch(first, poll, arrived)
                continue
            self._drivers.append([])
            # Any other choice is one request to the engine, and need not keep its place there.
            may_resume = plan.acts or plan.grammar or plan.thinking or plan.calls
            for index in range(first, first + n):
                lease = Lease() if may_resume else None
                self._drivers[-1].append(driver := Driver(engine, plan, index, queue, lease))
                self._launch(index, driver, arrived, lease)

    @classmethod
    async def start(
        cls, engine: Engine, plans: Sequence[Plan], arrived: float, holding: Holding | None = None
    ) -> Generation:
        """Begin, and raise whatever can be known before the first token.

        Args:
            arrived: The `time.monotonic` that `max_time` counts from.
            holding: A server's limit on what the samples of its votes keep. Without one, it is for
                a library's caller, who gets each token's alternatives as a list.
        """
        generation = cls(engine, plans, arrived, holding)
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

    async def read(self, *, streamed: bool = False, bypass: Bypass | None = None) -> list[Chunk]:
        """Wait for chunks, and return all that are ready. There are none only at the end.

        Args:
            streamed: Whether they are for a stream, which of a vote gets the winner alone.
            bypass: Is offered each chunk that comes meanwhile. One that it takes is not returned.

        Raises:
            StopwhenError: A choice failed, and every chunk before that has been read.
        """
        queue = self._queue
        while True:
            if queue.chunks:
                chunks = queue.take()
                if streamed and self._vote:
                    chunks = [chunk for chunk in chunks if not chunk.index % self.n]
                if chunks:
                    return _unpacked(chunks) if self._unpacks else chunks
            if self.error:
                raise self.error
            if not self._unfinished:
                return []
            await queue.next_change(bypass)

    async def reply(self) -> Reply:
        """Wait for the whole reply. A failure is its `error`, rather than raised."""
        chunks: list[Chunk] = []
        try:
            while more := await self.read():
                chunks += more
        except StopwhenError as error:
            return Reply(join(chunks + _unpacked(self._remains)), self.usage(), error)
        finally:
            self.cancel()
        choices = join(chunks)
        return Reply(choices, self.usage(), vote=choices[0].vote if choices else None)

    def usage(self) -> Usage:
        """The tokens so far, with each prompt counted once."""
        return usage_of(*self._drivers)

    def cancel(self, *indexes: int) -> None:
        """End these choices, or else all, and their requests to the engine. They send no more."""
        for index in self._unfinished.keys() & (indexes or self._unfinished):
            _, task = self._unfinished.pop(index)
            task.cancel()
        self._queue.wake_reader()

    def _launch(
        self, index: int, work: Driver | Poll, arrived: float, lease: Lease | None = None
    ) -> None:
        task = asyncio.create_task(work.run(arrived))
        task.add_done_callback(partial(self._ended, index, lease))
        self._unfinished[index] = work, task

    def _ended(self, index: int, lease: Lease | None, task: asyncio.Task[None]) -> None:
        if lease:
            lease.end()
        error = failure_of(task)
        if index not in self._unfinished:
            if error and error is not self.error:
                forget_frames(error)
            return
        if error:
            self._fail(error)
        else:
            del self._unfinished[index]
            self._queue.accept(index)

    def _fail(self, error: StopwhenError) -> None:
        self.error = error
        for work, _ in self._unfinished.values():
            self._remains += work.remains() if isinstance(work, Poll) else [work.machine.remains()]
        unsent = [chunk.text for chunk in self._remains if not chunk.index]
        error.text = self._queue.first_text + "".join(unsent)
        self.cancel()


def _unpacked(chunks: list[Chunk]) -> list[Chunk]:
    for chunk in chunks:
        if chunk.logprobs:
            chunk.logprobs = [replace(each, top=list(each.top)) for each in chunk.logprobs]
    return chunks
