"""A rule's fields. Each is declared once, and that gives its checks, its JSON and its schema."""

from __future__ import annotations

import dataclasses
import functools
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from stopwhen.errors import RequestError
from stopwhen.rules import limits

_TYPES: dict[str, tuple[type | tuple[type, ...], str]] = {
    "string": (str, "a string"),
    "integer": (int, "a whole number"),
    "number": ((int, float), "a number"),
    "boolean": (bool, "true or false"),
    "object": (Mapping, "an object"),
    "array": ((list, tuple), "a list"),
}


def setting(
    description: str,
    *,
    default: object = dataclasses.MISSING,
    limit: str | tuple[str, int] | None = None,
    **schema: object,
) -> Any:
    """Declare a field of a rule.

    Args:
        description: One sentence for the API's documentation.
        default: The value when none is given. Without one the field is required.
        limit: The name of a constant in `limits` that caps a string's length or a number; or
            the name and the value of one that is kept elsewhere.
        **schema: JSON Schema keywords. `type`, `enum`, `minimum`, `maximum` and `minLength` are
            enforced here, and the rule sees to any other.
    """
    if limit:
        limit, cap = (limit, getattr(limits, limit)) if isinstance(limit, str) else limit
        schema["maxLength" if schema["type"] == "string" else "maximum"] = cap
    metadata = {"schema": {"description": description, **schema}, "limit": limit}
    return dataclasses.field(default=default, metadata=metadata)


def settings(kind: type) -> Sequence[dataclasses.Field[Any]]:
    """The declared fields of a class of rule: its own first, then the shared options."""
    return _declared(kind)  # To mypy, a class of rule is not hashable enough for the cache.


@functools.cache
def _declared(kind: Any) -> Sequence[dataclasses.Field[Any]]:
    declared = (field for field in dataclasses.fields(kind) if "schema" in field.metadata)
    return tuple(sorted(declared, key=lambda field: field.kw_only is True))


def check(field: dataclasses.Field[Any], value: Any) -> None:
    """Refuse a value that the field's declaration does not allow."""
    if value is field.default:
        return
    if fault := _fault(field.metadata["schema"], value, field.metadata["limit"]):
        raise RequestError(fault, param=field.name)


def _fault(schema: Mapping[str, Any], value: Any, limit: str | None) -> str | None:
    if "enum" in schema and value not in schema["enum"]:
        return f"must be one of {', '.join(schema['enum'])}, not {reprlib.repr(value)}"
    if "type" in schema:
        accepted, wording = _TYPES[schema["type"]]
        if not isinstance(value, accepted) or (isinstance(value, bool) and accepted is not bool):
            return f"must be {wording}, not {reprlib.repr(value)}"
    if "minLength" in schema and not value:
        return "must not be empty"
    if "minimum" in schema and value < schema["minimum"]:
        return f"must be at least {schema['minimum']}"
    named = f" ({limit})" if limit else ""
    if "maximum" in schema and value > schema["maximum"]:
        return f"must be at most {schema['maximum']}{named}"
    if "maxLength" in schema and len(value) > schema["maxLength"]:
        return f"has {len(value)} characters, and at most {schema['maxLength']} are allowed{named}"
    return None
