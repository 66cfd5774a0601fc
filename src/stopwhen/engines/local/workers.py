"""A job's own work between two passes, done so that its failures and its slowness stay its own."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeAlias

from stopwhen.engines.local.stream import JobStream
from stopwhen.engines.protocol import Step
from stopwhen.errors import StopwhenError

logger = logging.getLogger("stopwhen")

#: Processor seconds for one token, past which a job's samplers are worth a thread.
_SLOW_SECONDS = 0.002

#: A job's stream, the steps that it made, and any error that then ended it.
Outcome: TypeAlias = tuple[JobStream, list[Step], StopwhenError | None]


class Workers:
    """Does quick work at once, and gives a thread to what may be slow, such as a grammar's mask.

    Args:
        wake: Set when a thread has finished.
    """

    def __init__(self, slots: int, wake: threading.Event) -> None:
        self._pool = ThreadPoolExecutor(slots, "stopwhen-sampling")
        self._wake = wake
        self._finished: list[Outcome] = []
        self._begun: list[Future[Outcome]] = []
        self._late: list[Future[Outcome]] = []

    @property
    def has_work(self) -> bool:
        return bool(self._finished or self._begun or self._late)

    def start(self, stream: JobStream, work: Iterator[Step]) -> None:
        stream.busy = True
        if stream.has_thread:
            self._begun.append(self._pool.submit(_run, stream, work))
            self._begun[-1].add_done_callback(lambda _: self._wake.set())
        else:
            self._finished.append(_run(stream, work))

    def collect(self, patience: float | None) -> list[Outcome]:
        """What has finished, after any `patience`, in seconds, for the work that has just begun."""
        outcomes, self._finished = self._finished, []
        if self._begun and patience:
            wait(self._begun, patience)
            self._late += self._begun
            self._begun.clear()
        for future in [future for future in self._late if future.done()]:
            self._late.remove(future)
            outcomes.append(future.result())
        for stream, _, _ in outcomes:
            stream.busy = False
        return outcomes

    def close(self) -> None:
        self._pool.shutdown()


def reported(error: Exception) -> StopwhenError:
    """What a job's reader is told of a failure. One that was not foreseen is logged too."""
    if isinstance(error, StopwhenError):
        return error
    logger.error("a request failed in the step loop", exc_info=error)
    return StopwhenError(f"sampling failed: {error}")


def _run(stream: JobStream, work: Iterator[Step]) -> Outcome:
    steps: list[Step] = []
    began = time.thread_time()
    try:
        for step in work:
            steps.append(step)
            if stream.cancelled:
                break
    except Exception as error:
        return stream, steps, reported(error)
    is_slow = time.thread_time() - began > _SLOW_SECONDS * (len(steps) or 1)
    stream.has_thread = is_slow or stream.job.may_be_slow
    return stream, steps, None
