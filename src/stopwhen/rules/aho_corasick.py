"""An Aho-Corasick automaton, which finds any number of texts in one pass."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from weakref import WeakValueDictionary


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
