"""Validation with `jsonschema`'s keywords, at a bounded cost.

Its own validators take exponential time over schemas that share their parts. Here each value meets
each node once, which also lets a stream check a value as it closes and not pay for it again.
"""

from __future__ import annotations

import contextlib
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator, ValidationError

from stopwhen.errors import RequestError
from stopwhen.formats.schemas import type_of
from stopwhen.grammar import limits
from stopwhen.grammar.checking.nodes import NOTHING, Node, canonical
from stopwhen.grammar.checking.patterns import Pattern
from stopwhen.grammar.validation import accepts
from stopwhen.grammar.values import JsonSchema
from stopwhen.threads import checkpoint

Errors = Iterable[ValidationError]

#: What a format costs, in steps. It is asked of a mask, so that the two agree.
_FORMAT_STEPS = 100
#: Characters, or entries of a list, that are gone through in one step.
_PER_STEP = 32


class Checker:
    """Checks values against nodes, and remembers the results. A value must not change afterwards.

    To `jsonschema`'s keywords it is the validator, of which they use `descend`, `evolve` and
    `is_type`.

    Args:
        limit: The name of the limit on its steps, of a few microseconds each.
    """

    def __init__(self, param: str, limit: str = "MAX_CHECK_STEPS") -> None:
        self._param, self._limit = param, limit
        self._most: int = getattr(limits, limit)
        self._steps: float = self._most
        self._known: dict[tuple[Node, int], ValidationError | None] = {}
        self._values: list[Any] = []  # Kept, so that no other value gets the id of one.

    def holds(self, nodes: Iterable[Node], value: Any) -> bool:
        return not any(self.error(node, value) for node in nodes)

    def error(self, node: Node, value: Any) -> ValidationError | None:
        """The first thing that is wrong with a value."""
        self.spend(0.1)
        if (key := (node, id(value))) not in self._known:
            self._values.append(value)
            self._known[key] = next(self._errors(node, value), None)
        return self._known[key]

    def spend(self, steps: float) -> None:
        checkpoint()
        self._steps -= steps
        if self._steps < 0:
            most = getattr(limits, self._limit)
            fault = f"the schema takes more work than {self._limit} ({most}) allows"
            raise RequestError(f"{fault}; give it fewer alternatives", param=self._param)

    def earn(self, characters: int, *, at_once: bool = False) -> None:
        """Allow for more text. Unless it is checked `at_once`, few steps can be saved up."""
        self._most += characters  # A container that closes goes over all its members.
        self._steps += characters * limits.MAX_CHECK_STEPS_PER_CHARACTER
        self._steps = self._steps if at_once else min(self._steps, self._most)

    def _errors(self, node: Node, value: Any) -> Iterator[ValidationError]:
        size = len(value) if isinstance(value, str | list | dict) else 0
        for keyword, setting in node.items():
            listed = len(setting) if keyword in ("properties", "required") else 0
            self.spend(1 + (size + listed) / _PER_STEP)
            if check := _KEYWORDS.get(keyword):
                yield from check(self, setting, value, node) or ()

    def descend(self, instance: Any, schema: Node, path: Any = None, **_: object) -> Errors:
        if error := self.error(schema, instance):
            message = "it is not allowed" if schema is NOTHING else error.message
            yield error if path is None else ValidationError(message, path=[path, *error.path])

    def evolve(self, schema: Node) -> _Evolved:
        return _Evolved(lambda value: self.holds([schema], value))

    def is_type(self, value: Any, kind: str) -> bool:
        return (found := type_of(value)) == kind or (found, kind) == ("integer", "number")

    def canonical(self, value: Any) -> str:
        text = canonical(value)
        self.spend(1 + len(text) / _PER_STEP)
        return text


@contextlib.contextmanager
def bounded_depth(param: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise RequestError(
            "the schema contains itself, or it or the reply is nested past Python's recursion "
            f"limit ({sys.getrecursionlimit()})",
            param=param,
        ) from None


class _Evolved(NamedTuple):
    is_valid: Callable[[Any], bool]


def _unless(holds: bool, fault: str) -> Errors:
    return [] if holds else [ValidationError(fault)]


def _enum(checker: Checker, values: dict[str, Any], value: Any, _: Node) -> Errors:
    return _unless(checker.canonical(value) in values, "it is not one of the values allowed")


def _unique_items(checker: Checker, wanted: bool, value: Any, _: Node) -> Errors:
    items = value if wanted and isinstance(value, list) else []
    return _unless(len(set(map(checker.canonical, items))) == len(items), "an item is repeated")


def _multiple_of(checker: Checker, factor: float, value: Any, _: Node) -> Errors:
    """In decimal, as a mask has it: in floats, 0.07 is no multiple of 0.01."""
    if not checker.is_type(value, "number"):
        return []
    holds = abs(value) != math.inf and not Fraction(str(value)) % Fraction(str(factor))
    return _unless(holds, f"{value} is not a multiple of {factor}")


def _pattern(_: Checker, pattern: Pattern, value: Any, __: Node) -> Errors:
    holds = not isinstance(value, str) or pattern.search(value)
    return _unless(holds, f"it does not match {pattern.source!r}")


def _format(checker: Checker, name: str, value: Any, _: Node) -> Errors:
    if not isinstance(value, str):
        return []
    checker.spend(_FORMAT_STEPS + len(value))
    holds = accepts(JsonSchema({"type": "string", "format": name}), json.dumps(value))
    return _unless(holds, f"it does not have the format {name!r}")


def _members(checker: Checker, _: object, value: Any, node: Node) -> Errors:
    for key, member in value.items() if isinstance(value, dict) else ():
        checker.spend(len(node.get("patternProperties", ())))
        for each in node.member(key):
            yield from checker.descend(member, each, key)


def _unevaluated_properties(checker: Checker, rest: Node, value: Any, node: Node) -> Errors:
    if not isinstance(value, dict):
        return
    applied = _applied(checker, node, value)
    if not any("unevaluatedProperties" in each for each in applied[1:]):
        for key, member in value.items():
            checker.spend(sum(1 + len(each.get("patternProperties", ())) for each in applied))
            if not any(each.member(key) for each in applied):
                yield from checker.descend(member, rest, key)


def _applied(checker: Checker, root: Node, value: dict[str, Any]) -> list[Node]:
    """A node, and those that it applies to the same object with success."""
    found, seen = [root], {root}
    for node in found:
        inner = [each for keyword in ("allOf", "anyOf", "oneOf") for each in node.get(keyword, ())]
        inner += (each for key, each in node.get("dependentSchemas", {}).items() if key in value)
        if "if" in node:
            met = checker.holds([node["if"]], value)
            inner += [node["if"], *node.under("then" if met else "else")]
        found += (each for each in inner if each not in seen and checker.holds([each], value))
        seen.update(inner)
    return found


#: The library's, but for those that use `re`, take quadratic time or round.
_KEYWORDS: dict[str, Callable[..., Errors | None]] = {
    **Draft202012Validator.VALIDATORS,
    "enum": _enum,
    "uniqueItems": _unique_items,
    "multipleOf": _multiple_of,
    "pattern": _pattern,
    "format": _format,
    "patternProperties": _members,
    "additionalProperties": _members,
    "unevaluatedProperties": _unevaluated_properties,
}
