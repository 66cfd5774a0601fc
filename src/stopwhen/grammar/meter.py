"""A bound on the processor time that a grammar takes, which llguidance's own limits are not.

It counts a parser's items, and in an ambiguous grammar each costs more the longer the text is.
"""

from __future__ import annotations

import time

from stopwhen.errors import RequestError
from stopwhen.grammar import limits

#: The `code` of the error.
TOO_COSTLY = "grammar_too_costly"

#: The seconds that count of a lone slow step, which may have built an index or collected garbage.
_LONE_STEP = 0.05


class Meter:
    """A token bucket of seconds, of whichever thread does the work.

    Args:
        limit: The name of the limit that is the bucket's size.

    Attributes:
        last: The seconds that the latest step took.
    """

    def __init__(self, limit: str, param: str) -> None:
        self._limit, self.param = limit, param
        self._left = self._size = float(getattr(limits, limit))
        self.last = self._since = 0.0

    def start(self) -> None:
        self._since = time.thread_time()

    def charge(self, earned: float) -> None:
        """Take out the time since the start, or the last charge, and put some seconds back."""
        now = time.thread_time()
        spent = min(now - self._since, max(_LONE_STEP, 4 * self.last))
        self._left = min(self._left - spent + earned, self._size)
        self.last, self._since = now - self._since, now
        if self._left < 0:
            raise RequestError(
                f"the grammar takes more time than {self._limit} ({self._size:g}) allows; "
                "make it less ambiguous",
                param=self.param,
                code=TOO_COSTLY,
            )
