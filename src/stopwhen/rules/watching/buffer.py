"""The text and tokens that trackers read."""

from __future__ import annotations

import io
from dataclasses import dataclass, field

from stopwhen.errors import RequestError
from stopwhen.formats import Part, Place
from stopwhen.rules.limits import MAX_REREAD_LENGTH, MAX_SEARCHES
from stopwhen.rules.regex import WorkBudget

#: A long piece is shown to the trackers this many characters at a time, so that a search which
#: starts again after each match has little to go over twice.
STRIDE = 128


@dataclass(slots=True)
class Budget:
    """What one reply has spent on starting searches again, and on its regexes together."""

    searches: int = 0
    reread: int = 0
    regex_work: WorkBudget = field(default_factory=WorkBudget)

    def charge(self, backlog: int) -> None:
        """Pay for one search that begins `backlog` characters before the present."""
        self.searches += 1
        self.reread += max(0, backlog - STRIDE)
        if self.searches > MAX_SEARCHES:
            raise RequestError(
                f"the rules started more than {MAX_SEARCHES} searches (MAX_SEARCHES); "
                "use fewer rules or a lower count",
                param="stop_when",
            )
        if self.reread > MAX_REREAD_LENGTH:
            raise RequestError(
                f"the rules had to catch up on more than {MAX_REREAD_LENGTH} characters "
                "(MAX_REREAD_LENGTH); use fewer rules, or patterns that are settled sooner",
                param="stop_when",
            )


class Buffer:
    """The text and tokens of one part of a reply.

    Positions count its characters, from the first of its forced start.

    Attributes:
        place: Where its text begins, if that is raw and so may have thinking in it.
        total: How many characters have arrived.
        length: How many of them trackers may read.
        latest: The text from `previous` to `length`, which is all that most reads need.
        forced: Where the forced start ends.
        protected: Where the forced start and the first `min_tokens` tokens end, so far.
        protecting: Whether the last piece was among those tokens.
        closed: Whether `length` is the end of the part.
        token_ends: For each token, the position at which its piece ends.
    """

    def __init__(self, part: Part, start: str, budget: Budget, place: Place = "opening") -> None:
        self.place = place
        self.part = part
        self.budget = budget
        # Appending to a str would copy all of it for each token.
        self.io = io.StringIO(newline="")
        self.total = self.forced = self.protected = self.io.write(start)
        self.previous = self.length = 0
        self.latest = ""
        self.protecting = False
        self.closed = False
        self.token_ends: list[int] = []
        self.token_ids: list[int] = []
        self.logprobs: list[float] = []

    def read(self, start: int, end: int) -> str:
        """The text between two positions."""
        if start >= end:
            return ""
        self.io.seek(start)
        text = self.io.read(end - start)
        self.io.seek(self.total)
        return text

    def reveal(self) -> None:
        """Let trackers read another stride of what has arrived."""
        self.previous = self.length
        self.length = min(self.total, self.length + STRIDE)
        self.latest = self.read(self.previous, self.length)
