"""Conditions and negations, rewritten as alternatives that a mask can follow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from stopwhen.formats.schemas import type_of
from stopwhen.grammar.checking.nodes import ANYTHING, NOTHING, Node
from stopwhen.grammar.limits import MAX_CONTAINS_PLACES, MAX_EXCLUDED_NUMBERS, MAX_EXCLUSIVE_OPTIONS

#: JSON's types, divided so that none overlaps another.
KINDS = frozenset({"null", "boolean", "integer", "fraction", "string", "array", "object"})

_NUMBERS = ["number"]
#: For each bound, the types that it applies to, its opposite, and how far off that begins.
_OPPOSITES = {
    "minimum": (_NUMBERS, "exclusiveMaximum", 0),
    "maximum": (_NUMBERS, "exclusiveMinimum", 0),
    "exclusiveMinimum": (_NUMBERS, "maximum", 0),
    "exclusiveMaximum": (_NUMBERS, "minimum", 0),
    "minLength": (["string"], "maxLength", -1),
    "maxLength": (["string"], "minLength", 1),
    "minItems": (["array"], "maxItems", -1),
    "maxItems": (["array"], "minItems", 1),
    "minProperties": (["object"], "maxProperties", -1),
    "maxProperties": (["object"], "minProperties", 1),
}
#: The keywords whose opposite no mask can say, with the types that can fail them.
_WITHOUT_OPPOSITE = {
    "multipleOf": _NUMBERS,
    **{keyword: ["string"] for keyword in ("pattern", "format")},
    **{keyword: ["array"] for keyword in ("items", "uniqueItems", "contains", "unevaluatedItems")},
    **{keyword: ["object"] for keyword in ("propertyNames", "unevaluatedProperties")},
}


class Derived(Node):
    """A node that no user wrote, so that its `properties` are no list of an object's keys.

    It may have `noneOf`, a list of nodes that must fail; `unless`, a list of strings that the value
    must not be; and `loose`, if it lets through values that the schema does not.
    """


def kinds_of(node: Node) -> frozenset[str]:
    named = frozenset(node.get("type", KINDS))
    return KINDS & (named | {"integer", "fraction"} if "number" in named else named)


def choices(node: Node) -> Iterator[list[Node]]:
    """Lists of alternatives. A value that has the node's own keywords has to meet one of each."""
    yield from ([each] for each in node.get("allOf", ()))
    if "anyOf" in node:
        yield node["anyOf"]
    if len(options := node.get("oneOf", [])) > MAX_EXCLUSIVE_OPTIONS:
        yield [Derived(anyOf=options, loose=True)]
    elif "oneOf" in node:
        yield [
            Derived(allOf=[each], noneOf=options[:at] + options[at + 1 :])
            for at, each in enumerate(options)
        ]
    if "if" in node:
        met = Derived(allOf=[node["if"], *node.under("then")])
        yield [met, Derived(allOf=node.under("else"), noneOf=[node["if"]])]
    for key, dependent in node.get("dependentSchemas", {}).items():
        yield [_without(key), Derived(type=["object"], required=[key], allOf=[dependent])]
    if "contains" in node:
        yield list(_containing(node))


def failures(node: Node, keys: Sequence[str] | None) -> Iterator[Node]:
    """The ways in which a value can fail a node.

    Args:
        keys: The only ones that the value may have, if it is an object and they are known.
    """
    if others := KINDS - kinds_of(node):
        yield Derived(type=sorted(others))
    if "loose" in node:
        yield Derived(loose=True)
    if "enum" in node:
        yield from _other_than(list(node["enum"].values()))
    for keyword, setting in node.items():
        if keyword in _OPPOSITES:
            kinds, opposite, step = _OPPOSITES[keyword]
            yield Derived({"type": kinds, opposite: setting + step})
        elif keyword in _WITHOUT_OPPOSITE and setting is not ANYTHING and setting is not False:
            yield Derived(type=_WITHOUT_OPPOSITE[keyword], loose=True)
    for index, item in enumerate(node.get("prefixItems", ())):
        leading = [*[ANYTHING] * index, _failing([item])]
        yield Derived(type=["array"], minItems=index + 1, prefixItems=leading)
    yield from (Derived(_without(key), type=["object"]) for key in node.get("required", ()))
    for key in node.get("properties", ()) if keys is None else keys:
        if member := [each for each in node.member(key) if each is not ANYTHING]:
            yield Derived(type=["object"], required=[key], properties={key: _failing(member)})
    has_others = node.get("additionalProperties", ANYTHING) is not ANYTHING
    if keys is None and (has_others or "patternProperties" in node):
        yield Derived(type=["object"], loose=True)
    yield from node.under("not")
    yield from node.get("noneOf", ())
    if not node.keys().isdisjoint(("allOf", "anyOf", "oneOf", "if", "dependentSchemas")):
        plain = Node({key: each for key, each in node.items() if key != "contains"})
        yield from (Derived(noneOf=options) for options in choices(plain))


def _other_than(values: list[Any]) -> Iterator[Node]:
    yield Derived(type=["null", "boolean"])  # Each of those values is validated by itself.
    yield Derived(type=["string"], unless=[each for each in values if isinstance(each, str)])
    for kind in ("array", "object"):
        yield Derived(type=[kind], **{"loose": True} if kind in map(type_of, values) else {})
    numbers = sorted(each for each in values if type_of(each) in ("integer", "number"))
    if len(numbers) > MAX_EXCLUDED_NUMBERS:
        yield Derived(type=_NUMBERS, loose=True)
        return
    for low, high in pairwise([None, *numbers, None]):
        bounds = {"exclusiveMinimum": low, "exclusiveMaximum": high}
        yield Derived({key: e for key, e in bounds.items() if e is not None}, type=_NUMBERS)


def _without(key: str) -> Node:
    return Derived(properties={key: NOTHING})


def _failing(nodes: list[Node]) -> Node:
    if NOTHING in nodes:
        return ANYTHING
    return Derived({"not": nodes[0] if len(nodes) == 1 else Derived(allOf=nodes)})


def _containing(node: Node) -> Iterator[Node]:
    """A short array has an alternative for each place that the item may take."""
    least, most = node.get("minContains", 1), node.get("maxItems", MAX_CONTAINS_PLACES + 1)
    yield Derived(type=sorted(KINDS - {"array"}))
    if least != 1 or "maxContains" in node or most > MAX_CONTAINS_PLACES:
        yield Derived(type=["array"], minItems=least, loose=True)
        return
    for index in range(most):
        leading = [*[ANYTHING] * index, node["contains"]]
        yield Derived(type=["array"], minItems=index + 1, prefixItems=leading)
