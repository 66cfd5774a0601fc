"""As much of a schema as can be enforced, for a tool that is not strict."""

from __future__ import annotations

import contextlib
import copy
import functools
import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from stopwhen.errors import RequestError
from stopwhen.formats.schemas import Schema, branches, parameters, target
from stopwhen.grammar import schema as schemas
from stopwhen.grammar.checking import exact_mask
from stopwhen.grammar.limits import MAX_CACHED_TOOLS
from stopwhen.grammar.plain import is_plain
from stopwhen.grammar.validation import check, objection
from stopwhen.grammar.values import Arguments, JsonSchema
from stopwhen.threads import checkpoint

_LENGTHS = ("minLength", "maxLength")
_OF_VALUES = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_OF_SIZES = ("minProperties", "maxProperties")
#: Keywords, each with the one that covers the members which it does not.
_OF_SOME_MEMBERS = {"patternProperties": "additionalProperties", "prefixItems": "items"}


def enforceable(arguments: Arguments) -> Arguments:
    """The arguments themselves, or the tightest of some looser ones that a mask can enforce.

    Raises:
        RequestError: They are strict, and cannot be enforced in full. A call is sent as it is
            written, so unlike an answer it cannot be checked and then taken back.
    """
    checkpoint()
    return _enforceable(arguments, arguments.param)


def stand_ins(checked: JsonSchema) -> Iterator[JsonSchema | Arguments]:
    """Ever looser grammars for a mask whose replies are checked anyway. The last is any JSON."""
    for each in [replace(checked, checked=False), *islice(plainer_schemas(checked), 2)]:
        yield each
        yield Arguments(each)  # Its notation can spell values that have no fixed shape.
    yield Arguments(JsonSchema(True, param=checked.param))


def plainer_schemas(schema: JsonSchema) -> Iterator[JsonSchema]:
    """Ever looser schemas, for a notation that has shapes and types but few conditions."""
    root = schemas.prepare(schema)
    for keywords in ((*_OF_VALUES, *_OF_SIZES), ("pattern", "format"), _LENGTHS):
        for _, each in list(schemas.subschemas(root)):
            for some, rest in _OF_SOME_MEMBERS.items():
                if each.pop(some, None):
                    each[rest] = {}
            if "oneOf" in each:
                each.setdefault("anyOf", each.pop("oneOf"))
            for keyword in keywords:
                each.pop(keyword, None)
        yield JsonSchema(copy.deepcopy(root), param=schema.param)
    yield from (JsonSchema(each, param=schema.param) for each in _outlines(root))


@functools.lru_cache(MAX_CACHED_TOOLS)
def _enforceable(arguments: Arguments, param: str) -> Arguments:
    try:
        return _checked(arguments)
    except RequestError:
        if arguments.strict:
            if plain := exact_mask(arguments.schema):
                return _checked(replace(arguments, schema=plain))
            raise
        for looser in _looser(json.loads(arguments.schema.text)):
            with contextlib.suppress(RequestError):
                return _checked(replace(arguments, schema=JsonSchema(looser, param=param)))
        raise


def _checked(arguments: Arguments) -> Arguments:
    if is_plain(arguments.schema):
        return arguments
    if arguments.tags:  # Tags follow only the keywords that they need, and would miss a bad one.
        check.__wrapped__(arguments.schema)
    check.__wrapped__(arguments)
    return arguments


def _looser(root: Schema) -> Iterator[Schema]:
    """Without the keywords that fail; then with only the arguments' types; then any object."""
    for _, each in schemas.subschemas(root):
        _drop_unenforceable(each, root)
    yield root
    yield from _outlines(root)


def _outlines(root: Schema) -> Iterator[Schema]:
    named, required, others = parameters(root)
    types = {
        key: {"type": list(dict.fromkeys(option["type"] for option in branches(each, root)))}
        for key, each in named.items()
    }
    typed = {key: each if each["type"] else {} for key, each in types.items()}
    closed = {"additionalProperties": others is not False or not set(required) <= set(named)}
    yield {"type": "object", "properties": typed, "required": required, **closed}
    yield {"type": "object"}


def _drop_unenforceable(schema: Schema, root: Schema) -> None:
    for keyword in schemas.UNENFORCEABLE:
        schema.pop(keyword, None)
    if "oneOf" in schema:
        schema.setdefault("anyOf", schema.pop("oneOf"))
    if isinstance(schema.get("anyOf"), list):  # zod's `undefined`, which would become any value.
        schema["anyOf"] = [each for each in schema["anyOf"] if each != {"not": {}}]
    if "$ref" in schema and target(schema["$ref"], root) is None:
        del schema["$ref"]
    for keyword in [each for each in schema if each in schemas.HOLD_NO_SCHEMA]:
        if objection(json.dumps({keyword: schema[keyword]})):
            del schema[keyword]
