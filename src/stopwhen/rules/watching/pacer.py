"""Keeps the rules of one request from holding up an event loop."""

from __future__ import annotations

from time import perf_counter

from stopwhen.rules.watching.queries import Query

#: Seconds that they may take in one turn of the loop.
SLICE = 0.002


class Pacer:
    """The time that some readers have taken, together, since they last let other work run.

    Attributes:
        spent: In seconds. A reader adds to it, and past `SLICE` asks for a `pause` instead.
    """

    def __init__(self) -> None:
        self.spent = 0.0
        self._turn = 0
        self._resumed = perf_counter()

    def pause(self) -> Query:
        """Wait for the loop's next turn, if there is a loop. Others may use that one up first."""
        turn = self._turn

        def resume(_: object) -> None:
            if turn == self._turn:
                self.spent, self._turn, self._resumed = 0.0, turn + 1, perf_counter()

        is_busy = perf_counter() - self._resumed < 2 * self.spent
        return Pause(lambda: is_busy and self, lambda: False, resume)


class Pause(Query):
    """A query that only gives the event loop a turn.

    `call` returns the pacer if it is busy: its rules took over half the time since its last pause.
    Each busy pacer sleeps one `SLICE` for every other, so together they cost about as much as one.
    """

    async def run_async(self) -> None:
        import asyncio

        if not (pacer := self.call()):
            await asyncio.sleep(0)
        else:
            _busy_pacers.add(pacer)
            try:
                await asyncio.sleep(SLICE * (len(_busy_pacers) - 1))
            finally:
                _busy_pacers.discard(pacer)
        self.answer(None)


_busy_pacers: set[object] = set()
