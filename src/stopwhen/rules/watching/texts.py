"""Tracking any number of text rules in one pass, with an Aho-Corasick automaton."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from weakref import WeakValueDictionary

from stopwhen.rules.watching.buffer import Buffer
from stopwhen.rules.watching.trackers import Hit, Resolved, Task


class Automaton:
    """A trie of texts. A state is the longest end of the input that begins one of them.

    Attributes:
        edges: For each state, the state that a character leads to.
        fallbacks: The state of its longest proper suffix, to try when no edge fits.
        endings: The indexes of the texts that end there, longest first.
        pending: How many of its characters a longer match could still use.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        self.lengths = [len(text) for text in texts]
        self.edges: list[dict[str, int]] = [{}]
        self.endings: list[tuple[int, ...]] = [()]
        self.pending = [0]
        for index, text in enumerate(texts):
            self.endings[self._insert(text)] += (index,)
        self.fallbacks = [0] * len(self.edges)
        self._link()
        self.initials = frozenset(self.edges[0])

    def _insert(self, text: str) -> int:
        state = 0
        for depth, character in enumerate(text, 1):
            state = self.edges[state].setdefault(character, len(self.edges))
            if state == len(self.edges):
                self.edges.append({})
                self.endings.append(())
                self.pending.append(depth)
        return state

    def _link(self) -> None:
        queue = deque(self.edges[0].values())
        while queue:
            state = queue.popleft()
            self.endings[state] += self.endings[self.fallbacks[state]]
            if not self.edges[state]:
                self.pending[state] = self.pending[self.fallbacks[state]]
            for character, child in self.edges[state].items():
                fallback = self.fallbacks[state]
                while fallback and character not in self.edges[fallback]:
                    fallback = self.fallbacks[fallback]
                self.fallbacks[child] = self.edges[fallback].get(character, 0)
                queue.append(child)


# Weak, so that the rows of a batch share an automaton and nothing outlives the last of them.
_automata: WeakValueDictionary[tuple[str, ...], Automaton] = WeakValueDictionary()


def automaton_for(texts: tuple[str, ...]) -> Automaton:
    """The automaton of these texts, shared with any reply that is using the same ones."""
    return _automata.get(texts) or _automata.setdefault(texts, Automaton(texts))


class TextTracker:
    """Finds the first of several texts. Their leaves agree on `keep` and `scope`."""

    def __init__(self, automaton: Automaton, leaves: Sequence[Resolved], task: Task) -> None:
        self._automaton = automaton
        self._leaves = leaves
        self._strict = task.strict
        self._cutting = task.decisive and not leaves[0].keep
        self._hit: Hit | None = None
        self._begin(task.buffer, task.position)

    def _begin(self, buffer: Buffer, position: int) -> None:
        self.held = 0
        self._buffer = buffer
        self._position = position
        self._state = 0
        self._reading = self._leaves[0].reads(buffer)
        # A text's next match begins after its skipped one, as it would if it were alone.
        self._skipped_to: dict[int, int] = {}
        buffer.budget.charge(buffer.length - position if position else buffer.forced)

    def enter(self, buffer: Buffer) -> None:
        self._begin(buffer, 0)

    def advance(self) -> Hit | None:
        if not self._reading:
            return self._hit
        buffer, automaton, state = self._buffer, self._automaton, self._state
        position, self._position = self._position, buffer.length
        text = (
            buffer.latest if position == buffer.previous else buffer.read(position, buffer.length)
        )
        if not state and automaton.initials.isdisjoint(text):
            return None
        edges, endings = automaton.edges, automaton.endings
        for character in text:
            position += 1
            while state and character not in edges[state]:
                state = automaton.fallbacks[state]
            state = edges[state].get(character, 0)
            if endings[state] and self._settle(endings[state], position):
                return self._hit
        self._state = state
        if self._cutting:
            self.held = automaton.pending[state]
        return None

    def _settle(self, indexes: Sequence[int], end: int) -> bool:
        protected = end <= self._buffer.protected
        for index in indexes:
            self._buffer.budget.charge(0)
            start = end - self._automaton.lengths[index]
            if start < self._skipped_to.get(index, 0):
                continue
            if protected and self._strict:
                self._skipped_to[index] = end
                continue
            leaf = self._leaves[index]
            self._hit = Hit(end, start, leaf.order, end, start, protected, leaf)
            self._reading = False
            return True
        return False
