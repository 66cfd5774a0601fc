"""A pydantic class, taken wherever a schema is. It becomes JSON before anything else sees it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, PydanticUserError, TypeAdapter

from stopwhen.params.kinds import Flag

#: The keys that hold a schema, and those that hold a mapping of which some key does.
_SCHEMA_KEYS = ("schema", "json", "parameters")
_WRAPPER_KEYS = ("json_schema", "function")


def _as_schema(given: Any) -> Any:
    """The schema of a class, or of a `TypeAdapter`. Anything else is left as it is."""
    if not _is_described(given):
        return given
    try:
        return (given if isinstance(given, TypeAdapter) else TypeAdapter(given)).json_schema()
    except PydanticUserError as error:
        raise ValueError(f"has no JSON Schema: {error.message.splitlines()[0]}") from None


def _with_schemas(given: Any) -> Any:
    """A copy of a parameter's mapping, with the schemas of the classes in it."""
    if not isinstance(given, Mapping):
        return given
    changes = {key: _as_schema(given[key]) for key in _SCHEMA_KEYS if key in given}
    for key in _WRAPPER_KEYS:
        if isinstance(wrapper := given.get(key), Mapping):
            changes[key] = {
                k: _as_schema(v) if k in _SCHEMA_KEYS else v for k, v in wrapper.items()
            }
    return {**given, **changes}


def _as_response_format(given: Any) -> Any:
    if not _is_described(given):
        return _with_schemas(given)
    return {"type": "json_schema", "schema": _as_schema(given)}


def _as_tool(given: Any) -> Any:
    """A class by itself is a function of that name, described by its docstring."""
    if not _is_described(given):
        return _with_schemas(given)
    parameters = _as_schema(given)
    name = re.sub(r"[^A-Za-z0-9_-]", "_", getattr(given, "__name__", parameters.get("title", "")))
    described = {"description": parameters["description"]} if "description" in parameters else {}
    return {"type": "function", "function": {"name": name, **described, "parameters": parameters}}


def _is_described(given: object) -> bool:
    return isinstance(given, type | TypeAdapter)


if TYPE_CHECKING:  # A caller may give a class, and what reads the parameter gets JSON.
    Schema = Any
    ResponseFormat = Any
    Tool = Any
else:
    Schema = Annotated[Mapping[str, Any] | Flag, BeforeValidator(_as_schema)]
    ResponseFormat = Annotated[Mapping[str, Any], BeforeValidator(_as_response_format)]
    Tool = Annotated[Mapping[str, Any], BeforeValidator(_as_tool)]
StructuredOutputs = Annotated[Mapping[str, Any], BeforeValidator(_with_schemas)]
