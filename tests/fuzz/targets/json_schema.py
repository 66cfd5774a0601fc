"""A schema is refused, or else each reply that its mask and its rule let through is valid."""

import contextlib
import json

import jsonschema
import referencing

from stopwhen.errors import RequestError
from stopwhen.grammar import Arguments, JsonSchema, enforceable
from stopwhen.grammar.checking import split
from tests.formats.replies import template
from tests.fuzz.harness import Slow, patience, random_for
from tests.fuzz.walking import assert_explained, is_usable, random_reply

#: As JSON, as raw tags, in Python's notation and in Gemma's.
NOTATIONS = [
    None,
    *(
        template(name).format.calls.tags
        for name in ("Qwen3-Coder", "LFM2.5-8B-A1B", "google-gemma-4-31B-it")
    ),
]
SMALL = {"type": "integer", "minimum": 1, "exclusiveMaximum": 9, "multipleOf": 2}
WORD = {"type": "string", "pattern": "^[a-c]+$", "minLength": 1, "maxLength": 3}


def holding(value, **more):
    return {"type": "object", "properties": {"a": value}, "required": ["a"], **more}


SEEDS = [
    holding(SMALL, additionalProperties=False),
    holding({"enum": ["x", 1.5, None, [1], {"b": True}]}, minProperties=1, maxProperties=2),
    holding({"anyOf": [WORD, {"type": ["null", "boolean"]}, {"const": 3}]}),
    holding({"oneOf": [SMALL, {"type": "number", "maximum": 4.5}]}),
    holding({"type": "array", "prefixItems": [WORD], "items": SMALL, "minItems": 1, "maxItems": 2}),
    holding({"type": "array", "uniqueItems": True, "contains": SMALL, "maxContains": 1}),
    holding({"$ref": "#/$defs/b"}, **{"$defs": {"b": {"anyOf": [SMALL, {"$ref": "#"}]}}}),
    holding({"type": "string", "format": "date"}, patternProperties={"^b": SMALL}),
    holding({"allOf": [WORD, {"not": {"const": "a"}}]}, propertyNames={"maxLength": 1}),
    holding(True, dependentRequired={"a": ["b"]}, dependentSchemas={"b": holding(SMALL)}),
    {
        "if": holding(SMALL),
        "then": {"required": ["b"]},
        "else": WORD,
        "unevaluatedProperties": SMALL,
    },
    {"$id": "urn:a", "$dynamicAnchor": "n", "items": {"$dynamicRef": "#n"}, "maxItems": 1},
    {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "items": [SMALL],
        "additionalItems": WORD,
    },
]


def check(case):
    random = random_for(case)
    try:
        if random.random() < 0.3:
            tool = Arguments(JsonSchema(case), random.choice(NOTATIONS), strict=False)
            return is_usable(enforceable(tool))
        mask, rule = split(JsonSchema(case))
    except RequestError as error:
        assert_explained(error)
        return False
    if not is_usable(mask) or (reply := random_reply(mask, random)) is None:
        return False
    value = json.loads(reply)
    try:
        matcher = rule and rule.matcher("", cutting=True)
        if matcher and (matcher.feed(reply) or matcher.finish()):
            return False
    except RequestError:
        return False
    kind = jsonschema.validators.validator_for(case, jsonschema.Draft202012Validator)
    with contextlib.suppress(Slow), patience():
        if kind(kind.META_SCHEMA).is_valid(case):  # The empty registry fetches nothing.
            assert kind(case, registry=referencing.Registry()).is_valid(value), reply
    return True
