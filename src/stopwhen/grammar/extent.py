"""How much text a schema forces.

llguidance writes out forced text with no bound, on the step loop, and a few lines of schema can
force gigabytes. So the schema is sketched as a graph that has only its lengths right.
"""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

from stopwhen.errors import RequestError
from stopwhen.formats.schemas import Schema, target
from stopwhen.grammar import regex
from stopwhen.grammar.graph import Either, Node, Series, Times, literal, shortest_texts
from stopwhen.grammar.limits import MAX_SHORTEST_TEXT
from stopwhen.grammar.schema import subschemas
from stopwhen.threads import checkpoint


def check(root: Schema, param: str) -> None:
    """Refuse a schema that forces too much, or that has to contain itself."""
    nodes: defaultdict[int, Node] = defaultdict(Series)

    def node(schema: Any) -> Node:
        return nodes[id(schema)] if isinstance(schema, dict) else _text(1)

    found = [schema for _, schema in subschemas(root)]
    if _is_plainly_short(found):
        return
    for schema in found:
        checkpoint()
        always = [_text(_own_length(schema)), *map(node, _field(schema, "allOf", []))]
        if "$ref" in schema:
            always.append(node(target(schema["$ref"], root)))
        for options in (_field(schema, "anyOf", []), _field(schema, "oneOf", [])):
            always += [Either(list(map(node, options)))] if options else []

        properties, count = _field(schema, "properties", {}), _count(schema, "minItems")
        names = [name for name in _field(schema, "required", []) if isinstance(name, str)]
        others = schema.get("additionalProperties")
        members: list[Node] = [
            Series([_text(len(name)), node(properties.get(name, others))]) for name in names
        ]
        members.append(_times(node(others), _count(schema, "minProperties") - len(names)))
        leading = (_field(schema, "prefixItems", []) or _field(schema, "items", []))[:count]
        items = [*map(node, leading), _times(node(schema.get("items")), count - len(leading))]
        for kind, parts in (("object", members), ("array", items)):
            # If the value may be of another type, these are only one way on.
            always.append(Times([Series(parts)], least=int(schema.get("type") == kind), most=1))
        node(schema).parts = always

    lengths = shortest_texts(Either(list(nodes.values())), MAX_SHORTEST_TEXT + 1)
    if node(root) not in lengths:
        raise RequestError("no text fits the schema: a value has to contain itself", param=param)
    if max(lengths.values()) > MAX_SHORTEST_TEXT:
        raise RequestError(
            f"the schema forces more characters than MAX_SHORTEST_TEXT ({MAX_SHORTEST_TEXT})",
            param=param,
        )


def _is_plainly_short(schemas: list[Schema]) -> bool:
    """Whether none can be forced twice, and all of them together force little."""
    total = 0
    for schema in schemas:
        checkpoint()
        names = _field(schema, "required", [])
        if "$ref" in schema or _count(schema, "minItems") > 1 or _count(schema, "minProperties"):
            return False
        if names and isinstance(schema.get("additionalProperties"), dict):
            return False
        if len(set(map(str, names))) < len(names):
            return False
        total += _own_length(schema) + 2 + sum(len(str(name)) + 1 for name in names)
    return total <= MAX_SHORTEST_TEXT


def _own_length(schema: Schema) -> int:
    values = [schema["const"]] if "const" in schema else _field(schema, "enum", [])
    patterns = [_field(schema, "pattern", ""), *_field(schema, "patternProperties", {})]
    return max(
        1,
        _count(schema, "minLength"),
        *(len(json.dumps(value, ensure_ascii=False)) for value in values),
        *(regex.longest_forced(pattern) for pattern in patterns if pattern),
    )


def _field(schema: Schema, keyword: str, empty: Any) -> Any:
    """The keyword's value, if it has the right type. If not, llguidance will say so."""
    return schema[keyword] if isinstance(schema.get(keyword), type(empty)) else empty


def _count(schema: Schema, keyword: str) -> int:
    return max(int(_field(schema, keyword, 0) or _field(schema, keyword, 0.0)), 0)


def _text(length: int) -> Node:
    return _times(literal(" "), length)


def _times(node: Node, count: int) -> Node:
    return Times([node], least=max(count, 0), most=None)
