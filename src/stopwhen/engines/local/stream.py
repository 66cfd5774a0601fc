"""The stream that carries a job's steps from the step loop's thread to an event loop."""

from __future__ import annotations

import asyncio
import threading
import time
from collections import deque

from stopwhen.engines.local.job import Job
from stopwhen.engines.protocol import Step
from stopwhen.errors import StopwhenError

JobOutput = list[Step] | StopwhenError


class JobStream:
    """An async iterator over a job's steps, which applies back-pressure to the job.

    Asking for a step says that the earlier ones did not end the reply. The job may run one pass
    ahead of that and no further. So rules are checked while the model works, a stop wastes one
    pass at most, and a slow reader holds up nobody else.

    Attributes:
        last_sent: The `time.monotonic` of the latest steps, or None before the first.
        busy: Whether the job is sampling, or has steps that the step loop has yet to collect.
        has_thread: Whether it samples on a thread of its own.
    """

    def __init__(self, job: Job, wake: threading.Event) -> None:
        self.job = job
        self.cancelled = False
        self.last_sent: float | None = None
        self.busy = False
        self.has_thread = job.may_be_slow
        self._wake = wake
        self._loop = asyncio.get_running_loop()
        self._outputs: deque[JobOutput] = deque()
        self._reader: asyncio.Future[None] | None = None  # A `Queue` costs several times as much.
        self._steps: list[Step] = []
        self._over = False
        self._sent = 0  # written only by the step loop
        self._asked = 0  # written only by the reader

    @property
    def ready(self) -> bool:
        """Whether the job may take part in the next pass."""
        return not self.busy and (self._sent <= self._asked or self._sent <= 1)

    def cancel(self) -> None:
        self.cancelled = True
        self._wake.set()

    def __aiter__(self) -> JobStream:
        return self

    async def __anext__(self) -> Step:
        if not self._steps:
            if self._over:
                raise StopAsyncIteration
            self._asked += 1
            if not self._wake.is_set():
                self._wake.set()
            while not self._outputs:
                self._reader = self._loop.create_future()
                await self._reader
            output = self._outputs.popleft()
            if isinstance(output, StopwhenError):
                raise output
            self._steps = output[::-1]
            self._over = output[-1].finish is not None
        return self._steps.pop()

    @staticmethod
    def send(outputs: list[tuple[JobStream, JobOutput]]) -> None:
        """From the step loop, deliver the results of one pass with one wake-up of each loop."""
        now, loops = time.monotonic(), set()
        for stream, _ in outputs:
            stream._sent += 1
            stream.last_sent = now
            loops.add(stream._loop)
        for loop in loops:
            try:
                loop.call_soon_threadsafe(JobStream._deliver, outputs, loop)
            except RuntimeError:  # The loop has closed, and its readers with it.
                continue

    @staticmethod
    def _deliver(
        outputs: list[tuple[JobStream, JobOutput]], loop: asyncio.AbstractEventLoop
    ) -> None:
        for stream, output in outputs:
            if stream._loop is loop:
                stream._outputs.append(output)
                if (reader := stream._reader) and not reader.done():
                    reader.set_result(None)
