"""A schema as a graph, in one vocabulary and with no references."""

from __future__ import annotations

import json
from typing import Any

from stopwhen.grammar.checking.patterns import Pattern


class Node(dict[str, Any]):
    """One schema's keywords, as in draft 2020-12. It is equal only to itself.

    Every subschema is a `Node`, a `$ref` is a member of `allOf`, and a pattern is a `Pattern`.
    `type` is a list. `enum` stands for `const` too, and maps each value's `canonical` text to it.
    `dependentSchemas` stands for `dependentRequired` too.
    """

    __eq__ = object.__eq__
    __ne__ = object.__ne__
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __repr__(self) -> str:
        return "its schema"  # Errors quote schemas, and a graph can be endless when written out.

    def member(self, key: str) -> list[Node]:
        """The schemas that this one gives an object's value under a key."""
        patterned: dict[Pattern, Node] = self.get("patternProperties", {})
        found = [node for pattern, node in patterned.items() if pattern.search(key)]
        if key in self.get("properties", ()):
            return [self["properties"][key], *found]
        return found or self.under("additionalProperties")

    def item(self, index: int) -> list[Node]:
        """The schemas that this one gives an array's item."""
        return self.get("prefixItems", [])[index : index + 1] or self.under("items")

    def under(self, keyword: str) -> list[Node]:
        """The schema that a keyword holds, if the keyword is there."""
        return [self[keyword]] if keyword in self else []


ANYTHING = Node()
NOTHING = Node(type=[])


def _number(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


#: Reads JSON with `1.0` as `1`, since a schema cannot tell them apart.
parse = json.JSONDecoder(parse_float=_number, parse_constant=_refuse_constant).decode

#: The same text for parsed values that are equal. Python's `==` takes `true` for `1`.
canonical = json.JSONEncoder(sort_keys=True).encode
