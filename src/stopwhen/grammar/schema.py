"""Prepare a JSON Schema for llguidance, and refuse by name what it cannot enforce."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from stopwhen.errors import RequestError
from stopwhen.formats.schemas import Schema, target
from stopwhen.grammar.limits import (
    MAX_GRAMMAR_LENGTH,
    MAX_REPEAT_COUNT,
    MAX_SCHEMA_NESTING,
    MAX_TAG_SEARCH,
)
from stopwhen.grammar.values import JsonSchema
from stopwhen.threads import checkpoint

_HOLD_ONE = ("items", "additionalItems", "additionalProperties")
_HOLD_A_LIST = ("items", "prefixItems", "allOf", "anyOf", "oneOf")
_HOLD_A_MAP = ("properties", "patternProperties", "$defs", "definitions")
_OF_OBJECTS = ("properties", "patternProperties", "required", "minProperties", "maxProperties")
_COMBINERS = ("$ref", "allOf", "anyOf", "oneOf", "const", "enum")

#: The keywords that llguidance enforces. Others are annotations, unless they are listed below.
ASSERTIONS = frozenset(
    (
        *(*_HOLD_ONE, *_HOLD_A_LIST, *_OF_OBJECTS, *_COMBINERS),
        *("type", "minItems", "maxItems", "minLength", "maxLength", "pattern", "format"),
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    )
)

HOLD_NO_SCHEMA = ASSERTIONS - {"$ref", *_HOLD_ONE, *_HOLD_A_LIST, *_HOLD_A_MAP}

#: What some releases of pydantic write for a `Decimal`, and the same texts in a form for masks.
_DECIMAL = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"
_DECIMAL_WITHOUT_LOOKAHEAD = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)$"

#: Keywords that a mask cannot enforce, with the values at which they ask for nothing.
UNENFORCEABLE: dict[str, list[Any]] = {
    "uniqueItems": [False],
    "propertyNames": [True, {}, {"type": "string"}],
    "unevaluatedItems": [True, {}],
    "unevaluatedProperties": [True, {}],
    "dependencies": [{}],
    "dependentRequired": [{}],
    "dependentSchemas": [{}],
    "contains": [],
    "not": [False],
    "if": [],
    "$dynamicRef": [],
    "$recursiveRef": [],
    "x-guidance": [],
}

#: Keywords that say nothing about validity, or nothing without one of those above.
_IDLE = ("deprecated", "contentSchema", "then", "else", "minContains", "maxContains", "$vocabulary")

#: The formats that are enforced. Any other is an annotation.
_FORMATS = re.compile("date-time|date|time|duration|email|hostname|ipv[46]|uri|uuid[1-8]?")

#: In the mask of a checked schema, this holds the keywords that servers refuse or misread. They
#: pass over it; for llguidance, its keywords take the place of those beside it.
OWN = "x-stopwhen"

#: Characters of a JSON pointer that an error shows.
_LONGEST_PATH = 200

# Past this, llguidance's floats skip integers.
_EXACT = 2**53
_BOUNDS = (
    ("minimum", max, -_EXACT),
    ("exclusiveMinimum", max, -_EXACT),
    ("maximum", min, _EXACT),
    ("exclusiveMaximum", min, _EXACT),
)


def prepare(grammar: JsonSchema) -> Schema:
    """A copy that llguidance can read, under which every value is valid under the original."""
    root = json.loads(grammar.text, object_hook=_with_own_keywords)
    if root is True:
        return {}
    if not isinstance(root, dict):
        reason = "allows no value" if root is False else "must be an object"
        raise RequestError(f"the schema {reason}", param=grammar.param)
    _check_nesting(root, grammar.param)
    found = list(subschemas(root))
    for path, schema in found:
        checkpoint()
        if problem := _simplify(schema, root):
            raise RequestError(f"at {path}: {problem}", param=grammar.param)
    if not any(_intersects(schema) for _, schema in found):
        for _, schema in found:
            _close(schema)
    return root


def check_size(grammar: JsonSchema) -> None:
    """Refuse a schema that is too long or too deep to be read at all."""
    root = json.loads(grammar.text)
    if len(json.dumps(root, ensure_ascii=False)) > MAX_GRAMMAR_LENGTH:
        fault = f"the schema has more characters than MAX_GRAMMAR_LENGTH ({MAX_GRAMMAR_LENGTH})"
        raise RequestError(fault, param=grammar.param)
    _check_nesting(root if isinstance(root, dict) else {}, grammar.param)


def is_known_format(name: str) -> bool:
    return bool(_FORMATS.fullmatch(name))


def without_unknown_formats(grammar: JsonSchema) -> JsonSchema:
    """The same schema, for a server that would refuse a format which it does not know."""
    root = json.loads(grammar.text)
    for _, schema in subschemas(root):
        _drop_unknown_format(schema)
    return JsonSchema(root, param=grammar.param)


def shortened(path: str) -> str:
    return "..." + path[-_LONGEST_PATH:] if len(path) > _LONGEST_PATH else path


def subschemas(root: Schema) -> Iterator[tuple[str, Schema]]:
    """The schema, those inside it and those it refers to, once each, with their JSON pointers."""
    seen = set()
    todo: list[tuple[str, Any]] = [("#", root)]
    for path, schema in todo:
        if not isinstance(schema, dict) or id(schema) in seen:
            continue
        checkpoint()
        seen.add(id(schema))
        path = shortened(path)  # Every schema inside this one gets a copy.
        for keyword, value in schema.items():
            if keyword in _HOLD_A_LIST and isinstance(value, list):
                todo += ((f"{path}/{keyword}/{index}", item) for index, item in enumerate(value))
            elif keyword in _HOLD_A_MAP and isinstance(value, dict):
                todo += ((f"{path}/{keyword}/{name}", item) for name, item in value.items())
            elif keyword in _HOLD_ONE:
                todo.append((f"{path}/{keyword}", value))
            elif keyword == "$ref":
                todo.append((value, target(value, root)))
        yield path, schema


def moved(schema: Schema, place: str) -> Schema:
    """A copy whose references hold once the root is put at a place in another schema."""
    copy: Schema = json.loads(json.dumps(schema))
    base = copy.pop("$id", "")
    for _, each in subschemas(copy):
        if isinstance(reference := each.get("$ref"), str):
            reference = reference.removeprefix(str(base)) or "#"
            each["$ref"] = place + reference[1:] if re.match("#(/|$)", reference) else reference
    return copy


def union(schemas: list[Schema]) -> Schema:
    return {"anyOf": [moved(each, f"#/anyOf/{index}") for index, each in enumerate(schemas)]}


def single_keywords(root: Schema) -> Iterator[tuple[str, str, Schema]]:
    """Every keyword that holds no schema: its place, its name, and a schema with nothing else."""
    for path, schema in subschemas(root):
        kind = {"type": schema["type"]} if "type" in schema else {}
        for keyword in dict.fromkeys([*kind, *schema]):
            if keyword in HOLD_NO_SCHEMA:
                yield path, keyword, {**kind, keyword: schema[keyword]}


def _with_own_keywords(schema: Schema) -> Schema:
    if isinstance(schema.get(OWN), dict):
        schema.update(schema.pop(OWN))
    return schema


def _check_nesting(root: Schema, param: str) -> None:
    level: list[Any] = [root]
    for _ in range(MAX_SCHEMA_NESTING):
        values = (item.values() if isinstance(item, dict) else item for item in level)
        level = [value for each in values for value in each if isinstance(value, dict | list)]
    if level:
        raise RequestError(
            f"the schema is nested past MAX_SCHEMA_NESTING ({MAX_SCHEMA_NESTING}); use $defs",
            param=param,
        )


def _simplify(schema: Schema, root: Schema) -> str | None:
    """Drop what asks for nothing, narrow bounds that are out of reach, and say what is wrong."""
    for keyword, idle_values in UNENFORCEABLE.items():
        if keyword in schema and schema.pop(keyword) not in idle_values:
            return f"the keyword {keyword!r} cannot be enforced; remove it, and check the reply"
    for keyword in _IDLE:
        schema.pop(keyword, None)
    for keyword in ("maxLength", "maxItems", "maxProperties"):
        if isinstance(schema.get(keyword), int | float):
            schema[keyword] = min(schema[keyword], MAX_REPEAT_COUNT)
    for keyword, narrow, bound in _BOUNDS:
        if isinstance(schema.get(keyword), int | float):
            schema[keyword] = narrow(schema[keyword], bound)
    reference = schema.get("$ref")
    if (
        isinstance(reference, str)
        and reference.startswith("#/")
        and target(reference, root) is None
    ):
        return f"the '$ref' {reference!r} points at nothing"
    _drop_unknown_format(schema)
    if schema.get("pattern") == _DECIMAL:
        schema["pattern"] = _DECIMAL_WITHOUT_LOOKAHEAD
    if version := re.fullmatch("uuid([1-8])", str(schema.get("format"))):  # pydantic's UUID4
        pattern = f"^.{{14}}{version[1]}.{{4}}[89ab]"
        if schema.setdefault("pattern", pattern) == pattern:
            schema["format"] = "uuid"
    for keyword in ("const", "enum", *(name for name, _, _ in _BOUNDS)):
        if _holds_a_huge_integer(schema.get(keyword)):
            return f"{keyword!r} cannot be enforced for an integer beyond 2**53; use a string"
    if "anyOf" not in schema and _has_discriminator(schema.get("oneOf"), root):
        schema["anyOf"] = schema.pop("oneOf")
    return None


def _drop_unknown_format(schema: Schema) -> None:
    if isinstance(name := schema.get("format"), str) and not is_known_format(name):
        del schema["format"]


def _holds_a_huge_integer(value: Any) -> bool:
    """llguidance would round it to a float, and then force the wrong digits."""
    if isinstance(value, dict | list):
        return any(map(_holds_a_huge_integer, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and abs(value) > _EXACT


def _has_discriminator(options: Any, root: Schema) -> bool:
    """Whether a required property tells the options apart, so that `oneOf` means `anyOf`.

    llguidance proves this too, but not through a `$ref`, which is how pydantic writes it.
    """

    def resolved(schema: Any) -> Schema:
        if isinstance(schema, dict) and "$ref" in schema:
            schema = target(schema["$ref"], root)
        return schema if isinstance(schema, dict) else {}

    def tags(option: Schema) -> dict[str, list[Any]]:
        properties = option.get("properties")
        if option.get("type") != "object" or not isinstance(properties, dict):
            return {}
        fields = {
            name: resolved(field) for name, field in islice(properties.items(), MAX_TAG_SEARCH)
        }
        found = {
            name: [field["const"]] if "const" in field else field.get("enum")
            for name, field in fields.items()
        }
        return {
            name: values
            for name, values in found.items()
            if isinstance(values, list) and len(values) <= MAX_TAG_SEARCH
        }

    if not isinstance(options, list) or not options:
        return False
    objects = [resolved(option) for option in options]
    if len(set(map(id, objects))) < len(objects):
        return False
    tables = [tags(option) for option in objects]
    for name in set(tables[0]).intersection(*tables):
        values = [value for table in tables for value in table[name]]
        if all(isinstance(value, str | int) for value in values) and len(set(values)) == len(
            values
        ):
            # A tag with a default is optional to pydantic. Writing it is always valid.
            for option in objects:
                required = option.get("required", [])
                if isinstance(required, list) and name not in required:
                    option["required"] = [*required, name]
            return True
    return False


def _intersects(schema: Schema) -> bool:
    """Whether one object may have to meet several descriptions, so that none is the whole of it."""
    descriptions = [
        not schema.keys().isdisjoint(_OF_OBJECTS),
        "const" in schema or "enum" in schema,
        "$ref" in schema,
        "anyOf" in schema,
    ]
    members = schema["allOf"] if isinstance(schema.get("allOf"), list) else []
    return "oneOf" in schema or sum(descriptions) + len(members) > 1


def _close(schema: Schema) -> None:
    """As llama.cpp does, write only the listed properties unless the schema invites others."""
    properties, required = schema.get("properties"), schema.get("required", [])
    if (
        isinstance(properties, dict)
        and not {"patternProperties", "minProperties"} & schema.keys()
        and isinstance(required, list)
        and all(isinstance(name, str) and name in properties for name in required)
    ):
        schema.setdefault("additionalProperties", False)
