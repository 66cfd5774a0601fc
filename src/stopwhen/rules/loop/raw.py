"""Loops in raw text, such as a completion, which may have its thinking still in it."""

from __future__ import annotations

from collections.abc import Callable

from stopwhen.formats import THINK, Piece, Place, Splitter
from stopwhen.rules.matcher import Match, Matcher


class RawTextMatcher:
    """A `Matcher` that gives the thinking and the answer one of their own each, as a chat does.

    Args:
        new_matcher: Makes a matcher, given whether it is for thinking.
        place: Where the text begins.
    """

    def __init__(self, new_matcher: Callable[[bool], Matcher], place: Place) -> None:
        self.held = 0
        self._new_matcher = new_matcher
        self._splitter: Splitter | None = Splitter(THINK, place)
        self._matcher = new_matcher(place == "reasoning")
        self._base = self._position = 0

    def feed(self, text: str, /) -> Match | None:
        if splitter := self._splitter:
            match = self._read(splitter.feed(text))
            unsplit = len(splitter.held)
        else:
            match, unsplit = self._matcher.feed(text), 0
        self.held = self._matcher.held + unsplit
        return match and self._shifted(match)

    def finish(self) -> Match | None:
        match = self._read(self._splitter.flush()) if self._splitter else None
        return match and self._shifted(match)

    def _read(self, pieces: list[Piece]) -> Match | None:
        for kind, text, _ in pieces:
            self._position += len(text)
            if kind in ("opener", "closer"):
                self._matcher, self._base = self._new_matcher(kind == "opener"), self._position
            elif match := self._matcher.feed(text):
                return match
            if kind == "answer":  # The rest is answer too.
                self._splitter = None
        return None

    def _shifted(self, match: Match) -> Match:
        start, end, settled = (self._base + place for place in match[:3])
        cut = None if match.cut is None else self._base + match.cut
        return match._replace(start=start, end=end, settled=settled, cut=cut)
