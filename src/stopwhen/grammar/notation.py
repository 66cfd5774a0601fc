"""The values in a tool call's arguments: keys in any order, any usual spacing, and any notation."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stopwhen.formats.calls import JSON_TYPES
from stopwhen.formats.scanner import PYTHON_CONSTANTS
from stopwhen.formats.schemas import Schema, branches, target
from stopwhen.grammar import layout, regex
from stopwhen.grammar.graph import Either, Lexeme, Node, Series, Times, Unordered, literal
from stopwhen.grammar.limits import MAX_INDENT, MAX_UNORDERED_KEYS
from stopwhen.grammar.schema import ASSERTIONS

_ESCAPE = r"""\\(["\\/bfnrt]|u[0-9a-cefA-CEF][0-9a-fA-F]{3})"""
#: A key that is not listed has no needless escapes, with which it could spell one that is.
_JSON_KEY, _PYTHON_KEY = r'"([^"\\\x00-\x1f]|\\["\\])*"', r"""'[^"'\\\x00-\x1f]*'"""
_BARE_KEY = r'[A-Za-z0-9_$@#./\xc0-\u167f\u3001-\ud7ff-][^\x00-\x1f"<{},:]*'
_OF_OBJECTS = frozenset({"type", "properties", "required", "additionalProperties"})
_OF_ARRAYS = frozenset({"type", "items", "minItems", "maxItems"})


class Notation(layout.Skeleton):
    """Lays out what is plain itself. The rest is left to llguidance, as JSON in the schema's order.

    Args:
        quote: Names the notation, as in `Tags`.
        quoted: Builds a string, in a notation that is neither JSON's nor Python's.
        python_constants: Whether `True`, `False` and `None` are allowed too.
    """

    def __init__(
        self,
        root: Schema,
        param: str,
        quote: str,
        quoted: Callable[[Schema], Node] | None = None,
        *,
        python_constants: bool = False,
    ) -> None:
        super().__init__(root)
        self._param, self._quote = param, quote
        self._quoted = quoted if len(quote) > 1 else None
        self._constants = PYTHON_CONSTANTS if python_constants else {}
        self._gap = self._pattern(rf"( |\n[ \t]{{0,{MAX_INDENT}}})?")
        self._comma = Series([literal(","), self._gap])
        self._colon = self._pattern(": ?")
        self._anything: Node | None = None

    def value(self, schema: Any) -> Node:
        if schema is True or (isinstance(schema, dict) and ASSERTIONS.isdisjoint(schema)):
            if not self._anything:
                self._anything = Either()
                self._anything.parts = [self.value(each) for each in branches(True, self.root)]
            return self._anything
        if not (layout.is_scalar(schema) and (self._constants or self._quote != '"')):
            return super().value(schema)
        return Either([self._scalar(each) for each in branches(schema, self.root)])

    def argument(self, schema: Schema) -> Node:
        """A value of one type that stands by itself. Templates do not escape its quotes."""
        return self._string(schema, True) if schema["type"] == "string" else self.value(schema)

    def _string(self, schema: Schema, outermost: bool) -> Node:
        if self._quoted:
            return self._quoted(schema)
        as_json = super().value(schema)
        if self._quote != "'":
            return as_json
        if "enum" in schema:
            return Lexeme(wanted=[self._python_spellings(schema["enum"])])
        if ASSERTIONS & schema.keys() != {"type"}:
            return as_json
        escape = rf"({_ESCAPE}|\\'|\\x[0-9a-f]{{2}})"
        inner, last = (rf"|Q+([^Q\\,)]|{escape})", "+") if outermost else ("", "")
        forms = (rf"Q([^Q\\]|{escape}{inner})*Q{last}".replace("Q", quote) for quote in "'\"")
        return Lexeme(wanted=[self._pattern("|".join(forms))])

    def plain(self, schema: Schema) -> Node | None:
        kind = schema.get("type", "object" if "properties" in schema else None)
        if schema.keys() == {"$ref", "type"}:  # The root of a recursive model, from pydantic.
            referred = target(schema["$ref"], self.root)
            if isinstance(referred, dict) and referred.get("type") == kind:
                return self.reference(schema["$ref"])
        if kind == "object" and schema.keys() <= _OF_OBJECTS:
            return self._object(schema)
        kinds = kind if isinstance(kind, list) else []
        is_union = kinds and all(each in JSON_TYPES for each in kinds)
        if is_union and schema.keys() <= _OF_OBJECTS | _OF_ARRAYS:
            options = [_as_type(schema, each) for each in dict.fromkeys(kinds)]
            return self.value({"anyOf": options})
        if kind == "array" and schema.keys() <= _OF_ARRAYS:
            schema = {"items": {}, **schema}
        return super().plain(schema)

    def array(self, item: Node, least: int, most: int | None) -> Node:
        rest = Times([Series([self._comma, item])], least=max(least - 1, 0), most=most and most - 1)
        return self._bracketed("[]", Series([item, rest]), may_be_empty=not least)

    def _object(self, schema: Schema) -> Node | None:
        named, required = schema.get("properties", {}), schema.get("required", [])
        others = schema.get("additionalProperties", True)
        if not (isinstance(named, dict) and isinstance(required, list)):
            return None
        if not all(isinstance(key, str) for key in required):
            return None
        named = {**named, **{key: others for key in required if key not in named}}
        keys = {key: self._key(key) for key in named}
        members = {key: self._member(keys[key], None, each) for key, each in named.items()}
        other = None
        if others is not False:
            forms = [_JSON_KEY, *([_PYTHON_KEY] if self._quote == "'" else [])]
            unlisted = self._pattern(_BARE_KEY if self._quoted else "|".join(forms))
            other = self._member(unlisted, Either([*keys.values()]) if keys else None, others)
        some = any_order(members, required, self._comma, other)
        return self._bracketed("{}", some, may_be_empty=not required)

    def _key(self, key: str) -> Node:
        if self._quoted and re.fullmatch(_BARE_KEY, key):
            return literal(key)
        if self._quote == "'":
            return self._python_spellings([key])
        return literal(json.dumps(key, ensure_ascii=False))

    def _member(self, key: Node, unless: Node | None, schema: Any) -> Node:
        return Series([Lexeme(wanted=[key], unwanted=unless), self._colon, self.value(schema)])

    def _bracketed(self, brackets: str, inside: Node, *, may_be_empty: bool) -> Node:
        filled = Series([self._gap, inside, self._gap])
        inner = Either([filled, Series()]) if may_be_empty else filled
        return Series([literal(brackets[0]), inner, literal(brackets[1])])

    def _scalar(self, schema: Schema) -> Node:
        if schema["type"] == "string":
            return self._string(schema, False)
        values = schema.get("enum", {"boolean": [True, False], "null": [None]}.get(schema["type"]))
        pythonic = [literal(repr(each)) for each in values or () if repr(each) in self._constants]
        return Either([super().value(schema), *pythonic])

    def _python_spellings(self, texts: Sequence[str]) -> Node:
        spellings = [json.dumps(text, ensure_ascii=False) for text in texts]
        return Either(
            [*map(literal, spellings), *(literal(repr(t)) for t in texts if t.isprintable())]
        )

    def _pattern(self, pattern: str) -> Node:
        return regex.parse(pattern, self._param)


def _as_type(schema: Schema, kind: str) -> Schema:
    keywords = {"object": _OF_OBJECTS, "array": _OF_ARRAYS}.get(kind, frozenset())
    return {**{key: value for key, value in schema.items() if key in keywords}, "type": kind}


def any_order(
    members: Mapping[str, Node], required: Sequence[str], separator: Node, other: Node | None
) -> Node:
    """One member or more: each once at most, the required ones at least, and any number of others.

    Those past `MAX_UNORDERED_KEYS` follow the rest, in order.
    """
    needed = set(required)
    keys = sorted(members, key=lambda key: key not in needed)
    free, later = keys[:MAX_UNORDERED_KEYS], keys[MAX_UNORDERED_KEYS:]
    if not (free or other):
        return Either()
    parts = [separator, *(members[key] for key in free), *([other] if other else [])]
    first = Unordered(parts, required=len(needed.intersection(free)), repeats_last=bool(other))
    rest = (
        Times([Series([separator, members[key]])], least=int(key in needed), most=1)
        for key in later
    )
    return Series([first, *rest])
