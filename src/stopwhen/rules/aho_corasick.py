"""An Aho-Corasick automaton, which finds any number of texts in one pass."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from weakref import WeakValueDictionary

from stopwhen.threads import checkpoint


class Automaton:
    """A trie of texts. A state is the longest end of the input that begins one of them.

    Attributes:
        edges: For each state, how far on the state is that a character leads to. Most have one
            edge, to the next, and so can share their table.
        fallbacks: The state of its longest proper suffix, to try when no edge fits.
        endings: The indexes of the texts that end there, longest first.
        pending: How many of its characters a longer match could still use.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        self.lengths = [len(text) for text in texts]
        self.edges: list[dict[str, int]] = [{}]
        self.endings: list[tuple[int, ...]] = [()]
        self.pending = [0]
        shared: dict[str, dict[str, int]] = {}
        for index, text in enumerate(texts):
            checkpoint()
            self.endings[self._insert(text, shared)] += (index,)
        self.fallbacks = [0] * len(self.edges)
        self._link()
        self.initials = frozenset(self.edges[0])

    def _insert(self, text: str, shared: dict[str, dict[str, int]]) -> int:
        edges, state, depth = self.edges, 0, 0
        while depth < len(text) and (step := edges[state].get(text[depth])):
            state, depth = state + step, depth + 1
        if depth == len(text):
            return state
        if len(edges[state]) < 2:
            edges[state] = edges[state].copy()
        edges[state][text[depth]] = len(edges) - state
        edges += [
            shared.get(each) or shared.setdefault(each, {each: 1}) for each in text[depth + 1 :]
        ]
        edges.append({})
        self.endings += [()] * (len(text) - depth)
        self.pending += range(depth + 1, len(text) + 1)
        return len(edges) - 1

    def _link(self) -> None:
        edges, fallbacks, endings = self.edges, self.fallbacks, self.endings
        queue = deque(edges[0].values())
        while queue:
            state = queue.popleft()
            if not state % 1_024:
                checkpoint()
            suffix = fallbacks[state]
            endings[state] += endings[suffix]
            if not edges[state]:
                self.pending[state] = self.pending[suffix]
            for character, step in edges[state].items():
                fallback = suffix
                while fallback and character not in edges[fallback]:
                    fallback = fallbacks[fallback]
                fallbacks[state + step] = fallback + edges[fallback].get(character, 0)
                queue.append(state + step)


# Weak, so that the rows of a batch share an automaton and nothing outlives the last of them.
_automata: WeakValueDictionary[tuple[str, ...], Automaton] = WeakValueDictionary()


def automaton_for(texts: tuple[str, ...]) -> Automaton:
    """The automaton of these texts, shared with any reply that is using the same ones."""
    return _automata.get(texts) or _automata.setdefault(texts, Automaton(texts))
