"""The values that a place in a reply may hold, as alternatives with no combinators in them.

This is the schema's disjunctive normal form, worked out one place at a time. Where it would grow
too large, or a negation has no such form, a branch lets through more than the schema does, and
says so.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from stopwhen.formats.schemas import type_of
from stopwhen.grammar.checking.checker import Checker
from stopwhen.grammar.checking.nodes import ANYTHING, NOTHING, Node, canonical
from stopwhen.grammar.checking.rewriting import KINDS, Derived, choices, failures, kinds_of

#: The nodes that all apply to one place.
Place = tuple[Node, ...]

#: Levels of required members that are compared, to see that two alternatives exclude each other.
_DEPTH = 3
_FINITE: dict[str, list[Any]] = {"null": [None], "boolean": [True, False]}
#: Stands for the nodes that a branch had no room for, whose keys it cannot list.
_OMITTED = Derived(additionalProperties=ANYTHING)


@dataclass(frozen=True, eq=False)
class Branch:
    """One alternative.

    Attributes:
        kinds: The kinds of value that it has.
        nodes: Those whose own keywords hold. What they combine is already among them.
        values: Its only values, by their canonical text, if it lists them.
        denied: The nodes that must fail, until they have been rewritten.
        exact: Whether all its values are valid.
    """

    kinds: frozenset[str] = KINDS
    nodes: Place = ()
    values: dict[str, Any] | None = None
    denied: Place = ()
    exact: bool = True

    def settings(self, keyword: str) -> list[Any]:
        return [node[keyword] for node in self.nodes if keyword in node]

    def required(self) -> list[str]:
        return list(dict.fromkeys(key for keys in self.settings("required") for key in keys))

    def keys(self) -> list[str]:
        """Those that it names, in the order of the schema."""
        nodes = sorted(self.nodes, key=lambda node: isinstance(node, Derived))
        listed = [key for node in nodes for key in node.get("properties", ())]
        return list(dict.fromkeys([*listed, *self.required()]))

    def member(self, key: str) -> Place:
        return place_of(each for node in self.nodes for each in node.member(key))

    def item(self, index: int) -> Place:
        return place_of(each for node in self.nodes for each in node.item(index))


@dataclass(frozen=True, eq=False)
class Shape:
    """The valid values of a place that can be listed, and branches for the others."""

    values: list[Any]
    branches: list[Branch]

    def __bool__(self) -> bool:
        return bool(self.values or self.branches)


def place_of(nodes: Iterable[Node]) -> Place:
    return tuple(dict.fromkeys(node for node in nodes if node is not ANYTHING))


class Shapes:
    """Works out the shapes of one schema's places.

    At the full depth, a shape is also narrowed to what a model should write: an object that lists
    its keys has no others. Below it, shapes serve as proofs, and leave out no valid value.

    Args:
        room: How many branches a combination may have, beyond those of its parts. With none,
            negations are left to the check.
    """

    def __init__(self, checker: Checker, room: int) -> None:
        self.known: dict[Place, Shape] = {}
        self._checker, self._room = checker, room
        self._shapes: dict[tuple[Place, int], Shape] = {}
        self._expansions: dict[tuple[Node, int], list[Branch]] = {}

    def of(self, place: Place) -> Shape:
        self.known[place] = self._shape(place, _DEPTH) or self._shape(place, _DEPTH - 1)
        return self.known[place]

    def _shape(self, place: Place, depth: int) -> Shape:
        if (place, depth) not in self._shapes:
            branches = self._meeting([Branch()], ([node] for node in place), depth)
            listed: dict[str, Any] = {}
            unlisted: list[Branch] = []
            for branch in map(_narrowed, branches) if depth == _DEPTH else branches:
                finite = (
                    each for kind in _FINITE if kind in branch.kinds for each in _FINITE[kind]
                )
                listed |= branch.values or {canonical(each): each for each in finite}
                if branch.values is None and (kinds := branch.kinds.difference(_FINITE)):
                    unlisted.append(replace(branch, kinds=kinds))
            values = [each for each in listed.values() if self._checker.holds(place, each)]
            self._shapes[place, depth] = Shape(values, self._without_denials(unlisted, depth))
        return self._shapes[place, depth]

    def _expand(self, node: Node, depth: int) -> list[Branch]:
        if (node, depth) not in self._expansions:
            denied = (*node.under("not"), *node.get("noneOf", ()))
            own = Branch(kinds_of(node), (node,), node.get("enum"), denied, "loose" not in node)
            branches = self._meeting(self._product([Branch()], [own], depth), choices(node), depth)
            if not node.keys().isdisjoint(("unevaluatedProperties", "unevaluatedItems")):
                branches = [_with_unevaluated(each, node, depth == _DEPTH) for each in branches]
            self._expansions[node, depth] = branches
        return self._expansions[node, depth]

    def _meeting(
        self, branches: list[Branch], lists: Iterable[list[Node]], depth: int
    ) -> list[Branch]:
        """The parts of some branches that meet one of each list of alternatives."""
        for options in lists:
            others = list(dict.fromkeys(b for each in options for b in self._expand(each, depth)))
            product = self._product(branches, others, depth)
            if len(product) > max(self._room, len(branches), len(others)):
                product = [replace(b, nodes=(*b.nodes, _OMITTED), exact=False) for b in branches]
            branches = product
        return branches

    def _product(self, ones: list[Branch], others: list[Branch], depth: int) -> list[Branch]:
        pairs = (self._both(one, other, depth) for one in ones for other in others)
        return [each for each in pairs if each.kinds]

    def _both(self, one: Branch, other: Branch, depth: int) -> Branch:
        """The values of two branches. It has no kinds if there are plainly none."""
        kinds, nodes = one.kinds & other.kinds, place_of(one.nodes + other.nodes)
        values = other.values if one.values is None else one.values
        self._checker.spend(3 + (len(nodes) + len(values or ()) + len(other.denied)) / 4)
        if values is not None:
            allowed = values if other.values is None else other.values
            values = {
                text: v for text, v in values.items() if text in allowed and _kind(v) in kinds
            }
            kinds = frozenset(map(_kind, values.values()))
        both = Branch(kinds, nodes, values, one.denied + other.denied, one.exact and other.exact)
        for key in both.required() if "object" in kinds else ():
            self._checker.spend(len(nodes) / 2)
            place = both.member(key)
            if NOTHING in place or (depth and not self._shape(place, depth - 1)):
                return replace(both, kinds=kinds - {"object"})
        return both

    def _without_denials(self, branches: list[Branch], depth: int) -> list[Branch]:
        done: list[Branch] = []
        todo = branches[::-1]
        while todo:
            branch = todo.pop()
            if branch.values is not None or (branch.denied and not self._room):
                done.append(replace(branch, denied=(), exact=False))
                continue
            if not branch.denied:
                done.append(branch)
                continue
            node, branch = branch.denied[0], replace(branch, denied=branch.denied[1:])
            parts = [branch]
            if self._product(parts, self._expand(node, min(depth, _DEPTH - 1)), depth):
                ways = failures(node, branch.keys() if _is_closed(branch) else None)
                others = [each for way in ways for each in self._expand(way, depth)]
                parts = self._product(parts, others, depth)
                if len(parts) > 1 and len(done) + len(todo) + len(parts) > self._room:
                    parts = [replace(branch, exact=False)]
            todo += reversed(parts)
        return done


def _kind(value: Any) -> str:
    return "fraction" if isinstance(value, float) else type_of(value)


def _is_closed(branch: Branch) -> bool:
    return any(
        node.get("additionalProperties") is NOTHING and "patternProperties" not in node
        for node in branch.nodes
    )


def _narrowed(branch: Branch) -> Branch:
    """As in any other schema, write only the listed properties unless others are invited."""
    lists_keys = any("properties" in each for each in branch.nodes if not isinstance(each, Derived))
    if not lists_keys or branch.values is not None:
        return branch
    if branch.kinds == KINDS:
        branch = replace(branch, kinds=frozenset({"object"}))
    keys = branch.keys()
    if any(map(branch.settings, ("additionalProperties", "patternProperties"))) or max(
        branch.settings("minProperties"), default=0
    ) > len(keys):
        return branch
    closed = Derived(properties=dict.fromkeys(keys, ANYTHING), additionalProperties=NOTHING)
    return replace(branch, nodes=(*branch.nodes, closed))


def _with_unevaluated(branch: Branch, node: Node, narrow: bool) -> Branch:
    """Give a node's `unevaluated` keywords to the members that this branch of it does not name."""
    if not narrow:
        return replace(branch, exact=False)
    written = [each for each in branch.nodes if not isinstance(each, Derived)]
    said = {keyword for each in written if each is not node for keyword in each}
    said |= node.keys() - {"unevaluatedProperties", "unevaluatedItems"}
    rest, exact = Derived(), branch.exact
    if "unevaluatedProperties" in node and said.isdisjoint(
        ("additionalProperties", "unevaluatedProperties")
    ):
        for keyword in ("properties", "patternProperties"):
            if keyword in said:
                rest[keyword] = {key: ANYTHING for each in written for key in each.get(keyword, ())}
        rest["additionalProperties"] = node["unevaluatedProperties"]
    if "unevaluatedItems" in node and said.isdisjoint(("items", "unevaluatedItems")):
        leading = max(len(each.get("prefixItems", ())) for each in written)
        rest.update(prefixItems=[ANYTHING] * leading, items=node["unevaluatedItems"])
    if _OMITTED in branch.nodes or "contains" in said:
        return replace(branch, exact=False)
    return replace(branch, nodes=(*branch.nodes, rest), exact=exact)
