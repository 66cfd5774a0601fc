"""The arguments of tool calls, and the length of numbers."""

import itertools
import json

import jsonschema
import numpy as np
import pytest

from stopwhen.errors import RequestError
from stopwhen.grammar import Arguments, Gbnf, JsonSchema, enforceable
from stopwhen.grammar.limits import MAX_DIGITS, MAX_UNORDERED_KEYS
from tests.formats.replies import object_of, plan, split, template, tool
from tests.grammar.vocabularies import BYTES, Toy, accepts, follows, generate, random_model, real

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
LINES = object_of("path", end=INTEGER, start=INTEGER, path=INTEGER)


def tags():
    return template("Qwen3-Coder").format.calls.tags


def tagged(pairs):
    return "".join(f"\n<parameter={k}>\n{v}\n</parameter>" for k, v in pairs) + "\n</function>"


def as_json(pairs):
    return "{" + ", ".join(f'"{key}": {value}' for key, value in pairs) + "}"


@pytest.mark.parametrize("write", [as_json, tagged])
@pytest.mark.parametrize("is_open", [False, True])
def test_keys_come_in_any_order_once_each_with_the_required_among_them(write, is_open):
    schema = JsonSchema(LINES | {"additionalProperties": is_open})
    grammar = Arguments(schema, tags() if write is tagged else None)
    for size in range(4):
        for keys in itertools.product(["end", "start", "path", "ends"], repeat=size):
            listed = [key for key in keys if key != "ends"]
            fits = "path" in keys and len(set(listed)) == len(listed)
            fits &= is_open or "ends" not in keys
            assert accepts(grammar, write((key, 1) for key in keys)) == fits, keys


def test_nested_keys_come_in_any_order_too_but_not_those_of_a_response():
    schema = JsonSchema(object_of(ranges={"type": "array", "items": LINES}))
    text = '{"ranges": [{"path": 1, "start": 2, "end": 3}]}'
    assert (accepts(Arguments(schema), text), accepts(schema, text)) == (True, False)


def test_keys_past_the_limit_follow_in_order():
    keys = [f"k{number}" for number in range(MAX_UNORDERED_KEYS + 2)]
    grammar = Arguments(JsonSchema(object_of(**dict.fromkeys(keys, INTEGER))))
    assert accepts(grammar, as_json((key, 1) for key in [*keys[-3::-1], *keys[-2:]]))


@pytest.mark.parametrize("seed", range(8))
def test_whatever_is_written_fits_the_schema(seed):
    node = object_of(
        "id", id={"type": ["integer", "null"]}, next={"$ref": "#/$defs/Node"}, no=False
    )
    pair = {"type": "array", "prefixItems": [INTEGER, {"const": "x"}], "items": False}
    schema = object_of("node", "pair", node={"$ref": "#/$defs/Node"}, pair=pair, any={})
    schema["$defs"] = {"Node": node}
    constraint = BYTES.compiler.constrain(Arguments(JsonSchema(schema)))
    text = b"".join(generate(constraint, BYTES, random_model(BYTES, seed)))
    jsonschema.validate(json.loads(text), schema)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({}, ["", "a\n</parameter> b", "\n\n", "<"], ["a\n</parameter>\n<b"]),
        ({"minLength": 2, "maxLength": 3}, ["東京", "a\nb"], ["a", "abcd"]),
        ({"pattern": "b+c"}, ["abbcd"], ["ac"]),
        ({"pattern": r"^\$[0-9]"}, ["$12"], ["a$1"]),
        ({"pattern": "[$^]"}, ["a$b"], ["ab"]),
        ({"format": "date-time"}, ["2026-01-31T08:00:00Z"], ["2026-04-31T08:00:00Z"]),
        ({"enum": ["a", "ab"]}, ["a", "ab"], ["b", '"a"']),
    ],
)
def test_a_raw_string_meets_its_schema(schema, good, bad):
    grammar = Arguments(JsonSchema(object_of("s", s={"type": "string", **schema})), tags())
    for text in good + bad:
        assert accepts(grammar, tagged([("s", text)]), real("qwen2")) == (text in good), text


@pytest.mark.parametrize("text", ["", "a", "</arg_value> "])
def test_a_raw_string_ends_in_a_control_token(text):
    markers = [b"<arg_key>", b"</arg_key>", b"<arg_value>", b"</arg_value>", b"</tool_call>"]
    vocabulary = Toy(controls=[b"<|end|>", b"<|stop|>", *markers])
    schema = JsonSchema(object_of("s", s={"type": "string"}))
    constraint = vocabulary.compiler.constrain(
        Arguments(schema, template("GLM-4.7-Flash").format.calls.tags)
    )
    pieces = [markers[0], b"s", *markers[1:3], *(each.encode() for each in text), *markers[3:]]
    assert follows(constraint, [vocabulary.ids[each] for each in pieces])


def loves_digits(_):
    logits = np.zeros(len(BYTES.pieces), dtype=np.float32)
    logits[[BYTES.ids[each] for each in (b"7", b"}", b"]", b'"')]] = 4, 3, 2, 1
    return logits


@pytest.mark.parametrize(
    ("grammar", "start"),
    [
        (JsonSchema(object_of("pi", pi={"type": "number"})), '{"pi": 3.'),
        (JsonSchema(object_of("pi", pi={"type": "number", "minimum": 3})), '{"pi": 3.'),
        (JsonSchema({"type": "object"}), '{"pi": [3.'),
        (JsonSchema({"type": "array", "items": INTEGER}), "["),
        (Arguments(JsonSchema(object_of("pi", pi={"type": "number"}))), '{"pi": 3.'),
    ],
)
def test_every_json_number_ends(grammar, start):
    constraint = BYTES.compiler.constrain(grammar, start=start.encode())
    text = b"".join(generate(constraint, BYTES, loves_digits, limit=100)).decode()
    assert text.count("7") == MAX_DIGITS
    assert json.loads(start + text)


@pytest.mark.parametrize(
    ("grammar", "text"),
    [
        (JsonSchema({"type": "string"}), f'"{"7" * 50}"'),
        (JsonSchema({"type": "string", "pattern": r"^\d{50}$"}), f'"{"7" * 50}"'),
        (JsonSchema({"type": "string", "pattern": "^[0-9a-f]{32}$"}), f'"{"0" * 32}"'),
        (JsonSchema({"type": "string", "minLength": 30}), f'"{"7" * 30}"'),
        (JsonSchema(INTEGER), str(2**64)),
        (Gbnf("root ::= [0-9]+"), "7" * 50),
    ],
)
def test_other_digits_go_on(grammar, text):
    assert accepts(grammar, text)


def test_keys_come_in_any_order_behind_a_reference_at_the_root():
    schema = {"type": "object", "$ref": "#/$defs/Lines", "$defs": {"Lines": LINES}}
    assert accepts(Arguments(JsonSchema(schema)), '{"path": 1, "start": 2, "end": 3}')


@pytest.mark.parametrize("key", ["it's", 'a"b', "C:\\x", "$gt", "日本"])
def test_an_open_object_takes_any_ordinary_key_and_a_listed_one_only_once(key):
    member = f"{json.dumps(key, ensure_ascii=False)}: 1"
    assert accepts(Arguments(JsonSchema({"type": "object"})), f"{{{member}}}")
    listed = JsonSchema(object_of(**{key: INTEGER}) | {"additionalProperties": True})
    assert not accepts(Arguments(listed), f"{{{member}, {member}}}")


@pytest.mark.parametrize("key", ["it's", "a b", "$gt", "_id", "日本"])
@pytest.mark.parametrize("is_listed", [False, True])
def test_gemma_writes_such_keys_bare(key, is_listed):
    inner = object_of(key, **{key: INTEGER}) if is_listed else {"type": "object"}
    start = plan("google-gemma-4-31B-it", tools=[tool("f", object_of(where=inner))])
    text = f"<|tool_call>call:f{{where:{{{key}:1}}}}<tool_call|>"
    assert accepts(start.calls.grammar, text)
    assert split(start, text).calls == [("f", {"where": {key: 1}})]


def test_an_optional_value_from_zod_keeps_its_type():
    schema = JsonSchema(object_of(n={"anyOf": [{"not": {}}, INTEGER]}))
    grammar = enforceable(Arguments(schema, strict=False))
    assert (accepts(grammar, '{"n": 1}'), accepts(grammar, '{"n": "1"}')) == (True, False)


@pytest.mark.parametrize(
    "condition", [{"minProperties": 1}, {"maxProperties": 1}, {"patternProperties": {"a": INTEGER}}]
)
def test_tags_refuse_a_strict_condition_on_the_arguments_as_a_whole(condition):
    schema = JsonSchema({"type": "object"} | condition)
    assert accepts(enforceable(Arguments(schema, tags(), strict=False)), tagged([("path", 1)]))
    with pytest.raises(RequestError, match="as a whole"):
        enforceable(Arguments(schema, tags()))


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        ({"enum": ["1", 3]}, ["1", 3]),
        ({"anyOf": [STRING, INTEGER | {"minimum": 500}]}, ["12", 512]),
        ({"anyOf": [STRING, {"type": "array", "items": STRING}]}, ["[1]", ["a"]]),
        ({"anyOf": [STRING, LINES]}, ["{}", '{"path": "a"}', {"path": 1}]),
        ({}, ["a", 1.5, None, [{"a": 1}]]),
    ],
)
def test_a_raw_value_is_text_unless_it_fits_another_alternative(schema, values):
    start = plan("Qwen3-Coder", tools=[tool("f", object_of(v=schema))])
    for value in values:
        spelt = value if isinstance(value, str) else json.dumps(value)
        text = f"<tool_call>\n<function=f>{tagged([('v', spelt)])}\n</tool_call>"
        assert accepts(start.calls.grammar, text)
        assert split(start, text).calls == [("f", {"v": value})]
