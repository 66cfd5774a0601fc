"""The mask and the matcher of a schema that no mask can hold, with `jsonschema` as the oracle."""

import json
import os
import random

import jsonschema
import pytest

from stopwhen.errors import RequestError
from stopwhen.grammar import Arguments, JsonSchema, enforceable, limits
from stopwhen.grammar.checking import breach, drafts, split
from stopwhen.grammar.checking.checker import Checker
from tests.grammar.vocabularies import BYTES, accepts, generate, random_model

ROUNDS = int(os.environ.get("STOPWHEN_FUZZ_ROUNDS", "60"))

TAGS = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
NAME = {"type": "string", "not": {"enum": ["root", "admin"]}}
SHAPE = {
    "type": "object",
    "properties": {key: {"type": "integer"} for key in ("radius", "width", "height")},
    "oneOf": [{"required": ["radius"]}, {"required": ["width", "height"]}],
}
ADDRESS = {
    "type": "object",
    "properties": {"country": {"type": "string"}, "code": {"type": "string"}},
    "required": ["country", "code"],
    "if": {"properties": {"country": {"const": "US"}}},
    "then": {"properties": {"code": {"pattern": "^[0-9]{5}$"}}},
}


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def draft(number):
    return {"$schema": f"http://json-schema.org/draft-0{number}/schema#"}


def follow(schema, pieces):
    """The match, if there is one, and how many characters were let go before it."""
    matcher = split(JsonSchema(schema))[1].matcher("", True)
    read = released = 0
    for piece in pieces:
        if match := matcher.feed(piece):
            return match, released
        read += len(piece)
        assert read - matcher.held >= released
        released = read - matcher.held
    return matcher.finish(), released


@pytest.mark.parametrize(
    ("schema", "marked"),
    [
        (record(tags=TAGS), '{"tags": ["a", "b", «"\\u0061"», "c"]}'),
        ({"uniqueItems": True}, "[1, true, «1.0»]"),
        ({"uniqueItems": True}, '[{"a": 1, "b": 2}, «{"b": 2, "a": 1}»]'),
        (record(tags={"anyOf": [TAGS, {"type": "null"}]}), '{"tags": ["a", «"a"»]}'),
        (record(id={"type": "integer"}, name=NAME), '{"id": 1, "name": «"root"»}'),
        ({"type": "integer", "not": {"const": 7}}, "«7»"),
        ({"items": {"oneOf": [{"multipleOf": 2}, {"multipleOf": 3}]}}, "[2, 3, «6», 8]"),
        ({"propertyNames": {"not": {"const": "id"}}}, '{"a": 1, «"id"»: 2}'),
        ({"properties": {"a": {"items": {"$ref": "#"}}}, "patternProperties": {"a": {"$ref": "#"}},
          "uniqueItems": True, "not": {"type": "null"}, "type": ["object", "array"]},
         '{"a": [[], «[]»]}'),
        ({"minProperties": 2}, '{"a": 1, «"a"»: 2}'),
        ({"propertyNames": {"maxLength": 2}}, '{"a": 1, «"a"»: 2}'),
        ({**SHAPE, "oneOf": [{}], "maxProperties": 2}, '{"radius": 1, "width": 2, «"height"»: 3}'),
        (record(a={"contains": {"const": 1}}, b={}), '{"a": «[2, 3]», "b": 1}'),
        (ADDRESS, '{"country": "US", "code": «"N1"»}'),
        ({"patternProperties": {"a": {"minimum": 1}, "b": {"maximum": 2}}}, '{"a": 3, "ab": «3»}'),
        ({"type": "string", "pattern": r"^(?!\.)(?=.*\d)[a-z.\d]+$"}, '«".a1"»'),
        ({"items": {"not": {"type": "string", "format": "date"}}}, '["May", «"2020-05-01"»]'),
        ({**draft(3), "items": {"disallow": [{"divisibleBy": 2}]}}, "[1, «2»]"),
        ({**draft(4), "items": [{}, {"$ref": "#u"}], "not": {"type": "null"},
          "definitions": {"u": {"id": "#u", **TAGS}}}, '[["a", "a"], ["a", «"a"»]]'),
        ({"$dynamicAnchor": "tree", "uniqueItems": True, "items": {"$dynamicRef": "#tree"}},
         "[[1], [2, «2»]]"),
    ],
)  # fmt: skip
def test_the_match_is_the_smallest_value_at_fault_and_none_of_it_was_let_go(schema, marked):
    text = marked.replace("«", "").replace("»", "")
    for pieces in ([text], text):
        match, released = follow(schema, pieces)
        assert (match.start, match.end) == (marked.index("«"), marked.index("»") - 1)
        assert match.settled <= match.end + 1
        assert match.finish_reason == "length"
        assert released <= match.start


@pytest.mark.parametrize(
    ("schema", "marked"),
    [
        (record(story={"type": "string"}, tags=TAGS), '{"story": "Once upon a«'),
        (record(tags=TAGS), '{"tags": ["a", "b"«, "c'),
        (record(tags=TAGS, story={"type": "string"}), '{"tags": ["a"], "story": "Once«'),
        (record(name=NAME), '{"name": «"ro'),
        (SHAPE, '{"width": 1, "height": 2}«'),
    ],
)
def test_only_text_that_may_be_at_fault_is_held(schema, marked):
    assert follow(schema, marked.replace("«", "")) == (None, marked.index("«"))


@pytest.mark.parametrize("text", ["Let me look that up.", '["a"}', "1, 2", "]", '["a", "b'])
def test_text_that_is_not_json_is_no_match(text):
    assert follow({"uniqueItems": True}, text)[0] is None


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (SHAPE, '{"radius": 1, "width": 2}', '{"radius": 1, "width": 2, "height": 3}'),
        ({**SHAPE, "oneOf": [{}], "dependencies": {"width": ["height"]}}, "{}", '{"width": 1}'),
        (NAME, '"rooted"', '"root"'),
        (NAME, '"ro"', '"\\u0072oot"'),
        ({"not": {"enum": ["a-]^\n", "", 7]}}, '"a-]^\\t"', '"a-]^\\n"'),
        ({"type": "number", "not": {"const": 7}}, "7.5", "7.0"),
        (ADDRESS, '{"country": "UK", "code": "N1"}', '{"country": "US", "code": "N1"}'),
        ({"enum": [1, 2, 3], "not": {"const": 2}}, "3", "2"),
        ({"type": "integer", "not": {"minimum": 1, "maximum": 5}}, "6", "5"),
        ({"type": "integer", "if": {"minimum": 9}, "then": {"multipleOf": 5}}, "10", "11"),
        ({"type": "array", "contains": {"const": 1}, "maxItems": 3}, "[2, 1]", "[2, 3]"),
        ({"type": "object", "propertyNames": {"enum": ["a", "b"]}}, '{"b": 1}', '{"c": 1}'),
        ({"allOf": [record(a={})], "unevaluatedProperties": False}, '{"a": 1}', '{"a": 1, "b": 1}'),
        ({"prefixItems": [{}], "unevaluatedItems": {"type": "null"}}, "[1, null]", "[1, 2]"),
    ],
)
def test_what_can_be_masked_is_masked_and_serves_a_strict_tool(schema, valid, invalid):
    mask, rule = split(JsonSchema(schema))
    assert rule.mask.is_exact
    assert accepts(mask, valid)
    assert not accepts(mask, invalid)
    tool = enforceable(Arguments(JsonSchema(record(x=schema))))
    assert accepts(tool, f'{{"x": {valid}}}')
    assert not accepts(tool, f'{{"x": {invalid}}}')


def test_a_strict_tool_that_needs_a_check_is_refused_by_name():
    with pytest.raises(RequestError, match="#/properties/tags: the keyword 'uniqueItems'"):
        enforceable(Arguments(JsonSchema(record(tags=TAGS))))


def test_a_set_of_listed_values_ends_when_they_are_used_up():
    mask, _ = split(JsonSchema({"type": "array", "items": {"enum": [1, 2]}, "uniqueItems": True}))
    assert accepts(mask, "[2, 1]")
    assert not accepts(mask, "[2, 1, 2]")


def test_an_unknown_format_is_an_annotation_and_needs_no_check():
    mask, rule = split(JsonSchema(record(isbn={"type": "string", "format": "isbn"})))
    assert (mask.schema, rule) == (record(isbn={"type": "string"}), None)


def test_a_keyword_of_a_later_draft_is_honoured_where_that_is_safe():
    assert follow({**draft(4), "propertyNames": {"const": "a"}}, '{"b": 1}')[0]
    # Draft 4 has no `const`, so to it every string meets both options.
    either = {"type": ["string", "null"], "oneOf": [{"const": "a"}, {"type": "string"}]}
    assert follow({**draft(4), **either, "uniqueItems": True}, '"b"')[0]


KEYS = ("a", "b", "c")
SCALARS = (None, True, False, 0, 1, 2, 6, 1.5, "", "a", "b", "ab")


def random_value(generator, depth=2):
    kind = generator.choice("ssao") if depth else "s"
    if kind == "s":
        return generator.choice(SCALARS)
    keys = generator.sample(KEYS, generator.randint(0, 3))
    members = {key: random_value(generator, depth - 1) for key in keys}
    return members if kind == "o" else list(members.values())


def random_schema(generator, depth, booleans=True):
    def inner():
        return random_schema(generator, depth - 1, booleans)

    def keys():
        return generator.sample(KEYS, generator.randint(1, 2))

    plain = [
        lambda: {"type": generator.choice(["object", "array", "string", "integer", "number"])},
        lambda: {"enum": [random_value(generator, 1) for _ in range(3)]},
        lambda: {generator.choice(["minimum", "exclusiveMaximum", "multipleOf"]): 2},
        lambda: {
            generator.choice(["min", "max"])
            + generator.choice(["Length", "Items", "Properties"]): generator.randint(0, 2)
        },
        lambda: {"pattern": generator.choice(["^a", "b"])},
        lambda: {"required": keys()},
        lambda: {"uniqueItems": True},
        lambda: {"dependentRequired": {"a": keys()}},
    ]
    one = ["not", "items", "contains", "propertyNames", "additionalProperties"]
    one += ["unevaluatedProperties", "unevaluatedItems"]
    several = ["oneOf", "anyOf", "allOf", "prefixItems"]
    nested = [
        *[lambda: {generator.choice(one): inner()}] * 4,
        *[lambda: {generator.choice(several): [inner(), inner()]}] * 3,
        *[lambda: {"properties": {key: inner() for key in keys()}}] * 2,
        lambda: {"patternProperties": {key: inner() for key in keys()}},
        lambda: {"dependentSchemas": {"b": inner()}},
        lambda: {"if": inner(), "then": inner(), "else": inner()},
    ]
    if booleans and generator.random() < 0.1:
        return generator.random() < 0.5
    makers = generator.sample(plain + nested if depth else plain, generator.randint(1, 3))
    return {keyword: value for make in makers for keyword, value in make().items()}


def test_over_random_schemas_no_invalid_text_passes_and_no_valid_reply_is_refused():
    generator = random.Random(int(os.environ.get("STOPWHEN_FUZZ_SEED", "3")))
    finished = faults = 0
    for _ in range(ROUNDS):
        # The `not` makes sure that there is something to check.
        schema = {"allOf": [random_schema(generator, 2)], "not": {"type": "null"}}
        oracle = jsonschema.Draft202012Validator(schema)
        texts = [json.dumps(random_value(generator)) for _ in range(30)]
        for text in texts:
            is_valid = oracle.is_valid(json.loads(text))
            assert (breach(JsonSchema(schema), text) is None) == is_valid, (schema, text)
        try:
            mask, rule = split(JsonSchema(schema))
        except RequestError as error:
            assert "allows no value" in error.message, schema
            assert not any(oracle.is_valid(json.loads(text)) for text in texts), schema
            continue
        for text in texts:
            assert follow(schema, text)[0] or oracle.is_valid(json.loads(text)), (schema, text)
        for _ in range(4):
            model = random_model(BYTES, generator.getrandbits(32), likes=b'"]},ab')
            if passes := generate(BYTES.compiler.constrain(mask), BYTES, model, 200):
                text = b"".join(passes).decode()
                match, released = follow(schema, text)
                if match:
                    is_a_repeated_key = text[match.end :].lstrip().startswith(":")
                    assert is_a_repeated_key or not rule.mask.is_exact, (schema, text)
                    assert is_a_repeated_key or not oracle.is_valid(json.loads(text)), (
                        schema,
                        text,
                    )
                    assert released <= match.start, (schema, text)
                else:
                    assert oracle.is_valid(json.loads(text)), (schema, text)
                finished, faults = finished + (not match), faults + bool(match)
    assert finished > ROUNDS * 2
    assert faults


@pytest.mark.parametrize("number", [4, 6, 7])
def test_under_a_negation_an_older_draft_means_just_what_it_says(number):
    generator = random.Random(number)
    for _ in range(ROUNDS // 3):
        text = json.dumps({"not": random_schema(generator, 2, booleans=False)})
        text = text.replace("dependentRequired", "dependencies").replace("prefixItems", "items")
        schema = {**draft(number), **json.loads(text.replace("exclusiveMaximum", "maximum"))}
        oracle = jsonschema.validators.validator_for(schema)(schema)
        root = drafts.read(JsonSchema(schema))
        for value in (random_value(generator) for _ in range(30)):
            assert Checker("").holds([root], value) == oracle.is_valid(value), (schema, value)


def doubling(levels, last):
    """A schema whose last part is reached in 2 ** levels ways."""
    links = {f"d{i}": {"allOf": [{"$ref": f"#/$defs/d{i + 1}"}] * 2} for i in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": {**links, f"d{levels}": last}}


def test_shared_parts_and_a_backtracking_pattern_take_no_time():
    assert follow(doubling(60, TAGS), '["a", "a"]')[0].start == 6
    schema = {"type": "string", "not": {"pattern": "^(a+)+$"}}
    assert follow(schema, json.dumps("a" * 200 + "!"))[0] is None
    keys = {"patternProperties": {"^(a+)+$": {}}, "unevaluatedProperties": False}
    assert breach(JsonSchema(keys), json.dumps({"a" * 200 + "!": 1}))


def test_more_conditions_than_a_mask_has_room_for_are_checked():
    pairs = {f"a{i}": [f"b{i}"] for i in range(30)}
    keys = [key for i in range(30) for key in (f"a{i}", f"b{i}")]
    schema = {"properties": {key: {"type": "null"} for key in keys}, "dependentRequired": pairs}
    assert follow(schema, '{"a29": null, "b29": null}')[0] is None
    assert follow(schema, '{"a29": null}')[0]


def test_a_long_reply_is_checked_within_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CHECK_STEPS", 100)
    assert follow(TAGS, json.dumps([str(number) for number in range(1000)]))[0] is None


def test_a_long_list_of_titled_constants_is_masked():
    zones = {"oneOf": [{"const": f"zone {number}", "title": "A zone"} for number in range(2000)]}
    mask, _ = split(JsonSchema({**TAGS, "items": zones}))
    assert accepts(mask, '["zone 1999"]')
    assert not accepts(mask, '["zone 2000"]')


def test_a_check_that_takes_too_much_work_fails_by_name(monkeypatch):
    monkeypatch.setattr(limits, "MAX_MASKING_STEPS", 20_000)  # So the plainest mask is made.
    odd = {"not": {"anyOf": [{"multipleOf": 1000 + number} for number in range(2000)]}}
    with pytest.raises(RequestError, match="MAX_CHECK_STEPS"):
        follow({"items": {"type": "integer", **odd}}, json.dumps(list(range(1, 99))))


def test_a_value_nested_too_deeply_to_check_fails_with_the_reason():
    endless = {"not": {"$ref": "#/$defs/d"}, "$defs": {"d": {"items": {"$ref": "#/$defs/d"}}}}
    with pytest.raises(RequestError, match="recursion limit"):
        follow(endless, ["[" * 2000, "]" * 2000])


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"not": {"$ref": "other.json"}}, "at #/not: .* leads outside the schema"),
        ({"not": {"$ref": "#/nowhere"}}, "points at nothing"),
        ({"not": {"$ref": "#"}}, "contains itself"),
        ({"$ref": "#"}, "contains itself"),
        ({"not": {}}, "allows no value"),
        ({"type": "array", "items": {"const": 1}, "minItems": 2, "uniqueItems": True}, "no value"),
        ({"not": 3}, "'not' must be a schema"),
        ({"oneOf": [3]}, "at #/oneOf/0: a schema must be an object"),
        ({"items": {"uniqueItems": "yes"}}, "at #/items: 'uniqueItems' must be true or false"),
        ({"dependencies": {"a": [1]}}, "'required' must be a list of names"),
        ({"type": "text"}, "'type' must be"),
        ({"pattern": r"(a)\1"}, "'pattern' cannot be enforced: backreferences"),
        ({"allOf": [{"not": {"pattern": f"a{i}"}} for i in range(300)]}, "MAX_SCHEMA_PATTERNS"),
        ({**TAGS, "minItems": 10**9}, "MAX_SHORTEST_TEXT"),
        ({"not": {"enum": list(range(100_000))}}, "MAX_GRAMMAR_LENGTH"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_schema_is_refused_with_the_reason(schema, message):
    with pytest.raises(RequestError, match=message) as caught:
        split(JsonSchema(schema, param="response_format"))
    assert caught.value.param == "response_format"


@pytest.mark.parametrize(
    ("schema", "text", "fault"),
    [
        (record(a=TAGS), '{"a": ["x", 3]}', "at /a/1: 3 is not of type 'string'"),
        ({"additionalProperties": False}, '{"a": 1}', "at /a: it is not allowed"),
        (TAGS, "Certainly!", "it is not JSON"),
        ({"type": "number"}, "NaN", "it is not JSON"),
        ({"multipleOf": 0.01}, "0.07", None),
        ({"format": "date"}, '"today"', None),
        ({"$ref": "other.json"}, "1", None),
    ],
)
def test_a_breach_says_what_is_wrong_with_a_whole_reply(schema, text, fault):
    found = breach(JsonSchema(schema), text)
    assert found.startswith(fault) if fault else found is None
