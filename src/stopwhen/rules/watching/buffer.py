"""The text and tokens that trackers read."""

from __future__ import annotations

import io
from bisect import bisect_left
from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Literal

from stopwhen.errors import RequestError
from stopwhen.formats import Part, Place
from stopwhen.rules.limits import MAX_REREAD_LENGTH, MAX_SEARCHES
from stopwhen.rules.loop import Loop
from stopwhen.rules.options import Resolved
from stopwhen.rules.output import Output
from stopwhen.rules.regex import WorkBudget

#: A long piece is shown to the trackers this many characters at a time, so that a search which
#: starts again after each match has little to go over twice.
STRIDE = 128

#: Why a part has no more text: the model ended it, tokens or time ran out, or another part began.
Ending = Literal["end", "cut", "interrupted"]


@dataclass(slots=True)
class Budget:
    """What one reply has spent on starting searches again, and on its regexes together.

    Attributes:
        tests: What asks each function and expression, by its `order`. It keeps its own account.
    """

    searches: int = 0
    reread: int = 0
    regex_work: WorkBudget = field(default_factory=WorkBudget)
    tests: dict[int, Callable[[Output], bool | Awaitable[bool]]] = field(default_factory=dict)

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
        inserted: Where each inserted text begins and ends.
        closed: Why `length` is the end of the part, once it is.
        eos: How many of its last characters spell the EOS token, for a rule that names that.
        base: Added to a position, it gives one that is past all those of the earlier parts.
        token_ends: For each token, the position at which its piece ends.
    """

    def __init__(self, part: Part, start: str, budget: Budget, place: Place = "opening") -> None:
        self.place = place
        self.part = part
        self.budget = budget
        # Appending to a str would copy all of it for each token.
        self.io = io.StringIO()
        self.total = self.forced = self.protected = self.io.write(start)
        self.previous = self.length = 0
        self.latest = ""
        self.protecting = False
        self.inserted: tuple[tuple[int, int], ...] = ()
        self.closed: Ending | None = None
        self.eos = self.base = 0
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

    def protects(self, end: int, leaf: Resolved) -> bool:
        """Whether a match that ends here cannot fire. `min_tokens` holds off only a stop."""
        if leaf.is_operators or not leaf.rule.protectable:
            return False
        if end <= (self.protected if leaf.action == "stop" else self.forced):
            return True
        before = bisect_left(self.inserted, (end,))
        return before > 0 and end <= self.inserted[before - 1][1]

    def past_inserts(self, position: int) -> int:
        """The first position, from this one on, at which no inserted text begins or goes on."""
        for start, end in self.inserted[max(0, bisect_left(self.inserted, (position,)) - 1) :]:
            if start > position:
                break
            position = max(position, end)
        return position

    def withholds(self, leaf: Resolved) -> bool:
        """Whether the beginning of a match is dropped, where the part has ended in one.

        Otherwise `max_tokens` would show all but the last token of what the operator hides.
        """
        return self.closed == "cut" and leaf.is_operators and not isinstance(leaf.rule, Loop)

    @property
    def tokens(self) -> tuple[int, int, int]:
        """The lengths of its lists of tokens, for `detached`."""
        return len(self.token_ends), len(self.token_ids), len(self.logprobs)

    def detached(self, tokens: tuple[int, int, int]) -> Buffer:
        """From a shallow copy, a buffer without what the original has been given since."""
        own, (ends, ids, logprobs) = copy(self), tokens
        own.io = io.StringIO()
        own.io.write(self.io.getvalue()[: self.total])
        own.token_ends, own.token_ids = self.token_ends[:ends], self.token_ids[:ids]
        own.logprobs = self.logprobs[:logprobs]
        return own

    def reveal(self) -> None:
        """Let trackers read another stride of what has arrived."""
        self.previous = self.length
        self.length = min(self.total, self.length + STRIDE)
        self.latest = self.read(self.previous, self.length)
