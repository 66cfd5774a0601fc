"""Choose the parts of a grammar that llguidance may match whole, as lexemes.

A mask inside a lexeme takes microseconds; one through the parser, a character at a time, takes
milliseconds. But the lexer is greedy and never goes back: in `[a-z]+ "s"` a lexeme for `[a-z]+`
swallows the "s". Greed loses nothing if, whenever some lexeme may have ended, no byte can both
begin the next lexeme and continue an open one.

So start from the largest regular parts, look for such bytes, and break up the lexemes that would
swallow them until there are none. Single characters always pass. The search runs over an automaton
that allows more than the grammar does (it forgets counts, callers, and all but the first byte of
a character), so it may break up a lexeme needlessly, but never keeps a wrong one.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from stopwhen.grammar.graph import (
    Character,
    Either,
    Json,
    Lexeme,
    Node,
    Ranges,
    Series,
    Times,
    Token,
    Unordered,
    walk,
)
from stopwhen.grammar.limits import MAX_PROOF_STEPS
from stopwhen.threads import checkpoint

# llguidance recurses through a lexeme on the native stack.
_TALLEST_LEXEME = 100

# No character begins with this byte, so it stands for what is not text.
_NOT_TEXT = 1 << 0xFF


def choose(root: Node) -> set[Node]:
    """The nodes that are a lexeme wherever the parser meets them. May regroup the graph."""
    whole = _regular_nodes(root)
    budget = _Budget()
    try:
        while root not in whole and (greedy := _Automaton(root, whole, budget).greedy_lexemes()):
            whole -= greedy
    except _OverBudget:
        return {node for node in whole if isinstance(node, Character)}
    return whole


def _regular_nodes(root: Node) -> set[Node]:
    """Nodes without recursion, tokens or JSON. Regular neighbours are grouped into new ones."""
    heights: dict[Node, int] = {}

    def grouped(kind: type[Node], parts: list[Node]) -> list[Node]:
        if len(parts) < 2:
            return parts
        group = kind(parts)
        heights[group] = _TALLEST_LEXEME
        return [group]

    for node in list(walk(root)):
        checkpoint()
        height = 1 + max((heights.get(part, _TALLEST_LEXEME) for part in node.parts), default=0)
        if height <= _TALLEST_LEXEME and not isinstance(node, Token | Json | Lexeme | Unordered):
            heights[node] = height
        elif isinstance(node, Either):
            others = [part for part in node.parts if part not in heights]
            node.parts = grouped(Either, [part for part in node.parts if part in heights]) + others
        elif isinstance(node, Series):
            runs = itertools.groupby(node.parts, heights.__contains__)
            node.parts = [
                part
                for regular, run in runs
                for part in (grouped(Series, list(run)) if regular else run)
            ]
    return set(heights)


class _OverBudget(Exception):
    pass


class _Budget:
    left = MAX_PROOF_STEPS

    def spend(self, steps: int) -> None:
        checkpoint()
        self.left -= steps
        if self.left < 0:
            raise _OverBudget


class _Edge(NamedTuple):
    first_bytes: int  # a bit for each
    target: int
    lexeme: Node


class _Automaton:
    """Thompson's construction, in which every edge knows its lexeme."""

    def __init__(self, root: Node, whole: set[Node], budget: _Budget) -> None:
        self.budget = budget
        self.states = itertools.count()
        self.edges: defaultdict[int, list[_Edge]] = defaultdict(list)
        self.jumps: defaultdict[int, list[int]] = defaultdict(list)
        self.lexeme_ends: set[int] = set()
        self.onward: dict[int, tuple[list[_Edge], list[_Edge]]] = {}

        # Parser nodes are built once and shared by their callers. Inside a lexeme all is copied.
        shared = {root: (next(self.states), next(self.states))}
        self.start = shared[root][0]
        todo: list[tuple[Node, int, int, Node | None]] = [(root, *shared[root], None)]
        while todo:
            node, entry, end, lexeme = todo.pop()
            budget.spend(2 + len(node.parts))
            if lexeme is None and node in whole:
                lexeme = node
                self.lexeme_ends.add(end)
            for part, before, after in self.connect(node, entry, end, lexeme or node):
                if lexeme and isinstance(part, Character):
                    self.edges[before].append(_Edge(_first_bytes(part.ranges), after, lexeme))
                    continue
                if lexeme:
                    todo.append((part, before, after, lexeme))
                    continue
                if part not in shared:
                    shared[part] = (next(self.states), next(self.states))
                    todo.append((part, *shared[part], None))
                self.jumps[before].append(shared[part][0])
                self.jumps[shared[part][1]].append(after)

    def connect(self, node: Node, entry: int, end: int, owner: Node) -> list[tuple[Node, int, int]]:
        """Join two states by a node, and say between which states its parts go."""
        match node:
            case Character():
                self.edges[entry].append(_Edge(_first_bytes(node.ranges), end, owner))
            case Token():
                self.edges[entry].append(_Edge(_NOT_TEXT, end, owner))
                self.lexeme_ends.add(end)
            case Json():
                self.edges[entry].append(_Edge(_JSON_OPENINGS, end, owner))
                self.lexeme_ends.add(end)
            case Lexeme():
                self.edges[entry].append(_Edge(_openings(node.wanted[0]), end, owner))
                self.lexeme_ends.add(end)
            case Unordered(parts=[separator, *members]):
                before, after = next(self.states), next(self.states)
                self.jumps[entry].append(before)
                self.jumps[after].append(end)
                return [(separator, after, before), *((each, before, after) for each in members)]
            case Either():
                return [(part, entry, end) for part in node.parts]
            case Times():
                before, after = next(self.states), next(self.states)
                self.jumps[entry] += [before] if node.least else [before, end]
                self.jumps[after] += [end] if node.most == 1 else [end, before]
                return [(node.parts[0], before, after)]
            case Series(parts=[]):
                self.jumps[entry].append(end)
            case _:
                joints = [entry, *itertools.islice(self.states, len(node.parts) - 1), end]
                return list(zip(node.parts, joints, joints[1:], strict=False))
        return []

    def greedy_lexemes(self) -> set[Node]:
        """Visit every set of states that some text leads to."""
        greedy: set[Node] = set()
        seen: set[frozenset[int]] = set()
        todo = self.successors(self.reach([self.start], across=True)[0])
        while todo:
            states = todo.pop()
            if len(states) == 1:
                states = frozenset([self.past_fixed_text(*states)])
            if states in seen:
                continue
            seen.add(states)
            continuing: set[_Edge] = set()
            beginning: set[_Edge] = set()
            for state in states:
                if state not in self.onward:
                    inside, ends = self.reach([state], across=False)
                    self.onward[state] = inside, self.reach(ends, across=True)[0]
                inside, outside = self.onward[state]
                self.budget.spend(1 + len(inside) + len(outside))
                continuing.update(inside)
                beginning.update(outside)
            contested = functools.reduce(operator.or_, (edge.first_bytes for edge in beginning), 0)
            greedy.update(edge.lexeme for edge in continuing if edge.first_bytes & contested)
            todo += self.successors(continuing | beginning)
        return greedy

    def past_fixed_text(self, state: int) -> int:
        """Go on while there is one way only, inside a lexeme: nothing is contested there."""
        while state not in self.lexeme_ends and state not in self.jumps:
            self.budget.spend(1)
            match self.edges.get(state):
                case [only]:
                    state = only.target
                case _:
                    break
        return state

    def reach(self, states: list[int], *, across: bool) -> tuple[list[_Edge], list[int]]:
        """The edges that jumps lead to, and the lexeme ends that they stop at unless `across`."""
        edges: list[_Edge] = []
        ends: list[int] = []
        seen = set(states)
        todo = list(states)
        while todo:
            state = todo.pop()
            if not across and state in self.lexeme_ends:
                ends.append(state)
                continue
            edges += self.edges.get(state, ())
            fresh = [target for target in self.jumps.get(state, ()) if target not in seen]
            seen.update(fresh)
            todo += fresh
        self.budget.spend(len(seen) + len(edges))
        return edges, ends

    def successors(self, edges: Iterable[_Edge]) -> list[frozenset[int]]:
        """For each byte the states that it leads to, with bytes that act alike taken together."""
        targets: defaultdict[int, set[int]] = defaultdict(set)
        for edge in edges:
            targets[edge.first_bytes].add(edge.target)
        groups: list[tuple[int, frozenset[int]]] = [(-1, frozenset())]
        for first_bytes, states in targets.items():
            inside = [
                (bits & first_bytes, old | states) for bits, old in groups if bits & first_bytes
            ]
            self.budget.spend(len(groups) + sum(len(new) for _, new in inside) // 8)
            groups = inside + [
                (bits & ~first_bytes, old) for bits, old in groups if bits & ~first_bytes
            ]
        return [states for _, states in groups if states]


def _openings(root: Node) -> int:
    """The bytes that can begin a regular node's text, or all of them if that can be empty."""
    first: dict[Node, int] = {}
    for node in walk(root):
        bits = _first_bytes(node.ranges) if isinstance(node, Character) else 0
        empty = isinstance(node, Series) or (isinstance(node, Times) and not node.least)
        for part in node.parts:
            bits |= first[part]
            if isinstance(node, Series) and not first[part] & _NOT_TEXT:
                bits, empty = bits & ~_NOT_TEXT, False
                break
        first[node] = bits | (_NOT_TEXT if empty else 0)
    return -1 if first[root] & _NOT_TEXT else first[root]


@functools.lru_cache(4096)
def _first_bytes(ranges: Ranges) -> int:
    bits = 0
    for low, high in ranges:
        bits |= (2 << chr(high).encode()[0]) - (1 << chr(low).encode()[0])
    return bits


_JSON_OPENINGS = sum(1 << byte for byte in b'{["-0123456789tfn')
