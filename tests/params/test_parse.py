import re

import pytest

import stopwhen as sw
from stopwhen.generation.shape import grammar_of
from stopwhen.grammar import Choice, Gbnf, JsonSchema, Regex
from stopwhen.params import alternatives_wanted, merge, parse_params
from stopwhen.params.parse import KNOWN
from stopwhen.params.stops import rule_of
from tests.upstream import llama_cpp_source

SCHEMA = {"type": "boolean"}


def parse(**given):
    return parse_params(given, chat=True)


def test_aliases_nulls_and_bookkeeping_come_out_as_main_names():
    given = {"n_predict": 5, "max_tokens": 5, "n_cmpl": 2, "top_k": None, "user": "a", "n_keep": 0}
    expected = {"max_tokens": 5, "n": 2, "stop": ["x"], "passed_on": {"user": "a"}}
    assert parse(**given, stop="x") == expected
    assert parse(**expected) == expected
    assert parse(max_tokens=-1) == {}


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ({"temprature": 1}, "temprature: unknown parameter; did you mean temperature?"),
        ({"temperature": "1"}, "temperature: must be a number, not a string"),
        ({"temperature": float("nan")}, "temperature: must be a finite number"),
        ({"n_predict": True}, "n_predict: must be a number, not True"),
        ({"max_tokens": 1, "n_predict": 2}, "n_predict: disagrees with max_tokens"),
        ({"top_p": 1.5}, "top_p: must be less than or equal to 1"),
        ({"n": 1000}, "(MAX_CHOICES)"),
        ({"logprobs": 1000}, "(MAX_TOP_LOGPROBS)"),
        ({"stop": ["a", 1]}, "stop[1]: must be a valid string"),
        ({"stop": ["a", ""]}, "stop[1]: must not be empty"),
        ({"stop": "\ud83d"}, "stop"),
        ({"start": "a\ud83d"}, "start: has half of a surrogate pair at character 1"),
        ({"stop_regex": r"(a)\1"}, "stop_regex: backreferences"),
        ({"stop_when": "END"}, "stop_when: the bare string"),
        ({"min_tokens": 5, "max_tokens": 4}, "min_tokens: is more than max_tokens"),
        ({"samplers": ["top_q"]}, "samplers: 'top_q' is not one of"),
        ({"n_indent": 4}, "n_indent: 4 is not supported"),
        ({"repetition_detection": {"size": 1}}, "repetition_detection.size"),
        ({"grammar": "a", "json_schema": SCHEMA}, "json_schema: cannot be given together"),
        ({"response_format": {"type": "xml"}}, "response_format.type"),
        ({"structured_outputs": {"choice": []}}, "structured_outputs.choice"),
    ],
)
def test_a_fault_is_named_as_the_caller_spelt_it(given, fault):
    with pytest.raises(sw.RequestError, match=re.escape(fault)):
        params = parse(**given)
        rule_of(params)
        grammar_of(params)


def test_a_chat_parameter_is_refused_on_a_completion_unless_it_asks_nothing():
    assert parse_params({"tools": []}, chat=False) == {"tools": []}
    with pytest.raises(sw.RequestError, match="thinking_budget: applies to a chat"):
        parse_params({"thinking_budget": 5}, chat=False)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({}, None),
        ({"logprobs": False, "top_logprobs": 0}, None),
        ({"n_probs": 0}, None),
        ({"logprobs": True}, 0),
        ({"logprobs": 0}, 0),
        ({"logprobs": 1}, 1),
        ({"logprobs": True, "top_logprobs": 3}, 3),
        ({"n_probs": 2}, 2),
    ],
)
def test_logprobs_are_a_boolean_or_a_count(given, wanted):
    assert alternatives_wanted(parse(**given)) == wanted


@pytest.mark.parametrize(
    ("given", "grammar"),
    [
        ({"json_schema": SCHEMA}, JsonSchema(SCHEMA)),
        ({"guided_json": '{"type": "boolean"}'}, JsonSchema(SCHEMA)),
        ({"response_format": {"type": "json_object", "schema": SCHEMA}}, JsonSchema(SCHEMA)),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
            JsonSchema(SCHEMA),
        ),
        ({"response_format": {"type": "json_object"}}, JsonSchema({"type": "object"})),
        ({"structured_outputs": {"regex": "a+", "json": None}}, Regex("a+")),
        ({"guided_choice": ["a", "b"]}, Choice(["a", "b"])),
        ({"guided_grammar": "root ::= x"}, Gbnf("root ::= x")),
        ({"grammar": "", "response_format": {"type": "text"}}, None),
    ],
)
def test_every_spelling_of_a_grammar_gives_the_same_one(given, grammar):
    assert grammar_of(parse(**given)) == grammar


def test_samplers_are_names_or_letters():
    assert parse(samplers="kt") == parse(samplers=["Top-K", "temp"])


def test_merging_sees_through_aliases():
    merged = merge({"max_tokens": 1, "seed": 2}, {"n_predict": 3, "seed": None})
    assert merged == {"n_predict": 3, "seed": 2}


def test_every_field_that_llama_server_takes_is_known():
    source = (llama_cpp_source() / "tools" / "server" / "server-schema.cpp").read_text()
    source = source.partition("make_tts_schema")[0]  # What follows is for speech.
    fields = re.findall(r'^\s*(?:add\(\(new field_\w+|->add_alias)\("([\w.]+)"', source, re.M)
    assert len(fields) > 60
    assert set(fields) - KNOWN == {"stream", "stream_options"}  # which the routes take themselves


def test_dry_may_be_listed_only_once():
    with pytest.raises(sw.RequestError, match=r"^samplers: may have dry only once"):
        parse_params({"samplers": "dkd"}, chat=False)


@pytest.mark.parametrize(
    ("given", "param"),
    [
        ({"json_schema": "yes"}, "json_schema"),
        ({"logit_bias": {"5": "off"}}, "logit_bias"),
        ({"repetition_detection": {"max_pattern_size": 1}}, "repetition_detection.min_count"),
    ],
)
def test_a_value_that_only_looks_right_is_refused_under_its_name(given, param):
    with pytest.raises(sw.RequestError) as caught:
        rule_of(parse_params(given, chat=False))
    assert caught.value.param == param
