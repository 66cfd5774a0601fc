"""The one grammar that a request's shape parameters ask for, in whoever's spelling."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from stopwhen.errors import RequestError
from stopwhen.grammar import Choice, Gbnf, Grammar, JsonSchema, Regex, check
from stopwhen.grammar.checking import Conformance, split
from stopwhen.params import Params, gradual_json

_ANY_OBJECT = {"type": "object"}


def constraints_of(params: Params) -> tuple[Grammar | None, Conformance | None]:
    """A usable grammar, and the rule that checks what it leaves out. Call it off an event loop."""
    grammar = grammar_of(params)
    if isinstance(grammar, JsonSchema):
        return split(grammar)
    if grammar:
        check(grammar)
    return grammar, None


def grammar_of(params: Params) -> Grammar | None:
    grammars = list(_grammars(params))
    if len(grammars) > 1:
        fault = f"cannot be given together with {grammars[0].param}; choose one"
        raise RequestError(fault, param=grammars[1].param)
    return grammars[0] if grammars else None


def _grammars(params: Params) -> Iterator[Grammar]:
    if params.get("grammar"):  # llama.cpp's clients send an empty one for none
        yield Gbnf(params["grammar"])
    if "json_schema" in params:
        yield _schema(params["json_schema"], "json_schema")
    if params.get("response_format"):
        yield from _response_format(params["response_format"])
    for key, value in params.get("structured_outputs", {}).items():
        if value is not None and value is not False:
            yield _structured(key, value, f"structured_outputs.{key}")


def _response_format(given: Mapping[str, Any]) -> Iterator[Grammar]:
    for key in given.keys() - {"type", "json_schema", "schema"}:
        raise RequestError("unknown field", param=f"response_format.{key}")
    schema = given.get("schema")  # llama.cpp's place for it
    if isinstance(wrapper := given.get("json_schema"), Mapping):
        schema = wrapper.get("schema", schema)
    match given.get("type"):
        case "text" if schema is None:
            pass
        case "json_object":
            yield _schema(_ANY_OBJECT if schema is None else schema, "response_format")
        case "json_schema" if schema is not None:
            yield _schema(schema, "response_format")
        case "json_schema":
            raise RequestError("is required", param="response_format.json_schema.schema")
        case _:
            fault = "must be json_object, json_schema, or text with no schema"
            raise RequestError(fault, param="response_format.type")


def _structured(key: str, value: object, param: str) -> Grammar:
    match key, value:
        case "regex", str(pattern):
            return Regex(pattern, param=param)
        case "grammar", str(text):
            return Gbnf(text, param=param)
        case "choice", [*options] if options and all(isinstance(each, str) for each in options):
            return Choice(list(map(str, options)), param=param)
        case "json", _:
            return _schema(value, param)
        case "json_object", True:
            return _schema(_ANY_OBJECT, param)
    raise RequestError(
        "must be one of regex or grammar (a string), choice (a list of strings), json (a schema) "
        "or json_object (true)",
        param=param,
    )


def _schema(schema: object, param: str) -> JsonSchema:
    if isinstance(schema, str):
        try:
            schema = json.loads(schema, cls=gradual_json.Decoder)
        except (ValueError, RecursionError) as error:
            raise RequestError(f"is not JSON: {error}", param=param) from None
    if not isinstance(schema, Mapping | bool):
        raise RequestError("must be a JSON Schema", param=param)
    return JsonSchema(_ANY_OBJECT if schema == {} else schema, param=param)
