"""The form that every notation is read into: a graph of nodes, with cycles for recursion.

A client decides how deep the graph is, so nothing that walks it is recursive.
"""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from stopwhen.threads import checkpoint

#: Sorted, disjoint, inclusive.
Ranges: TypeAlias = tuple[tuple[int, int], ...]

_SCALARS = ((0, 0xD7FF), (0xE000, 0x10FFFF))


@dataclass(eq=False, repr=False, slots=True)
class Node:
    parts: list[Node] = field(default_factory=list)


class Series(Node):
    """The parts in order. With none, the empty text."""

    __slots__ = ()


class Unforced(Series):
    """A series that may be ambiguous, and has much text that llguidance might find to be forced.

    It parses forced text all at once, in a call that cannot be ended and could take hours.
    """

    __slots__ = ()


class Either(Node):
    """One of the parts. With none, no text at all."""

    __slots__ = ()


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Times(Node):
    """The only part, repeated."""

    least: int
    most: int | None


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Character(Node):
    """One character of a set."""

    ranges: Ranges


@dataclass(frozen=True)
class TokenSet:
    """Tokens by id or by text or, if negated, all the others."""

    members: Ranges | str
    negated: bool = False


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Token(Node):
    """One whole token of a set."""

    among: TokenSet


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Json(Node):
    """A JSON value, under a schema that llguidance compiles."""

    schema: str


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Lexeme(Node):
    """A text that all of `wanted` have and `unwanted` has not, which llguidance matches whole.

    Those are regular, and are not among its parts. What follows it must not also continue it.
    """

    wanted: list[Node]
    unwanted: Node | None = None


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Unordered(Node):
    """One or more of the parts after the first, in any order, with the first between them.

    Each comes once at most, unless it is the last and `repeats_last`. The first `required` must.
    """

    required: int
    repeats_last: bool


_LEAVES = (Character, Token, Json, Lexeme)


def literal(text: str) -> Node:
    checkpoint()
    return Series([character(ord(each)) for each in text])


def character(code: int) -> Node:
    return Character(ranges=((code, code),)) if code < 0xD800 else one_of([(code, code)])


def one_of(ranges: Iterable[tuple[int, int]], *, negated: bool = False) -> Node:
    """One character inside, or outside, the ranges. UTF-8 has no surrogates, so they are cut."""
    wanted = merged(ranges)
    if negated:
        edges = [(-1, -1), *wanted, (0x110000, 0x110000)]
        wanted = tuple((left[1] + 1, right[0] - 1) for left, right in itertools.pairwise(edges))
    kept = merged((max(low, a), min(high, b)) for low, high in wanted for a, b in _SCALARS)
    return Character(ranges=kept) if kept else Either()


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    result: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if low > high:
            continue
        if result and low <= result[-1][1] + 1:
            result[-1] = (result[-1][0], max(high, result[-1][1]))
        else:
            result.append((low, high))
    return tuple(result)


def walk(root: Node) -> Iterator[Node]:
    """Every node once, after its parts unless they lead back to it."""
    seen = {root}
    path = [(root, iter(root.parts))]
    while path:
        node, parts = path[-1]
        for part in parts:
            if part not in seen:
                seen.add(part)
                path.append((part, iter(part.parts)))
                break
        else:
            path.pop()
            checkpoint()
            yield node


def leading_to(targets: Iterable[Node], root: Node) -> set[Node]:
    """The targets, and the nodes under the root that hold one."""
    users = _users(root)
    found = set(targets)
    todo = list(found)
    while todo:
        fresh = set(users[todo.pop()]) - found
        found |= fresh
        todo += fresh
    return found


def _users(root: Node) -> defaultdict[Node, list[Node]]:
    users = defaultdict(list)
    for node in walk(root):
        for part in node.parts:
            users[part].append(node)
    return users


def depth(root: Node) -> int:
    depths: dict[Node, int] = {}
    for node in walk(root):
        depths[node] = 1 + max((depths.get(part, 0) for part in node.parts), default=0)
    return depths[root]


def shortest_texts(root: Node, ceiling: int) -> dict[Node, int]:
    """The length of each node's shortest text, up to a ceiling; no entry if it has no text."""
    lengths: dict[Node, int] = {}
    done: set[Node] = set()
    for node in walk(root):
        if not done.issuperset(node.parts):
            return _shortest_recursive(root, ceiling)
        done.add(node)
        if (length := _shortest(node, lengths)) is not None:
            lengths[node] = min(length, ceiling)
    return lengths


def _shortest(node: Node, lengths: dict[Node, int]) -> int | None:
    if isinstance(node, _LEAVES):
        return 1
    if isinstance(node, Times):
        once = lengths.get(node.parts[0]) if node.least else 0
        return once and once * node.least
    if isinstance(node, Either) or (isinstance(node, Unordered) and not node.required):
        options = node.parts if isinstance(node, Either) else node.parts[1:]
        return min((lengths[part] for part in options if part in lengths), default=None)
    try:
        return sum(map(lengths.__getitem__, _needed(node)))
    except KeyError:
        return None


def _shortest_recursive(root: Node, ceiling: int) -> dict[Node, int]:
    """The same, by Knuth's extension of Dijkstra's algorithm to grammars."""
    users = _users(root)
    waiting: dict[Node, int] = {}
    queue: list[tuple[int, int, Node]] = []
    order = itertools.count()

    def offer(node: Node, length: int) -> None:
        heapq.heappush(queue, (min(length, ceiling), next(order), node))

    for node in [root, *users]:
        checkpoint()
        waiting[node] = len(_needed(node))
        match node:
            case _ if isinstance(node, _LEAVES):
                offer(node, 1)
            case Series(parts=[]) | Times(least=0):
                offer(node, 0)

    lengths: dict[Node, int] = {}
    while queue:
        length, _, node = heapq.heappop(queue)
        if node in lengths:
            continue
        checkpoint()
        lengths[node] = length
        for user in users[node]:
            if isinstance(user, Unordered):
                place = user.parts.index(node)  # The separator has a text, and adds little.
                if not 0 < place <= (user.required or place):
                    continue
            waiting[user] -= 1
            if isinstance(user, Either) or not _needed(user):
                offer(user, length)
            elif isinstance(user, Times):
                offer(user, length * user.least)
            elif not waiting[user]:
                offer(user, sum(lengths[part] for part in _needed(user)))
    return lengths


def _needed(node: Node) -> list[Node]:
    return node.parts[1 : 1 + node.required] if isinstance(node, Unordered) else node.parts


def prune(root: Node, productive: dict[Node, int]) -> None:
    """Drop the paths that can never end, so that no reply is led down one."""
    for node in list(walk(root)):
        if isinstance(node, Either):
            node.parts = [part for part in node.parts if part in productive]
        elif isinstance(node, Unordered):
            node.repeats_last &= node.parts[-1] in productive
            node.parts = [part for part in node.parts if part in productive]
        elif isinstance(node, Times) and (node.most == 0 or node.parts[0] not in productive):
            node.parts, node.most = [Series()], 1
