"""Follows a text through a grammar: a forced start, or the reply so far after a retry."""

from __future__ import annotations

import time
from collections import deque
from typing import NamedTuple

from stopwhen.grammar.limits import MAX_FOLLOW_SECONDS_PER_BYTE, MAX_KEPT_PLACES
from stopwhen.grammar.meter import Meter
from stopwhen.grammar.parser import Parser
from stopwhen.threads import checkpoint

#: Bytes before the end of a text at which its place is kept, as a retry may go back that far.
_MARGIN = 256


#: Seconds with the GIL held, after which other threads are left as long again.
_LONG_STEP = 0.005


class _Place(NamedTuple):
    origin: Parser
    text: bytes
    parser: Parser


class Follower:
    """Keeps its place in the latest long texts, so that many retries take linear time in all.

    It is safe to use from any thread.
    """

    def __init__(self) -> None:
        self._places: deque[_Place] = deque(maxlen=MAX_KEPT_PLACES)

    def follow(self, origin: Parser, text: bytes, meter: Meter) -> tuple[Parser, int]:
        """A copy of the parser, moved past as much of a text as fits, and the bytes in that."""
        known = (e for e in self._places.copy() if e.origin is origin and text.startswith(e.text))
        place = max(known, key=lambda each: len(each.text), default=_Place(origin, b"", origin))
        parser, reached = place.parser.copy(meter.param), len(place.text)
        keeps = len(text) - reached > 2 * _MARGIN and not origin.minds_spelling
        meter.start()
        for size in parser.accept_text(text[reached:]):
            reached += size
            if keeps and reached >= len(text) - _MARGIN:
                self._places.append(_Place(origin, text[:reached], parser.copy(meter.param)))
                keeps = False
            meter.charge(size * MAX_FOLLOW_SECONDS_PER_BYTE)
            if meter.last > _LONG_STEP:
                time.sleep(meter.last)
            checkpoint()
        return parser, reached
