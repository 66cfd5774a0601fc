"""One search in one stream."""

from __future__ import annotations

from collections.abc import Callable

from stopwhen.errors import RequestError
from stopwhen.rules.matcher import Match
from stopwhen.rules.regex.automaton import END, NOW, Automaton, Edge, State
from stopwhen.rules.regex.budget import WorkBudget


class Unfinished(Exception):
    """A search has stopped short of the end of a text, since its shared budget needs a rest.

    Attributes:
        unread: How many of the text's last characters must be fed again.
    """

    def __init__(self, unread: int) -> None:
        self.unread = unread


class RegexMatcher:
    """A `Matcher` that walks a shared automaton, and keeps only a few positions of its own."""

    def __init__(
        self,
        automaton: Automaton,
        before: str,
        cutting: bool,
        budget: WorkBudget | None,
        blamed: Callable[[RequestError], RequestError],
    ) -> None:
        self.held = 0
        self._automaton = automaton
        self._cutting = cutting
        self._budget = budget or WorkBudget()
        # Whoever shares a budget out tells it of the pieces, and lets it rest.
        self._alone = budget is None
        self._blamed = blamed
        try:
            self._state = automaton.search_from(before, self._budget)
        except RequestError as error:
            raise blamed(error) from None
        self._places: tuple[int, ...] = ()
        self._position = 0

    def feed(self, text: str, /) -> Match | None:
        if self._alone:
            self._budget.arrive(len(text))
        state, position = self._state, self._position
        for character in text:
            try:
                state, keep, _ = state.edges[character]
            except KeyError:
                if self._budget.needs_rest and not self._alone:
                    unread = len(text) - (position - self._position)
                    self._state, self._position = state, position
                    raise Unfinished(unread) from None
                state, keep, _ = self._follow(state, character)
            if keep is not None:
                self._places = keep((*self._places, position))
                if state.settled:
                    return self._match(state, position + 1)
            position += 1
        self._state, self._position = state, position
        place = state.holds[self._cutting]
        self.held = 0 if place is None else position - self._places[place]
        return None

    def finish(self) -> Match | None:
        self.held = 0
        state, keep, _ = self._follow(self._state, END)
        if keep is None or not state.settled:
            return None
        self._places = keep((*self._places, self._position))
        return self._match(state, self._position)

    def _follow(self, state: State, character: str) -> Edge:
        try:
            return self._automaton.follow(state, character, self._budget)
        except RequestError as error:
            raise self._blamed(error) from None

    def _match(self, state: State, position: int) -> Match:
        end = position if state.ends[0] == NOW else self._places[state.ends[0]]
        return Match(self._places[state.starts[0]], end, position)
