"""Exact cycles, of any characters: the same text again and again, back to back."""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from typing import NamedTuple

from stopwhen.rules.loop.limits import MAX_LOOP_PERIOD

#: Characters in a block, the unit in which text is read.
BLOCK = 8

#: Characters that must agree with an earlier place before the distance to it is tried as a period.
PROBE = 64


class Cycle(NamedTuple):
    """The length of one copy, and that of all the text after the first copy."""

    period: int
    needless: int


def final_cycle(text: str, probe: int = PROBE) -> Cycle | None:
    """The cycle that `text` ends in, if its second copy is complete.

    Its period is the distance back to where the last `probe` characters last came. So a copy that
    has repeats of its own is only seen whole by a probe that is longer than they are.
    """
    earlier = text.rfind(text[-probe:], -MAX_LOOP_PERIOD - probe, -1)
    if earlier < 0:
        return None
    period = len(text) - probe - earlier
    if not text.endswith(text[-period:], 0, -period):
        return None

    def agrees_from(start: int) -> bool:
        return text.endswith(text[start : len(text) - period])

    first_copy = bisect_left(range(len(text) - period), True, key=agrees_from)
    return Cycle(period, len(text) - period - first_copy)


class Echoes:
    """Follows how far back the text has all come before, at a cost that does not grow with it.

    It remembers each pair of neighbouring blocks. A copy of three blocks' length covers one such
    pair, however it is aligned, and so does each block's worth of it after that.

    Attributes:
        suspect: The earliest position at which a copy that is still going can have begun.
    """

    def __init__(self) -> None:
        self.suspect = 0
        self._position = 0
        self._latest = ""
        self._pairs: deque[str] = deque()
        self._ends: dict[str, int] = {}

    def read(self, block: str) -> None:
        latest = self._latest = self._latest[-2 * BLOCK :] + block
        shifted = [latest[shift : shift + 2 * BLOCK] for shift in range(1, BLOCK + 1)]
        if self._ends.keys().isdisjoint(shifted):
            self.suspect = max(self._position - 2 * BLOCK, 0)
        self._position += BLOCK

        pair = latest[-2 * BLOCK :]
        self._pairs.append(pair)
        self._ends[pair] = self._position
        if (reach := len(self._pairs) * BLOCK - BLOCK) > MAX_LOOP_PERIOD:
            oldest = self._pairs.popleft()
            if self._ends[oldest] == self._position - reach:
                del self._ends[oldest]
