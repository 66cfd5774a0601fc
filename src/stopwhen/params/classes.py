"""A pydantic class, taken wherever a schema is. It becomes JSON before anything else sees it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, TypeGuard

from pydantic import BaseModel, PydanticUserError, TypeAdapter

#: The keys that hold a schema, and those that hold a mapping of which some key does.
_SCHEMA_KEYS = ("schema", "json", "parameters")
_WRAPPER_KEYS = ("json_schema", "function")


def as_schema(given: Any) -> Any:
    """The schema of a class, or of a `TypeAdapter`. Anything else is left as it is."""
    if not _is_described(given):
        return given
    try:
        return (given if isinstance(given, TypeAdapter) else TypeAdapter(given)).json_schema()
    except PydanticUserError as error:
        raise ValueError(f"has no JSON Schema: {error.message}") from None


def with_schemas(given: Any) -> Any:
    """A copy of a parameter's mapping, with the schemas of the classes in it."""
    if not isinstance(given, Mapping):
        return given
    changes = {key: as_schema(given[key]) for key in _SCHEMA_KEYS if key in given}
    for key in _WRAPPER_KEYS:
        if isinstance(wrapper := given.get(key), Mapping):
            changes[key] = {k: as_schema(v) if k in _SCHEMA_KEYS else v for k, v in wrapper.items()}
    return {**given, **changes}


def as_response_format(given: Any) -> Any:
    if not _is_described(given):
        return with_schemas(given)
    return {"type": "json_schema", "schema": as_schema(given)}


def as_tool(given: Any) -> Any:
    """A class by itself is a function of that name, described by its docstring."""
    if not _is_described(given):
        return with_schemas(given)
    parameters = as_schema(given)
    name = re.sub(r"[^A-Za-z0-9_-]", "_", getattr(given, "__name__", parameters.get("title", "")))
    described = {"description": parameters["description"]} if "description" in parameters else {}
    return {"type": "function", "function": {"name": name, **described, "parameters": parameters}}


def _is_described(given: object) -> TypeGuard[type[BaseModel] | TypeAdapter[Any]]:
    return isinstance(given, type | TypeAdapter)
