"""Read a schema of any draft as a graph of nodes. Nothing outside the schema is ever fetched."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

from jsonschema import Draft3Validator, Draft202012Validator
from jsonschema.validators import validator_for
from referencing import Registry, Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import (
    DRAFT3,
    DRAFT4,
    DRAFT7,
    DRAFT202012,
    lookup_recursive_ref,
    specification_with,
)

from stopwhen.errors import RequestError
from stopwhen.formats.calls import JSON_TYPES
from stopwhen.formats.schemas import Schema
from stopwhen.grammar.checking.nodes import ANYTHING, NOTHING, Node, canonical, parse
from stopwhen.grammar.checking.patterns import Pattern, without_lookaheads
from stopwhen.grammar.limits import MAX_SCHEMA_NODES, MAX_SCHEMA_PATTERNS
from stopwhen.grammar.schema import is_known_format, shortened
from stopwhen.grammar.values import JsonSchema

_DIALECT = re.compile(r"https?://json-schema\.org/[\w/#-]+")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_HOLD_ONE = (
    *("items", "contains", "unevaluatedItems", "not", "if", "then", "else"),
    *("additionalProperties", "propertyNames", "unevaluatedProperties"),
)
_HOLD_A_LIST = ("prefixItems", "allOf", "anyOf", "oneOf")
_HOLD_A_MAP = ("properties", "patternProperties", "dependentSchemas")
_COUNTS = tuple(
    end + what for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")
)
_BOUNDS = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}
#: Beneath these, a keyword that rejects more can make the whole schema accept more.
_REVERSING = ("not", "if", "oneOf", "contains")

#: The keywords of the latest draft, and those of earlier ones that it has no other use for.
_KEYWORDS = frozenset(
    (*Draft202012Validator.VALIDATORS, "dependencies", "additionalItems", "$recursiveRef")
)


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


#: What each keyword's value has to be, once it is in the words of the latest draft.
_FORMS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    **dict.fromkeys(_HOLD_ONE, ("a schema", lambda value: isinstance(value, dict | bool))),
    **dict.fromkeys((*_HOLD_A_LIST, "enum"), ("a list", lambda value: isinstance(value, list))),
    **dict.fromkeys(_HOLD_A_MAP, ("an object", lambda value: isinstance(value, dict))),
    **dict.fromkeys((*_REFERENCES, "pattern"), ("a string", lambda value: isinstance(value, str))),
    **dict.fromkeys(_COUNTS, ("a count", lambda value: type(value) is int and value >= 0)),
    **dict.fromkeys((*_BOUNDS, *_BOUNDS.values()), ("a number", _is_number)),
    "multipleOf": ("a number above 0", lambda value: _is_number(value) and value > 0),
    "type": ("JSON's types", lambda value: _is_names(value) and set(value) <= set(JSON_TYPES)),
    "required": ("a list of names", _is_names),
    "uniqueItems": ("true or false", lambda value: isinstance(value, bool)),
    "format": ("a string", lambda value: isinstance(value, str)),
}


def read(grammar: JsonSchema, *, as_servers_do: bool = False) -> Node:
    """The root of the schema's graph.

    A keyword of another draft than the declared one, such as `const` in draft 4, is taken as it
    was meant, except where that could pass a value which the declared draft does not.

    Args:
        as_servers_do: Make no such exception, and leave out formats, on which servers differ.
    """
    root = parse(grammar.text)
    dialect = _dialect(grammar)
    declared = specification_with(dialect, default=DRAFT202012)
    refusals = []
    # Schemas often name their parts in the way of a draft that they do not declare.
    for naming in [declared, *(e for e in (DRAFT202012, DRAFT7, DRAFT4) if e is not declared)]:
        try:
            return _Reader(grammar, dialect, naming, as_servers_do).graph(root)
        except _Dangling as refusal:
            refusals.append(refusal)
    raise RequestError(str(refusals[0]), param=grammar.param)


def is_draft_3(grammar: JsonSchema) -> bool:
    return specification_with(_dialect(grammar), default=DRAFT4) is DRAFT3


def _dialect(grammar: JsonSchema) -> str:
    named = "" if isinstance(grammar.schema, bool) else grammar.schema.get("$schema")
    return named if isinstance(named, str) and _DIALECT.fullmatch(named) else ""


class _Dangling(Exception):
    """A reference leads nowhere."""


class _Translated(dict[str, Any]):
    """An older keyword in the latest draft's words, which count whatever draft is declared."""


class _Reader:
    """`resolver` is `referencing`'s, and `literal` says that only the declared draft counts."""

    def __init__(
        self, grammar: JsonSchema, dialect: str, naming: Specification[Any], as_servers_do: bool
    ) -> None:
        self._param, self._naming, self._as_servers_do = grammar.param, naming, as_servers_do
        self._draft = validator_for({"$schema": dialect}, default=Draft202012Validator)
        known = self._draft.VALIDATORS.keys()
        self._is_old = "dependentSchemas" not in known
        self._foreign: set[str] = set()
        is_declared = self._draft.META_SCHEMA["$schema"].rstrip("#") == dialect.rstrip("#")
        if is_declared and self._draft is not Draft3Validator and not as_servers_do:
            self._foreign = {*_KEYWORDS} - known - {*_BOUNDS.values()}
            self._foreign |= {"minContains", "maxContains"} if self._is_old else set()
        self._is_dynamic = bool(re.search(r'"\$(dynamic|recursive)Ref"', grammar.text))
        self._nodes: dict[tuple[Any, ...], Node] = {}
        self._todo: list[tuple[Node, Schema, Any, str, bool]] = []
        self._sources: list[Schema] = []  # Kept, so that no other schema gets the id of one.
        self._patterns: dict[str, Pattern] = {}

    def graph(self, root: Any) -> Node:
        resource = self._naming.create_resource(root)
        base = (resource.id() or "") if _has_usable_id(root) else ""
        resolver = Registry().with_resource(base, resource).resolver(base)
        node = self._node(root, resolver, "#", literal=False)
        for each in self._todo:
            self._fill(*each)
        return node

    def _node(
        self, raw: Any, resolver: Any, path: str, literal: bool, *, referred: bool = False
    ) -> Node:
        """The node of a schema, which is filled in later."""
        if isinstance(raw, bool):
            return ANYTHING if raw else NOTHING
        if not isinstance(raw, dict):
            raise RequestError(f"at {path}: a schema must be an object", param=self._param)
        scope = reversed([uri for uri, _ in resolver.dynamic_scope()]) if self._is_dynamic else ()
        key = (id(raw), literal, *dict.fromkeys(scope))
        if key not in self._nodes:
            if len(self._nodes) >= MAX_SCHEMA_NODES:
                fault = f"the schema has more parts than MAX_SCHEMA_NODES ({MAX_SCHEMA_NODES})"
                raise RequestError(fault, param=self._param)
            schema = self._modernized(raw, path, literal)
            self._sources.append(raw)
            if schema.keys() == {"$ref"} and not referred:  # Its uses share one part of the mask.
                self._nodes[key] = self._referred("$ref", schema["$ref"], resolver, path, literal)
            else:
                self._nodes[key] = Node() if schema else ANYTHING
                self._todo.append((self._nodes[key], schema, resolver, path, literal))
        return self._nodes[key]

    def _modernized(self, raw: Schema, path: str, literal: bool) -> Schema:
        """The keywords that bear on validity, in the words of the latest draft."""
        if self._is_old and "$ref" in raw:
            raw = {"$ref": raw["$ref"]}
        unknown = self._foreign if literal and not isinstance(raw, _Translated) else ()
        schema = {key: value for key, value in raw.items() if key not in unknown}
        if self._draft is Draft3Validator:
            _from_draft_3(schema)
        _from_drafts_4_to_7(schema)
        if "const" not in self._foreign:
            _join_constants(schema)
        schema = {key: value for key, value in schema.items() if key in _FORMS}
        for keyword, value in schema.items():
            form, fits = _FORMS[keyword]
            if not fits(value):
                raise RequestError(f"at {path}: {keyword!r} must be {form}", param=self._param)
        if self._as_servers_do or not is_known_format(schema.get("format", "")):
            schema.pop("format", None)
        return schema

    def _fill(self, node: Node, schema: Schema, resolver: Any, path: str, literal: bool) -> None:
        def inner(raw: Any, keyword: str, *steps: object) -> Node:
            here = resolver
            if _has_usable_id(raw):
                here = resolver.in_subresource(self._naming.create_resource(raw))
            place = shortened("/".join(map(str, (path, keyword, *steps))))
            return self._node(raw, here, place, literal or keyword in reversing)

        reversing = set(_REVERSING) - self._foreign if self._foreign else ()
        for keyword, value in schema.items():
            if keyword in _HOLD_ONE:
                node[keyword] = inner(value, keyword)
            elif keyword in _HOLD_A_LIST:
                node[keyword] = [inner(each, keyword, index) for index, each in enumerate(value)]
            elif keyword in _HOLD_A_MAP:
                node[keyword] = {key: inner(each, keyword, key) for key, each in value.items()}
            elif keyword not in _REFERENCES:
                node[keyword] = value
        further = [
            self._referred(keyword, schema[keyword], resolver, path, literal)
            for keyword in _REFERENCES
            if keyword in schema
        ]
        if "pattern" in node:
            further += self._pattern_nodes(node.pop("pattern"), path)
        if further:
            node["allOf"] = [*further, *node.get("allOf", ())]
        if "enum" in node:
            node["enum"] = {canonical(value): value for value in node["enum"]}
        if "patternProperties" in node:
            patterned = node["patternProperties"].items()
            node["patternProperties"] = {self._pattern(key, path): each for key, each in patterned}

    def _referred(self, keyword: str, uri: str, resolver: Any, path: str, literal: bool) -> Node:
        try:
            recursive = keyword == "$recursiveRef"
            found = lookup_recursive_ref(resolver) if recursive else resolver.lookup(uri)
        except (Unresolvable, AttributeError, TypeError, ValueError):  # The rest: a misshapen part.
            fault = "points at nothing"
            if not uri.startswith("#"):
                fault = "leads outside the schema; copy what it points at into '$defs'"
            raise _Dangling(f"at {path}: the {keyword!r} {shortened(uri)!r} {fault}") from None
        return self._node(found.contents, found.resolver, shortened(uri), literal, referred=True)

    def _pattern_nodes(self, source: str, path: str) -> Iterator[Node]:
        wanted, unwanted = without_lookaheads(source)
        yield from (Node(pattern=self._pattern(each, path)) for each in wanted)
        for each in unwanted:
            yield Node({"not": Node(type=["string"], pattern=self._pattern(each, path))})

    def _pattern(self, source: str, path: str) -> Pattern:
        try:
            if source not in self._patterns:
                if len(self._patterns) >= MAX_SCHEMA_PATTERNS:
                    raise ValueError(f"it is past MAX_SCHEMA_PATTERNS ({MAX_SCHEMA_PATTERNS})")
                self._patterns[source] = Pattern(source)
        except ValueError as error:
            fault = f"at {path}: 'pattern' cannot be enforced: {error}"
            raise RequestError(fault, param=self._param) from None
        return self._patterns[source]


def _has_usable_id(raw: Any) -> bool:
    names = [raw.get(key, "") for key in ("id", "$id")] if isinstance(raw, dict) else []
    try:
        return bool(names) and all(isinstance(each, str) and urlsplit(each) for each in names)
    except ValueError:
        return False


def _from_draft_3(schema: Schema) -> None:
    def any_of(kinds: Any) -> Schema:
        named = {"any": {}, **{kind: {"type": kind} for kind in JSON_TYPES}}
        return {"anyOf": [named.get(e, e) if isinstance(e, str) else e for e in _listed(kinds)]}

    if any(each not in JSON_TYPES for each in _listed(schema.get("type", []))):
        _also(schema, any_of(schema.pop("type")))
    if "disallow" in schema:
        _also(schema, {"not": any_of(schema["disallow"])})
    for each in _listed(schema.get("extends", [])):
        _also(schema, each)
    if "divisibleBy" in schema:
        schema["multipleOf"] = schema["divisibleBy"]
    if isinstance(fields := schema.get("properties"), dict):
        schema["required"] = [
            name for name, e in fields.items() if isinstance(e, dict) and e.get("required") is True
        ]


def _from_drafts_4_to_7(schema: Schema) -> None:
    if isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"]]
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema["additionalItems"]
    for bound, exclusive in _BOUNDS.items():
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if "const" in schema:
        if "enum" in schema:
            _also(schema, {"enum": schema["enum"]})
        schema["enum"] = [schema["const"]]
    for keyword in ("dependencies", "dependentRequired"):
        if isinstance(given := schema.get(keyword, {}), dict):
            given = {
                key: each if isinstance(each, dict | bool) else {"required": _listed(each)}
                for key, each in given.items()
            }
        if given:
            _also(schema, _Translated(dependentSchemas=given))


def _join_constants(schema: Schema) -> None:
    """A `oneOf` of constants is how the values of an `enum` get titles, and can be long."""
    options = schema.get("oneOf")
    if isinstance(options, list) and all(
        isinstance(each, dict) and each.keys() & _KEYWORDS == {"const"} for each in options
    ):
        values = [each["const"] for each in options]
        if len(set(map(canonical, values))) == len(values):
            del schema["oneOf"]
            _also(schema, {"enum": values})


def _also(schema: Schema, other: Any) -> None:
    schema["allOf"] = [*_listed(schema.get("allOf", [])), other]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
