"""A vote under way: the samples of one prompt, started until their tally is settled."""

from __future__ import annotations

import asyncio
import logging
import math
import time

from stopwhen.engines.lease import Lease
from stopwhen.engines.protocol import Engine
from stopwhen.errors import RequestError, StopwhenError, forget_frames
from stopwhen.generation.ballot import Ballot
from stopwhen.generation.chunk_queue import ChunkSink
from stopwhen.generation.driver import Driver
from stopwhen.generation.holding import Holding
from stopwhen.generation.outcome import failure_of, usage_of
from stopwhen.generation.plan import Plan
from stopwhen.generation.replies import Chunk
from stopwhen.generation.sample import Sample
from stopwhen.generation.tally import Tally
from stopwhen.params.model import VoteOptions

logger = logging.getLogger("stopwhen")


class Poll:
    """Runs a vote, and then queues the finished samples as choices, a winner first.

    Without a `width`, it runs only as many samples as could settle the vote, which is therefore
    settled only when they have all ended. So none is cancelled, a short one has no advantage, and
    the result is that of sampling one at a time.

    Args:
        first: The index of its first choice among all those of the request.
        holding: Limits what its samples keep.

    Attributes:
        drivers: Those of the samples that have been started, in order.
    """

    def __init__(
        self,
        engine: Engine,
        plan: Plan,
        options: VoteOptions,
        first: int,
        queue: ChunkSink,
        holding: Holding | None,
    ) -> None:
        self.drivers: list[Driver] = []
        self._engine = engine
        self._plan = plan
        self._options = options
        self._first = first
        self._queue = queue
        self._tally = Tally(plan.params["n"], options["lead"])
        self._holding = holding
        self._samples: list[Sample] = []
        self._running: dict[asyncio.Task[Ballot | None], tuple[int, Lease]] = {}
        self._finished: list[int] = []
        self._errors: list[StopwhenError] = []

    async def run(self, arrived: float) -> None:
        """Vote, and send the result. It raises only if every sample failed."""
        try:
            self._start_samples(arrived, [])
            while self._running and self._tally.needed:
                done, _ = await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
                self._start_samples(arrived, [self._count(task) for task in done])
                if self._holding:  # Past its limits the vote fails, and not just a sample.
                    self._holding.check()
        finally:
            for task, (_, lease) in self._running.items():
                task.cancel()
                lease.end()
            all_failed = not (self._finished or self._running)  # Then the first error is raised.
            for error in self._errors[1:] if all_failed else self._errors:
                forget_frames(error)
        await asyncio.gather(*self._running, return_exceptions=True)
        if not self._finished:
            raise self._errors[0]
        if errors := self._errors:
            cause = errors[0].code or f"status {errors[0].status}"
            logger.warning("%d of a vote's samples failed, and abstained (%s)", len(errors), cause)
        await self._send()

    def remains(self) -> list[Chunk]:
        """The first sample, for the report of a failure."""
        if not self._samples:
            return []
        chunks = self._samples[0].chunks
        is_whole = chunks and chunks[-1].finish_reason
        return chunks if is_whole else [*chunks, self.drivers[0].machine.remains()]

    def _start_samples(self, arrived: float, leases: list[Lease]) -> None:
        """Start those that are due. They take over the leases of any that have just ended."""
        for _ in range(self._due(arrived)):
            number, sample = len(self._samples), Sample(self._plan, self._queue, self._holding)
            lease = leases.pop() if leases else Lease()
            self._samples.append(sample)
            self.drivers.append(
                Driver(self._engine, self._plan, self._first + number, sample, lease)
            )
            self._running[asyncio.create_task(self._sample(number, arrived))] = number, lease
        for lease in leases:
            lease.end()

    def _due(self, arrived: float) -> int:
        """How many samples to start now."""
        params, needed = self._plan.params, self._tally.needed
        is_late = self._samples and time.monotonic() >= arrived + params.get("max_time", math.inf)
        # A request that the engine has only ever refused would be refused again.
        was_refused = any(isinstance(error, RequestError) for error in self._errors)
        if not needed or is_late or (was_refused and not any(s.accepted for s in self._samples)):
            return 0
        wanted = self._options.get("width") or needed
        return min(wanted - len(self._running), params["n"] - len(self._samples))

    async def _sample(self, number: int, arrived: float) -> Ballot | None:
        await self.drivers[number].run(arrived)
        return await self._samples[number].ballot(self._options.get("key"))

    def _count(self, task: asyncio.Task[Ballot | None]) -> Lease:
        number, lease = self._running.pop(task)
        if error := failure_of(task):
            self._errors.append(error)
        else:
            self._finished.append(number)
        self._tally.add(number, None if error else task.result())
        return lease

    async def _send(self) -> None:
        winner = self._tally.winner
        order = sorted(self._finished, key=lambda number: (number != winner, number))
        choices = [self._samples[number].chunks for number in order]
        self._samples = []
        choices[0][-1].vote, choices[0][-1].usage = self._tally.vote(), usage_of(self.drivers)
        for index, chunks in enumerate(choices, self._first):
            for chunk in chunks:
                chunk.index = index
                if back_pressure := self._queue.put(chunk):
                    await back_pressure
