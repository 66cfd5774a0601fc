"""Where whitespace may go in JSON.

Fixed whitespace lets keys and punctuation be forced, many tokens in one pass. But a model that
wants a new line after `[`, and may not have one, writes `]` instead: a valid, empty answer.
llguidance has one setting for a whole schema, so the punctuation of plain objects and arrays is
written here: on one line, or on several wherever the container could be closed early. Scalars, and
all that is not plain, are left to llguidance.
"""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from stopwhen.formats.schemas import Schema, target
from stopwhen.grammar.graph import Either, Json, Node, Series, Times, leading_to, literal, one_of
from stopwhen.grammar.limits import MAX_GRAMMAR_LENGTH, MAX_INDENT, MAX_LAYOUT_LENGTH
from stopwhen.grammar.schema import ASSERTIONS, moved, subschemas
from stopwhen.threads import checkpoint

_ESCAPES = {"json_allow_general_unicode_escapes": True}
_SCALAR_OPTIONS = {**_ESCAPES, "whitespace_flexible": False}
_LOOSE_OPTIONS = {
    **_ESCAPES,
    "whitespace_pattern": rf" {{1,2}}|(\r?\n){{1,2}}[ \t]{{0,{MAX_INDENT}}}",
}

_SCALAR_TYPES = ("string", "number", "integer", "boolean", "null")
_STRING = re.compile(r'("(?:[^"\\]|\\.)*"?)(\s*:)?')

# Each of them makes the graph one level deeper.
_MOST_LEADING_OPTIONALS = 64


def tidy(schema: Schema) -> Node:
    """The schema's values, with as little choice of whitespace as is safe."""
    return Skeleton(schema).build() or _json(schema, _LOOSE_OPTIONS)


class Habits(NamedTuple):
    """What a forced start has done that the tidy layout would not."""

    padding: str
    keys: tuple[str, ...]


def habits(start: str) -> list[Habits]:
    """The readings of a start to try: its keys in the schema's order, and then in its own."""
    padding = start[: len(start) - len(start.lstrip(" \t\r\n"))]
    keys = dict.fromkeys(text for text, colon in _STRING.findall(start) if colon)
    return [Habits(padding, ()), Habits(padding, tuple(keys))]


def loose(schema: Schema, habits: Habits) -> Node:
    """The schema's values, with any ordinary spacing."""
    places = {key: place for place, key in enumerate(habits.keys)}
    for _, each in subschemas(schema):
        if isinstance(properties := each.get("properties"), dict):
            order = sorted(properties, key=lambda name: places.get(_quoted(name), len(places)))
            each["properties"] = {name: properties[name] for name in order}
    return Series([_optional(literal(habits.padding)), _json(schema, _LOOSE_OPTIONS)])


class Skeleton:
    """The brackets, keys and commas of a schema's values, as a graph."""

    def __init__(self, root: Schema) -> None:
        self.root = root
        self.references: dict[str, Node] = {}
        self.todo: list[str] = []
        self.unions: dict[Node, Schema] = {}
        self.loose: list[Node] = []
        self.loose_length = self.keys_length = 0

    @property
    def is_within_bounds(self) -> bool:
        return self.loose_length <= MAX_GRAMMAR_LENGTH and self.keys_length <= MAX_LAYOUT_LENGTH

    def build(self) -> Node | None:
        """The graph, or None if llguidance had better take the whole schema."""
        if any("$id" in each for path, each in subschemas(self.root) if path != "#"):
            return None
        root = self.reference("#")
        return root if self.finish(root) else None

    def finish(self, root: Node) -> bool:
        """Fill in the references under a node, and return whether that stayed within bounds."""
        while self.todo and self.is_within_bounds:
            reference = self.todo.pop()
            self.references[reference].parts = [self.value(target(reference, self.root))]
        # llguidance cannot follow alternatives that differ in their whitespace.
        mixed = leading_to(self.loose, root) if self.loose and self.unions else set()
        for union, schema in self.unions.items():
            if union in mixed and self.is_within_bounds:
                union.parts = [self.delegated(schema)]
        return self.is_within_bounds

    def reference(self, reference: str) -> Node:
        if reference not in self.references:
            self.references[reference] = Series()
            self.todo.append(reference)
        return self.references[reference]

    def value(self, schema: Any) -> Node:
        checkpoint()
        if schema is False:
            return Either()
        if not isinstance(schema, dict):
            return self.delegated({"allOf": [schema]})
        said = {keyword: value for keyword, value in schema.items() if keyword in ASSERTIONS}
        if is_scalar(said) and not any("$ref" in each for _, each in subschemas(said)):
            return _json(said, _SCALAR_OPTIONS)
        return self.plain(said) or self.delegated(said)

    def plain(self, schema: Schema) -> Node | None:
        match schema:
            case {"$ref": reference, **rest} if not rest and target(reference, self.root):
                return self.reference(reference)
            case {"allOf": [only], **rest} if not rest:
                return self.value(only)
            case {"anyOf": [_, *_] as options, **rest} if not rest:
                union = Either([self.value(option) for option in options])
                self.unions[union] = schema
                return union
            case {
                "type": ["object" | "array" as kind, "null"] | ["null", "object" | "array" as kind]
            }:
                container = self.plain({**schema, "type": kind})
                return container and Either([container, literal("null")])
            case {"type": "array", "items": dict(item), **rest}:
                least, most = rest.pop("minItems", 0), rest.pop("maxItems", None)
                if not rest and _is_count(least) and (most is None or _is_count(most, least or 1)):
                    return self.array(self.value(item), least, most)
            case {
                "type": "object",
                "properties": dict(fields),
                "additionalProperties": False,
                **rest,
            }:
                required = rest.pop("required", [])
                if not rest and _suits_a_skeleton(list(fields), required):
                    self.keys_length += sum(len(f'"{name}": ') for name in fields)
                    if not self.is_within_bounds:
                        return Either()
                    values = {name: self.value(field) for name, field in fields.items()}
                    return _object(values, set(required))
        return None

    def delegated(self, schema: Schema) -> Node:
        if not self.is_within_bounds:
            return Either()  # each may hold a copy of the root, and the skeleton is given up
        if any("$ref" in each for _, each in subschemas(schema)):
            inside = "#/$defs/root"
            schema = {**moved(schema, inside), "$defs": {"root": moved(self.root, inside)}}
        if "$schema" in self.root:
            schema = {**schema, "$schema": self.root["$schema"]}
        node = _json(schema, _LOOSE_OPTIONS)
        self.loose.append(node)
        self.loose_length += len(node.schema)
        return node

    def array(self, item: Node, least: int, most: int | None) -> Node:
        def items(gap: Node) -> Node:
            another = Series([literal(","), gap, item])
            return Series([item, Times([another], least=max(least - 1, 0), most=most and most - 1)])

        forms = [items(literal(" ")), Series([_new_line(), items(_new_line()), _new_line()])]
        return Series([literal("["), Either(forms if least else [*forms, Series()]), literal("]")])


def _object(values: dict[str, Node], required: set[str]) -> Node:
    def members(gap: str | None) -> Node:
        """Any member up to the first required one may open the object."""
        names = list(values)
        first = next((index for index, name in enumerate(names) if name in required), len(names))
        rest: list[Node] = []
        openings: list[Node] = []
        for index, name in reversed(list(enumerate(names))):
            key = f"{_quoted(name)}: "
            if index <= first:
                rest = [Series(rest)]
                openings.append(Series([literal(key), values[name], *rest]))
            separator = Series([literal(","), literal(gap) if gap else _new_line(), literal(key)])
            member = Series([separator, values[name]])
            rest.insert(0, member if name in required else _optional(member))
        return Either(openings)

    forms = [members(" ")]
    if not required:
        forms += [Series([_new_line(), members(None), _new_line()]), Series()]
    return Series([literal("{"), Either(forms), literal("}")])


def _suits_a_skeleton(names: list[str], required: Any) -> bool:
    if not isinstance(required, list) or not all(isinstance(name, str) for name in required):
        return False
    wanted = set(required)
    return wanted.issubset(names) and (
        len(names) <= _MOST_LEADING_OPTIONALS
        or not wanted.isdisjoint(names[:_MOST_LEADING_OPTIONALS])
    )


def is_scalar(schema: Any) -> bool:
    match schema:
        case {"type": str(kind)}:
            return kind in _SCALAR_TYPES
        case {"type": list(kinds)}:
            return all(kind in _SCALAR_TYPES for kind in kinds)
        case {"enum": list(values)}:
            return not any(isinstance(value, dict | list) for value in values)
        case {"const": value}:
            return not isinstance(value, dict | list)
    return False


def _is_count(value: Any, least: int = 0) -> bool:
    return type(value) is int and value >= least


def _new_line() -> Node:
    indent = Times([one_of([(9, 9), (32, 32)])], least=0, most=MAX_INDENT)
    return Series([literal("\n"), indent])


def _optional(node: Node) -> Node:
    return Times([node], least=0, most=1)


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def _json(schema: Schema, options: dict[str, Any]) -> Json:
    return Json(schema=json.dumps({**schema, "x-guidance": options}))
