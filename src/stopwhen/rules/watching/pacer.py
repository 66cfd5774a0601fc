"""Keeps the rules of one request from holding up an event loop."""

from __future__ import annotations

from stopwhen.rules.watching.queries import Query

#: Seconds that they may take in one turn of the loop. What one has begun, it finishes.
SLICE = 0.002


class Pacer:
    """The time that some readers have taken, together, since they last let other work run.

    Attributes:
        spent: In seconds. A reader adds to it, and past `SLICE` asks for a `pause` instead.
    """

    def __init__(self) -> None:
        self.spent = 0.0
        self._turn = 0

    def pause(self) -> Query:
        """Wait for the loop's next turn, if there is a loop. Others may use that one up first."""
        turn = self._turn

        def resume(_: object) -> None:
            if turn == self._turn:
                self.spent, self._turn = 0.0, turn + 1

        return Pause(lambda: True, lambda: False, resume)


class Pause(Query):
    """A query that only gives the event loop a turn."""

    async def run_async(self) -> None:
        import asyncio

        await asyncio.sleep(0)
        self.answer(None)
