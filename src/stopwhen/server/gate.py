"""Spreads a burst of requests over the turns of the event loop, fairly between clients."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Hashable
from time import perf_counter

from stopwhen.server import limits

#: Each such stretch of a turn lets one more request begin in the next, so that a loop busy with
#: streams still takes requests on. It is longer than a set-up, so a burst keeps no turn long.
_SECONDS_A_START = 0.004


class Gate:
    """Lets a few requests begin in each turn, and takes them from one client after another.

    Setting a request up takes the loop a millisecond or two. Hundreds at once would stall every
    stream and `/health`, and put each other client at the back of the line.
    """

    def __init__(self) -> None:
        self._lines: dict[Hashable, deque[asyncio.Future[None]]] = {}
        self._begun = 0  # In this turn.
        self._first_began = 0.0

    async def wait(self, client: Hashable) -> None:
        if not self._begun:
            self._count()
            return
        turn = asyncio.get_running_loop().create_future()
        self._lines.setdefault(client, deque()).append(turn)
        await turn

    def _count(self) -> None:
        if not self._begun:
            asyncio.get_running_loop().call_soon(self._next_turn)
            self._first_began = perf_counter()
        self._begun += 1

    def _next_turn(self) -> None:
        earned = int((perf_counter() - self._first_began) / _SECONDS_A_START)
        self._begun, allowed = 0, min(1 + earned, limits.MAX_STARTS_PER_TURN)
        while self._lines and self._begun < allowed:
            client = next(iter(self._lines))
            line = self._lines.pop(client)
            if not (turn := line.popleft()).cancelled():
                turn.set_result(None)
                self._count()
            if line:
                self._lines[client] = line
