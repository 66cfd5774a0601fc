"""The GBNF that a server is sent for the rest of a grammar, judged by llama.cpp's own sampler."""

import itertools
import json
import random
import re
from contextlib import contextmanager

import jsonschema
import llama_cpp
import pytest

from stopwhen.engines.remote.dialects import DIALECTS
from stopwhen.engines.remote.fields import grammar_fields
from stopwhen.errors import RequestError
from stopwhen.grammar import Choice, Gbnf, JsonSchema, Regex
from tests.grammar.test_differential import oracle_allows, random_grammar
from tests.grammar.vocabularies import real

LLAMA = DIALECTS["llama-server"]
ORDER = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "minLength": 1, "maxLength": 4},
        "size": {"enum": ["big", 'sm"all', 3, None]},
        "codes": {"type": "array", "items": {"type": ["integer", "null"]}, "maxItems": 3},
        "next": {"$ref": "#"},
        "share": {"type": "number"},
    },
    "required": ["city", "size", "share"],
}


def rest_of(grammar, start, owed=""):
    return grammar_fields(grammar, LLAMA, {}, start, owed)["grammar"]


@contextmanager
def oracle(gbnf):
    sampler = llama_cpp.llama_sampler_init_grammar(real("llama-spm").handle, gbnf.encode(), b"root")
    assert sampler, gbnf
    yield sampler
    llama_cpp.llama_sampler_free(sampler)


def spelt(text):
    return [3 + byte for byte in text.encode()]  # This vocabulary's byte tokens


def accepts(gbnf, text):
    with oracle(gbnf) as sampler:
        for token in spelt(text):
            if not oracle_allows(sampler, [token]):
                return False
            llama_cpp.llama_sampler_accept(sampler, token)
        return bool(oracle_allows(sampler, sorted(real("llama-spm").end_ids)))


def texts(letters, longest):
    return [
        "".join(each) for n in range(longest + 1) for each in itertools.product(letters, repeat=n)
    ]


@pytest.mark.parametrize(
    "pattern", [r"(a|ab)(b?a){1,3}", r"[^a]*a{2,}", r"(é|a b)+\\?", r"(a?){2}b"]
)
def test_the_rest_of_a_regex_completes_exactly_its_matches(pattern):
    letters, grammar = "ab é\\" if "é" in pattern else "ab", Regex(pattern)
    for start in texts(letters, 2):
        try:
            gbnf = (
                rest_of(grammar, start) if start else grammar_fields(grammar, LLAMA, {})["grammar"]
            )
        except RequestError as error:
            assert error.param == "start"
            gbnf = None
        for rest in texts(letters, 3):
            assert bool(gbnf and accepts(gbnf, rest)) == bool(re.fullmatch(pattern, start + rest))


def test_the_rest_of_a_random_grammar_completes_exactly_its_texts():
    generator, resumed = random.Random(6), 0
    for _ in range(150):
        whole = random_grammar(generator, ['"a"', '"b"', '"ab"', "[ab]", "[^a]"])
        start = "".join(generator.choices("ab", k=generator.randint(1, 3)))
        try:
            gbnf = rest_of(Gbnf(whole), start)
        except RequestError as error:
            if error.param == "grammar":  # A rule that ends in `|` runs on into the next.
                continue
            assert "is not a beginning" in error.message
            gbnf = None
        resumed += gbnf is not None
        for rest in texts("ab", 3):
            assert bool(gbnf and accepts(gbnf, rest)) == accepts(whole, start + rest), (
                whole,
                start,
            )
    assert resumed > 50


def test_a_choice_keeps_characters_that_gbnf_has_a_use_for():
    options = ['" "', "a\\n]\n", "😀-^", ""]
    gbnf = grammar_fields(Choice(options), LLAMA, {})["grammar"]
    assert all(accepts(gbnf, option) for option in options) and not accepts(gbnf, '"')


def test_a_space_that_was_not_sent_has_to_be_written():
    gbnf = rest_of(Choice(["New York", "Newark"]), "New ", owed=" ")
    assert accepts(gbnf, " York") and not accepts(gbnf, "York") and not accepts(gbnf, "ark")


@pytest.mark.parametrize(
    "start",
    ["{", '{"city":', '{"city":"a, b', '{\n  "city": "\\', ' {"city": "x" ,"size":3,"codes":[1, 2'],
)
def test_whatever_follows_a_start_makes_a_valid_value(start):
    gbnf, generator = rest_of(JsonSchema(ORDER), start), random.Random(start)
    candidates = spelt("".join(map(chr, range(9, 127))))
    for _ in range(20):
        text = start
        with oracle(gbnf) as sampler:
            while allowed := sorted(oracle_allows(sampler, candidates)):
                token = generator.choice(allowed)
                llama_cpp.llama_sampler_accept(sampler, token)
                text += chr(token - 3)
        jsonschema.validate(json.loads(text), ORDER)


@pytest.mark.parametrize(
    "start", ['{"town":', '{"city": "toolong', '{"city": "a", "size": 3 3', "["]
)
def test_a_start_that_the_schema_rules_out_is_refused(start):
    with pytest.raises(RequestError, match="start: is not a beginning that json_schema allows"):
        rest_of(JsonSchema(ORDER), start)


@pytest.mark.parametrize(
    ("grammar", "why"),
    [
        (JsonSchema({"type": "string", "pattern": "^a+$"}), "pattern"),
        (JsonSchema({"type": "object"}), "a value with no fixed shape"),
        (Gbnf('root ::= "\\"" <[10]>'), "token terminals"),
        (Gbnf('root ::= root "a" | "\\""'), "left-recursive"),
    ],
)
def test_what_cannot_be_resumed_is_refused_with_the_reason(grammar, why):
    with pytest.raises(RequestError, match=why) as failure:
        rest_of(grammar, '"')
    assert (failure.value.param, failure.value.code) == ("start", "unsupported_parameter")


@pytest.mark.parametrize(
    "value",
    [
        {"type": "integer", "multipleOf": 5},
        {"type": "number", "maximum": 1},
        {"type": "string", "format": "email"},
        {"type": "string", "pattern": "a"},
    ],
)
def test_a_keyword_that_llama_server_would_skip_is_refused(value):
    schema = JsonSchema({"type": "array", "items": value})
    with pytest.raises(RequestError, match=f"#/items: llama-server cannot enforce '{[*value][1]}'"):
        grammar_fields(schema, LLAMA, {})
    assert grammar_fields(schema, DIALECTS["vllm"], {})


@pytest.mark.parametrize("free", [{}, {"description": "anything"}, {"minLength": 1}])
def test_a_value_of_any_type_is_not_narrowed_to_scalars_after_a_start(connect, free):
    schema = {"type": "object", "properties": {"a": free}, "required": ["a"]}
    with pytest.raises(RequestError, match="cannot resume"):
        connect("vllm").chat("Hi", json_schema=schema, start='{"a":')


def test_a_start_with_a_long_run_of_spaces_is_refused_without_stalling():
    grammar = JsonSchema({"type": "array", "items": {"type": "integer"}})
    with pytest.raises(RequestError, match="not a beginning"):
        grammar_fields(grammar, DIALECTS["vllm"], {}, "[1" + " " * 500_000, "")
