"""Tells the tools' schemas that can be enforced in any notation, without compiling them.

Most are of this kind, and an agent may bring hundreds.
"""

from __future__ import annotations

import json
import re
from typing import Any

from stopwhen.grammar.limits import MAX_SCHEMA_NESTING
from stopwhen.grammar.schema import OWN
from stopwhen.grammar.values import JsonSchema

#: What keeps such a schema far from every limit.
_LONGEST, _DEEPEST, _MOST_ITEMS, _LARGEST = 16_384, 8, 1_000, 2**31

_KEY = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")
_CHOICE = re.compile(r"[\w .:/+-]{1,64}")
_NOTES = frozenset({"title", "description", "default", "examples"})
_DRAFTS = (
    "http://json-schema.org/draft-07/schema#",
    "https://json-schema.org/draft/2020-12/schema",
)
_SCALARS = ("string", "integer", "number", "boolean", "null")


def is_plain(grammar: JsonSchema) -> bool:
    """Whether it is an object of nothing but types, short enums and simple bounds."""
    if len(grammar.text) > _LONGEST or "\\ud" in grammar.text or OWN in grammar.text:
        return False
    if grammar.text.count("{") + grammar.text.count("[") > MAX_SCHEMA_NESTING:
        return False  # An example may be nested past the limit by itself.
    root = json.loads(grammar.text)
    if not isinstance(root, dict) or root.pop("$schema", _DRAFTS[0]) not in _DRAFTS:
        return False
    return root.get("type") == "object" and _is_plain(root, _DEEPEST)


def _is_plain(schema: Any, room: int) -> bool:
    if not (isinstance(schema, dict) and room):
        return False
    match {key: value for key, value in schema.items() if key not in _NOTES}:
        case {"anyOf": [_, *_] as options, **rest} if not rest:
            return all(_is_plain(each, room - 1) for each in options)
        case {"enum": [_, *_] as values, **rest} if rest in ({}, {"type": "string"}):
            return all(isinstance(each, str) and _CHOICE.fullmatch(each) for each in values)
        case {"type": "object", **rest}:
            return _is_plain_object(rest, room)
        case {"type": "array", "items": item, **rest}:
            return _are_bounds(rest, "minItems", "maxItems") and _is_plain(item, room - 1)
        case {"type": "string", **rest}:
            return _are_bounds(rest, "minLength", "maxLength")
        case {"type": "integer" | "number", **rest}:
            low, high = rest.pop("minimum", -_LARGEST), rest.pop("maximum", _LARGEST)
            return (
                not rest and type(low) is type(high) is int and -_LARGEST <= low < high <= _LARGEST
            )
        case {"type": str(kind), **rest}:
            return not rest and kind in _SCALARS
        case {"type": [kind, "null"], **rest}:
            return not rest and kind in _SCALARS[:-1]
    return False


def _is_plain_object(keywords: dict[str, Any], room: int) -> bool:
    named, required = keywords.pop("properties", {}), keywords.pop("required", [])
    others = keywords.pop("additionalProperties", False)
    return (
        not keywords
        and isinstance(named, dict)
        and isinstance(required, list)
        and all(isinstance(key, str) and key in named for key in required)
        and len(set(required)) == len(required)
        and all(_KEY.fullmatch(key) and _is_plain(each, room - 1) for key, each in named.items())
        and (isinstance(others, bool) or _is_plain(others, room - 1))
    )


def _are_bounds(keywords: dict[str, Any], least: str, most: str) -> bool:
    low, high = keywords.pop(least, 0), keywords.pop(most, 1)
    return not keywords and type(low) is type(high) is int and 0 <= low <= 1 <= high <= _MOST_ITEMS
