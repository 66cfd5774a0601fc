"""Exact cycles, of any characters: the same text again and again, back to back."""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from operator import itemgetter
from typing import NamedTuple

from stopwhen.rules.loop.limits import MAX_LOOP_PERIOD

#: Characters in a block, the unit in which text is read.
BLOCK = 8

#: Characters that must agree with an earlier place before the distance to it is tried as a period.
PROBE = 64

#: Of three blocks, each stretch as long as two that ends in the last.
_shifted_pairs = itemgetter(*(slice(shift, shift + 2 * BLOCK) for shift in range(1, BLOCK + 1)))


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

    def read(self, blocks: str) -> None:
        latest, position, pairs, ends = self._latest, self._position, self._pairs, self._ends
        is_new = ends.keys().isdisjoint
        for index in range(0, len(blocks), BLOCK):
            latest = latest[-2 * BLOCK :] + blocks[index : index + BLOCK]
            if position > 2 * BLOCK and is_new(_shifted_pairs(latest)):
                self.suspect = position - 2 * BLOCK
            position += BLOCK

            pair = latest[-2 * BLOCK :]
            pairs.append(pair)
            ends[pair] = position
            if (reach := len(pairs) * BLOCK - BLOCK) > MAX_LOOP_PERIOD:
                oldest = pairs.popleft()
                if ends[oldest] == position - reach:
                    del ends[oldest]
        self._latest, self._position = latest, position
