"""Tracking any number of text rules in one pass."""

from __future__ import annotations

from collections.abc import Sequence

from stopwhen.rules.aho_corasick import Automaton
from stopwhen.rules.options import Resolved
from stopwhen.rules.watching.buffer import Buffer
from stopwhen.rules.watching.trackers import Hit, Task


class TextTracker:
    """Finds the first of several texts. Their leaves agree on `keep`, `scope` and `action`."""

    def __init__(self, automaton: Automaton, leaves: Sequence[Resolved], task: Task) -> None:
        self._automaton = automaton
        self._leaves = leaves
        self._strict = task.strict
        self._cutting = task.decisive and leaves[0].cuts
        self._hit: Hit | None = None
        self._begin(task.buffer, task.position)

    def _begin(self, buffer: Buffer, position: int) -> None:
        self.held = 0
        self._buffer = buffer
        self._position = position
        self._state = 0
        self._reading = self._leaves[0].reads(buffer.part)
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
            state += edges[state].get(character, 0)
            if endings[state] and self._settle(endings[state], position):
                return self._hit
        self._state = state
        if self._cutting:
            is_over = buffer.closed and not buffer.withholds(self._leaves[0])
            self.held = 0 if is_over else automaton.pending[state]
        return None

    def _settle(self, indexes: Sequence[int], end: int) -> bool:
        protected = self._buffer.protects(end, self._leaves[0])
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
