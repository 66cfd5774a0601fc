"""What a JSON Schema says of the types of a tool's arguments, which tags do not show."""

from __future__ import annotations

import re
from itertools import compress
from operator import ge, gt, le, lt
from typing import Any
from urllib.parse import unquote

from stopwhen.formats.calls import JSON_TYPES
from stopwhen.formats.limits import MAX_SCHEMA_BRANCHES

Schema = dict[str, Any]

_PYTHON_TYPES = (str, int, float, bool, type(None), list, dict)
_BOUNDS = {"minimum": ge, "maximum": le, "exclusiveMinimum": gt, "exclusiveMaximum": lt}


def target(reference: Any, root: Schema) -> Any:
    """What a `$ref` of the form `#/a/b` points at, or None."""
    if not isinstance(reference, str) or not re.match("#(/|$)", reference):
        return None
    found: Any = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(found, list):
            found = (
                found[int(step)]
                if re.fullmatch("[0-9]{1,9}", step) and int(step) < len(found)
                else None
            )
        elif isinstance(found, dict):
            found = found.get(step.replace("~1", "/").replace("~0", "~"))
        else:
            return None
    return found


def type_of(value: object) -> str:
    """The JSON type of a value that `json` has read."""
    fits = (isinstance(value, each) for each in _PYTHON_TYPES)
    return "boolean" if isinstance(value, bool) else next(compress(JSON_TYPES, fits), "array")


def branches(schema: Any, root: Schema) -> list[Schema]:
    """The schema as alternatives of one `type` each, with references and combiners undone."""
    found: list[Schema] = []
    todo = [schema]
    for _, each in zip(range(MAX_SCHEMA_BRANCHES), todo, strict=False):
        if each is False:
            continue
        rest = dict(each) if isinstance(each, dict) else {}
        if "$ref" in rest:
            todo.append(_merged(target(rest.pop("$ref"), root), rest))
        elif options := _list(rest.pop("anyOf", None)) or _list(rest.pop("oneOf", None)):
            todo += (_merged(option, rest) for option in options[:MAX_SCHEMA_BRANCHES])
        elif members := _list(rest.pop("allOf", None)):
            todo.append(_merged(members[0], {**rest, "allOf": members[1:]}))
        else:
            found += _typed(rest)
    return found


def parameters(root: Schema) -> tuple[Schema, list[str], Any]:
    """The schema of each named argument, the names that are required, and the schema of others."""
    objects = [each for each in branches(root, root) if each["type"] == "object"] or [{}]
    options: dict[str, list[Any]] = {}
    for each in objects:
        for name, schema in _dict(each.get("properties")).items():
            options.setdefault(name, []).append(schema)
    named = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in options.items()}
    first, *others = ([n for n in _list(o.get("required")) if isinstance(n, str)] for o in objects)
    shared = set(first).intersection(*others)
    required = [name for name in dict.fromkeys(first) if name in shared]
    return named, required, objects[0].get("additionalProperties", not named)


def fits(value: Any, schema: Any, root: Schema) -> bool:
    """Whether a value has the types, listed values, bounds and required keys of a schema."""
    kind = type_of(value)
    kinds = (kind, "number") if kind == "integer" else (kind,)
    options = [e for e in branches(schema, root) if e["type"] in kinds and _meets(value, e)]
    if len(options) != 1:  # To enter several could take time exponential in the value's depth.
        return bool(options)
    (fitting,) = options
    if kind == "array" and "prefixItems" not in fitting:
        return all(fits(each, fitting.get("items"), root) for each in value)
    if kind == "object" and "patternProperties" not in fitting:
        named, others = _dict(fitting.get("properties")), fitting.get("additionalProperties")
        return all(fits(each, named.get(key, others), root) for key, each in value.items())
    return True


def _meets(value: Any, schema: Schema) -> bool:
    if "enum" in schema:
        return value in schema["enum"]
    if isinstance(value, dict):
        return all(key in value for key in _list(schema.get("required")) if isinstance(key, str))
    bounds = ((compare, schema.get(keyword)) for keyword, compare in _BOUNDS.items())
    return schema["type"] not in ("integer", "number") or all(
        compare(value, bound) for compare, bound in bounds if isinstance(bound, int | float)
    )


def _typed(schema: Schema) -> list[Schema]:
    said = schema.get("type", list(JSON_TYPES))
    kinds = [kind for kind in JSON_TYPES if kind == said or kind in _list(said)]
    if "const" not in schema and "enum" not in schema:
        return [{**schema, "type": kind} for kind in kinds]
    values = [schema.pop("const")] if "const" in schema else _list(schema["enum"])
    kinds += ["integer"] if "number" in kinds and "integer" not in kinds else []
    by_kind = {kind: [value for value in values if type_of(value) == kind] for kind in kinds}
    return [{**schema, "type": kind, "enum": each} for kind, each in by_kind.items() if each]


def _merged(inner: Any, outer: Schema) -> Any:
    """One schema for two that both apply. Where they say the same keyword, the inner one wins."""
    if not isinstance(inner, dict):
        return inner is not False and outer
    merged = {**outer, **inner}
    if "properties" in inner and "properties" in outer:
        merged["properties"] = {**_dict(outer["properties"]), **_dict(inner["properties"])}
    for keyword in {"required", "allOf"} & merged.keys():
        merged[keyword] = _list(outer.get(keyword)) + _list(inner.get(keyword))
    return merged


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _dict(value: Any) -> Schema:
    return value if isinstance(value, dict) else {}
