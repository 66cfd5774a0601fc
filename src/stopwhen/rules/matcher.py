"""What a rule that reads text has to provide."""

from __future__ import annotations

from typing import Literal, NamedTuple, Protocol

FinishReason = Literal["stop", "length"]


class Match(NamedTuple):
    """A match that no further text could change.

    Positions count characters from the first one that the matcher was fed.

    Attributes:
        start: Where the match begins.
        end: Where it ends. It is never empty.
        settled: How many characters it took to be sure, so at least `end`.
        cut: Where to cut if the match is dropped, when a matcher that caps what it holds has
            already let `start` go. It must not depend on how the text was divided into pieces.
        finish_reason: `length` if the match shows that the reply is unfinished.
    """

    start: int
    end: int
    settled: int
    cut: int | None = None
    finish_reason: FinishReason = "stop"


class Matcher(Protocol):
    """The search for one match in one stream.

    A matcher is dropped once it has returned a match. To find the next, the watcher makes a new
    one and feeds it from that match's end, so making one should be cheap. A matcher that runs into
    a limit raises `RequestError`. Where a reply acts, `watching.forking.fork` copies it.
    """

    @property
    def held(self) -> int:
        """How many of the last characters read might yet be cut. A plain attribute is fastest.

        If the matcher is `cutting`, they run from the earliest possible start of the match;
        otherwise from its earliest possible end, which is nearly always the present.
        """

    def feed(self, text: str, /) -> Match | None:
        """Read more text, never empty, and return the match if this settles it."""

    def finish(self) -> Match | None:
        """Return the match that the end of the stream settles, if there is one."""
