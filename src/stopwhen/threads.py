"""Runs work off the event loop, in such a way that it ends with its request and shares the GIL.

A thread cannot be interrupted, so code whose cost a client controls calls `checkpoint` as it goes.
"""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")

#: Seconds for which work runs freely, and from then on, between two pauses.
_HEAD_START, _SLICE = 0.005, 0.002
#: The most seconds that are charged for one stretch between checkpoints.
_LONGEST = 0.02


class Abandoned(BaseException):
    """Nobody is waiting for this work any more. Like a cancellation, it is not to be caught."""


async def in_thread(
    work: Callable[..., Result], *arguments: Any, pool: Executor | None = None
) -> Result:
    """Like `asyncio.to_thread`, but cancelling it also ends the work, at its next checkpoint."""
    import asyncio  # Rules import this module, and those who only watch a stream never need it.

    job = _Job[Result]()
    run = contextvars.copy_context().run
    try:
        await asyncio.get_running_loop().run_in_executor(pool, run, job.run, work, arguments)
    except BaseException:
        job.abandon()
        raise
    return job.take()


def checkpoint() -> None:
    """Raise `Abandoned` if the work is no longer wanted, and pause it if it has had its share.

    It is cheap enough for an inner loop, and does nothing outside `in_thread`.
    """
    if (job := _current.get()) and time.monotonic() >= job.due:
        job.pause()


class _Job(Generic[Result]):
    """One call on a thread.

    Its outcome does not go through the future. An exception there would keep, by its traceback,
    the frames that keep the future, and so the whole request until the next full collection.
    """

    def __init__(self) -> None:
        self._abandoned = threading.Event()
        self.due = self._used = self._total = 0.0
        self._results: list[Result] = []
        self._errors: list[BaseException] = []

    def run(self, work: Callable[..., Result], arguments: tuple[Any, ...]) -> None:
        _current.set(self)
        self.due = time.monotonic() + _HEAD_START
        self._used = time.thread_time() + _HEAD_START
        try:
            self._results.append(work(*arguments))
        except BaseException as error:
            self._errors.append(error)
        finally:
            _long_jobs.discard(self)
            if self._abandoned.is_set():
                self._errors.clear()

    def abandon(self) -> None:
        self._abandoned.set()
        self._errors.clear()

    def take(self) -> Result:
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()

    def pause(self) -> None:
        """Sleep so that all long jobs together contend for the GIL about as one would."""
        _long_jobs.add(self)
        used = min(max(time.thread_time() - self._used, 0), _LONGEST)
        self._total += used
        # It does not give way to jobs that have had far more, so a brief one is soon done.
        rivals = sum(other._total <= 2 * self._total for other in _long_jobs.copy()) - 1
        if self._abandoned.wait(used * rivals):
            raise Abandoned
        self.due, self._used = time.monotonic() + _SLICE, time.thread_time()


_current = contextvars.ContextVar[_Job[Any] | None]("job", default=None)
_long_jobs: set[_Job[Any]] = set()
