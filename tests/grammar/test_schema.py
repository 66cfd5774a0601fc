import datetime
import decimal
import enum
import json
import os
import random
import uuid
from pathlib import Path
from typing import Annotated, Any, Literal

import jsonschema
import numpy as np
import pydantic
import pytest
from openai.lib._pydantic import to_strict_json_schema

from stopwhen.errors import RequestError
from stopwhen.grammar import JsonSchema, check
from tests.grammar.vocabularies import BYTES, accepts, generate, random_model, real

ROUNDS = int(os.environ.get("STOPWHEN_FUZZ_ROUNDS", "200"))


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = pydantic.Field(ge=0, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog", "puppy"]
    tricks: list[str] = pydantic.Field(max_length=2)


class Tree(pydantic.BaseModel):
    colour: Colour = pydantic.Field(description="A reference with a sibling.")
    children: list["Tree"] = pydantic.Field(max_length=2)
    parent: "Tree | None" = None


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(pattern="^[A-Z][a-z]{1,5}$")
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    other: Cat | Dog | None
    uniqueItems: bool


class Record(pydantic.BaseModel):
    key: uuid.UUID
    random_key: pydantic.UUID4
    time: datetime.time
    price: decimal.Decimal
    pair: tuple[int, str]
    counts: dict[str, int]
    anything: Any
    secret: pydantic.SecretStr
    path: Path
    ratio: float = pydantic.Field(gt=0, lt=1)
    old: int = pydantic.Field(default=0, deprecated=True)


def replies(schema, count):
    for seed in range(count):
        constraint = BYTES.compiler.constrain(JsonSchema(schema))
        if (passes := generate(constraint, BYTES, random_model(BYTES, seed))) is not None:
            yield b"".join(passes).decode()


@pytest.mark.parametrize("model", [Cat, Dog, Tree, Owner, Record])
@pytest.mark.parametrize(
    "export", [pydantic.BaseModel.model_json_schema.__func__, to_strict_json_schema]
)
def test_replies_are_valid_under_pydantic_schemas(model, export):
    schema = export(model)
    texts = list(replies(schema, 15))
    assert len(texts) > 10
    for text in texts:
        jsonschema.validate(json.loads(text), schema)


def random_schema(generator, depth):
    def inner():
        return random_schema(generator, depth - 1)

    def some(**keywords):
        return {name: value for name, value in keywords.items() if generator.random() < 0.4}

    scalars = [
        {"type": "integer", **some(minimum=-3, exclusiveMaximum=40, multipleOf=3)},
        {"type": "number", **some(minimum=0.5, maximum=7)},
        {"type": "string", **some(minLength=1, maxLength=3, pattern="^[ab]+$")},
        {"type": ["boolean", "null"]},
        {"enum": [1, 12, "a", "ab", None]},
        {"const": {"a": [1]}},
        {"$ref": "#/$defs/shared"},
        True,
    ]
    kind = generator.choice("sooaau") if depth else "s"
    if kind == "o":
        names = generator.sample(["a", "ab", 'q"', "é"], generator.randint(0, 3))
        return {
            "type": generator.choice(["object", "object", ["object", "null"]]),
            "properties": {name: inner() for name in names},
            "required": [name for name in names if generator.random() < 0.5],
            **(some(additionalProperties=inner()) if generator.random() < 0.3 else {}),
        }
    if kind == "a":
        return {"type": "array", "items": inner(), **some(minItems=1, maxItems=2)}
    return {"anyOf": [inner(), inner()]} if kind == "u" else generator.choice(scalars)


def test_random_schemas_give_valid_replies_and_take_them_back_in_any_layout():
    generator = random.Random(2)
    shared = {"type": "array", "items": {"$ref": "#/$defs/shared"}, "maxItems": 2}
    count = 0
    for _ in range(ROUNDS):
        schema = {"allOf": [random_schema(generator, 3)], "$defs": {"shared": shared}}
        for text in replies(schema, 3):
            value = json.loads(text)
            assert jsonschema.Draft202012Validator(schema).is_valid(value), (schema, text)
            count += 1
            if not any(character.isdigit() for character in text):  # Python respells numbers
                for layout in ({}, {"indent": 2}, {"separators": (",", ":")}):
                    start = json.dumps(value, ensure_ascii=False, **layout).replace("\x7f", "a")
                    assert accepts(JsonSchema(schema), "", start=start), (schema, start)
    assert count > ROUNDS * 2.7


@pytest.mark.parametrize("length", [1999, 2000, 2001])
def test_a_long_max_length_is_enforced(length):
    grammar = JsonSchema({"type": "string", "maxLength": length})
    assert accepts(grammar, json.dumps("a" * length))
    assert not accepts(grammar, json.dumps("a" * (length + 1)))


def fond_of_whitespace(text):
    order = b'"' if text.count(b'"') % 2 else b'\n\t ]}"'
    logits = np.zeros(len(BYTES.pieces), dtype=np.float32)
    logits[list(order)] = np.arange(len(order), 0, -1)
    return logits


@pytest.mark.parametrize("schema", [Dog.model_json_schema(), {"type": "object"}, True])
def test_a_model_that_prefers_whitespace_still_ends_the_value(schema):
    passes = generate(BYTES.compiler.constrain(JsonSchema(schema)), BYTES, fond_of_whitespace, 200)
    jsonschema.validate(json.loads(b"".join(passes)), schema)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (Dog.model_json_schema(), '{"kind": "dog", "tricks": [\n    "sit",\n    "beg"\n  ]}'),
        ({"type": "object", "properties": {"a": {"type": "null"}}}, '{\n  "a": null\n}'),
        ({"type": "object"}, '{\n  "a": [\n    1\n  ]\n}'),
    ],
)
def test_what_could_close_at_once_may_go_on_in_a_new_line_instead(schema, text):
    assert accepts(JsonSchema(schema), text)


def test_keys_and_punctuation_are_forced_in_the_models_own_tokens():
    vocabulary = real("gpt-2")
    names = ["is_active", "has_children", "is_verified"]
    properties = {name: {"type": "boolean"} for name in names}
    grammar = JsonSchema({"type": "object", "properties": properties, "required": names})
    text = json.dumps(dict.fromkeys(names, True)).encode()
    constraint = vocabulary.compiler.constrain(grammar)
    tokens = []
    for _ in names:
        for token in [*constraint.forced(), vocabulary.ids[b" true"]]:
            constraint.accept(token)
            tokens.append(token)
    assert tokens + constraint.forced() == vocabulary.encode_fragment(text)


def test_only_listed_properties_are_written_unless_others_are_invited():
    schema = {"type": "object", "properties": {"a": {"type": "null"}}}
    assert not accepts(JsonSchema(schema), '{"a": null, "b": 1}')
    assert accepts(JsonSchema({**schema, "additionalProperties": True}), '{"a": null, "b": 1}')
    assert not accepts(JsonSchema({"type": "object", "properties": {}}), '{"b": 1}')
    both = {"allOf": [schema, {"properties": {"b": {"type": "integer"}}, "required": ["b"]}]}
    assert accepts(JsonSchema(both), '{"a": null, "b": 1}')


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"properties": {"a": {"uniqueItems": True}}}, "#/properties/a: the keyword 'uniqueItems'"),
        ({"$ref": "#/parts/a", "parts": {"a": {"type": "null", "not": {}}}}, "#/parts/a.*'not'"),
        ({"if": {"type": "string"}, "then": False}, "'if'"),
        ({"contains": {"const": 1}}, "'contains'"),
        ({"dependentRequired": {"a": ["b"]}}, "'dependentRequired'"),
        ({"propertyNames": {"maxLength": 2}}, "'propertyNames'"),
        ({"x-guidance": {"lenient": True}}, "'x-guidance'"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf"),
        ({"items": {"type": "string", "format": 7}}, "#/items: 'format'"),
        ({"type": "string", "pattern": "(?=a)"}, "'pattern'"),
        ({"type": "text"}, "'type'"),
        ({"type": "object", "required": "a"}, "'required'"),
        ({"type": "array", "items": {}, "minItems": "2"}, "'minItems'"),
        ({"type": "integer", "minimum": 3, "maximum": 2}, "minimum"),
        ({"const": 2**53 + 1}, "'const'"),
        ({"$ref": "#/$defs/missing"}, "points at nothing"),
        ({"$ref": "other.json"}, r"'\$ref'"),
        ({"$ref": "#"}, "no text fits"),
        (False, "allows no value"),
        ({"const": float("nan")}, "not JSON"),
        ({"const": "\ud800"}, "surrogate"),
        ({"type": "array", "minItems": 10**9}, "MAX_SHORTEST_TEXT"),
        ({"type": "string", "pattern": "^(?<a>(a{999}){999}){999}$"}, "MAX_SHORTEST_TEXT"),
        ({"minItems": 999, "items": {"const": ["a" * 999]}}, "MAX_SHORTEST_TEXT"),
        ({"type": "array", "prefixItems": [{"$ref": "#"}], "minItems": 1}, "contain itself"),
        (nested(200), "MAX_SCHEMA_NESTING"),
        ({"enum": list(range(100_000))}, "MAX_GRAMMAR_LENGTH"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_enforced_is_refused_by_name(schema, message):
    for attempt in (check, BYTES.compiler.constrain):
        with pytest.raises(RequestError, match=message) as caught:
            attempt(JsonSchema(schema, param="response_format"))
        assert caught.value.param == "response_format"


def test_a_long_chain_of_references_does_not_overflow_the_stack():
    links = {
        f"d{i}": {"type": "array", "prefixItems": [{"$ref": f"#/$defs/d{i + 1}"}]}
        for i in range(3000)
    }
    assert accepts(JsonSchema({"$ref": "#/$defs/d0", "$defs": {**links, "d3000": {}}}), "[[[]]]")


def test_bounds_beyond_any_reply_are_accepted():
    assert accepts(JsonSchema({"type": "integer", "minimum": -(2**63), "maximum": 2**63}), "-12")
    assert accepts(JsonSchema({"type": "number", "maximum": 1.7e308}), "1.5")
    assert accepts(JsonSchema({"type": "string", "maxLength": 2**31 - 1}), '"a"')


def test_keywords_that_ask_for_nothing_are_accepted():
    schema = {"type": "array", "items": {"type": "null"}, "uniqueItems": False, "x-note": 1}
    assert accepts(JsonSchema(schema), "[null, null]")


def test_pydantics_pattern_for_a_decimal_is_enforced_despite_its_lookahead():
    schema = {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$", "maxLength": 6}
    texts = list(replies(schema, 15))
    assert texts
    for text in texts:
        jsonschema.validate(json.loads(text), schema)
