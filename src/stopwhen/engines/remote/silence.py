"""Times how long a server keeps each request waiting."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Answer = TypeVar("Answer")


class SilenceError(Exception):
    """The server kept a request waiting for too long."""


class Watchdog:
    """The time-outs of all the requests to one server.

    A server tells nothing to the requests in its queue. So one that has heard nothing yet is not
    timed out while the server answers others, unless those came a whole time-out later than it.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.watches: set[Watch] = set()

    @contextmanager
    def watching(self) -> Iterator[Watch]:
        watch = Watch(self)
        self.watches.add(watch)
        try:
            yield watch
        finally:
            watch.stop()
            self.watches.discard(watch)
            for other in self.watches:
                if other.is_queued:
                    other.wait_behind(watch)


class Watch:
    """The time-out of one request. It has one timer, which is moved only when it rings.

    Attributes:
        heard: When the server last sent something of the answer, which a comment is not.
        is_paused: Whether the reader is keeping the server waiting, which is not its fault.
        interrupt: Ends the wait that is under way.
    """

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._loop = asyncio.get_running_loop()
        self._sent = self._since = self._loop.time()
        self._timer = self._loop.call_later(watchdog.seconds, self._check)
        self._expired = False
        self._readings = 0
        self.heard = 0.0
        self.is_paused = False
        self.interrupt: Callable[[], object] = lambda: None

    @property
    def is_queued(self) -> bool:
        """Whether its turn may be yet to come. Some servers open the stream before then."""
        return self._readings < 2

    def resume(self) -> None:
        """Start the clock again, after the reader has taken what the server sent."""
        self.is_paused, self.heard = False, self._loop.time()
        self._readings += 1

    async def wait_for(self, answer: Awaitable[Answer]) -> Answer:
        """Await something that only a cancellation can interrupt."""
        task = asyncio.current_task()
        assert task
        self.interrupt = task.cancel
        try:
            return await answer
        except asyncio.CancelledError:
            if not self._expired:
                raise
            if hasattr(task, "uncancel"):  # Python 3.11 counts them.
                task.uncancel()
            raise SilenceError from None

    def wait_behind(self, other: Watch) -> None:
        if other._sent < self._sent + self._watchdog.seconds:
            heard = self._loop.time() if other.is_paused else other.heard
            self._since = max(self._since, heard)

    def stop(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        for other in self._watchdog.watches if self.is_queued else ():
            self.wait_behind(other)
        now = self._loop.time()
        due = (now if self.is_paused else max(self._since, self.heard)) + self._watchdog.seconds
        if due > now:
            self._timer = self._loop.call_at(due, self._check)
        else:
            self._expired = True
            self.interrupt()
