"""Replies under a schema that no mask can hold, from the request to the last chunk."""

import dataclasses
import json

import pydantic
import pytest

import stopwhen as sw
from stopwhen.engines.grammars import gbnf_of, refuse_skipped_keywords
from stopwhen.engines.protocol import Step
from stopwhen.grammar import Gbnf, JsonSchema, accepts
from stopwhen.grammar.checking import split
from tests.generation.toy import reciter
from tests.scripted import scripted


class Basket(pydantic.BaseModel):
    """Some fruit."""

    fruits: set[str]


OPENING = ['{"', "fruits", '":', ' ["', "fig", '",', ' "']
REPEATING, VARIED = ([*OPENING, fruit, '"]}'] for fruit in ("fig", "plum"))
VALID = '{"fruits": ["fig", "plum"]}'
TOOL = {"type": "function", "function": {"name": "buy", "parameters": Basket}}


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize(
    "params",
    [{}, {"min_tokens": 50}, {"start": '{"fruits": ["fig"'}, {"stop_when": sw.json_value()}],
)
def test_the_model_goes_back_over_the_item_at_fault_alone(remote, params):
    with reciter(REPEATING, VARIED).llm(remote=remote) as llm:
        choice = llm.chat("Fruit?", json_schema=Basket, **params).choices[0]
        chunks = list(llm.chat("Fruit?", json_schema=Basket, stream=True, **params))
    assert (choice.text, choice.finish_reason) == (VALID, "stop")
    assert "".join(chunk.text for chunk in chunks) == VALID
    (action,) = choice.actions
    assert (action.rule, action.action) == ("schema", "retry")
    assert action.start >= len('{"fruits": ["fig",')


def test_a_valid_reply_is_left_as_it_is():
    with reciter(VARIED, REPEATING).llm() as llm:
        choice = llm.chat("Fruit?", json_schema=Basket).choices[0]
    assert (choice.text, choice.finish_reason, choice.actions) == (VALID, "stop", [])


@pytest.mark.parametrize("stop_when", [[], sw.json_value("array")])
def test_a_reply_that_cannot_be_made_valid_ends_with_length(stop_when, monkeypatch):
    monkeypatch.setattr("stopwhen.grammar.checking.rule.MAX_SCHEMA_RETRIES", 3)
    schema = {"type": "array", "items": {"const": 1}, "contains": {"const": 2}, "maxItems": 9}
    with reciter(["[", "1", "]"]).llm() as llm:
        choice = llm.chat("Go.", json_schema=schema, stop_when=stop_when).choices[0]
    assert (choice.text, choice.finish_reason) == ("", "length")
    assert choice.stopped_by.rule == "schema"
    assert len(choice.actions) == 3


@pytest.mark.parametrize("start", ['{"fruits": ["fig", "fig"', '{"fruits": ["fig", "fig"]}'])
def test_a_fault_in_the_forced_start_never_finishes(start):
    with reciter(REPEATING).llm() as llm:
        choice = llm.chat("Fruit?", json_schema=Basket, start=start).choices[0]
    assert (choice.finish_reason, choice.stopped_by.match) == ("length", '"fig"')


def test_a_number_is_checked_when_the_model_ends_it():
    schema = {"type": "integer", "not": {"multipleOf": 7}}
    with reciter(["7"], ["8"], margin=0.5).llm() as llm:
        choice = llm.chat("Go.", json_schema=schema).choices[0]
    assert (choice.text, choice.finish_reason) == ("8", "stop")


def test_where_no_reply_can_be_continued_the_first_fault_ends_it():
    with scripted(REPEATING, template=None) as (llm, engine):
        engine.continues_chat = False
        choice = llm.chat("Fruit?", json_schema=Basket).choices[0]
    assert (choice.text, choice.finish_reason) == ('{"fruits": ["fig", ', "length")
    (request,) = engine.requests
    assert "uniqueItems" not in request.grammar.text


def test_neither_thinking_nor_a_call_is_taken_for_the_answer():
    call = '{"tool_call": {"name": "buy", "arguments": {"fruits": ["fig", "fig"]}}}'
    with scripted([call]) as (llm, _):
        choice = llm.chat("Fruit?", json_schema=Basket, tools=[TOOL]).choices[0]
    assert (choice.finish_reason, choice.actions) == ("tool_calls", [])
    with scripted([Step(reasoning="".join(REPEATING), tokens=1), VALID], template=None) as (llm, _):
        choice = llm.chat("Fruit?", json_schema=Basket).choices[0]
    assert (choice.text, choice.finish_reason, choice.actions) == (VALID, "stop", [])


@dataclasses.dataclass
class Crate:
    fruits: set[str]


@pytest.mark.parametrize(
    "params",
    [
        {"json_schema": Crate},
        {"json_schema": pydantic.TypeAdapter(Basket)},
        {"response_format": Basket},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": Basket}}},
        {"structured_outputs": {"json": Basket}},
        {"guided_json": Basket},
    ],
)
def test_a_class_is_taken_wherever_a_schema_is(params):
    with reciter(REPEATING, VARIED).llm() as llm:
        assert llm.chat("Fruit?", **params).text == VALID


@pytest.mark.parametrize(("tool", "name"), [(TOOL, "buy"), (Basket, "Basket")])
def test_a_class_is_a_tools_parameters_or_a_whole_tool(tool, name):
    call = json.dumps({"tool_call": {"name": name, "arguments": json.loads(VALID)}})
    with scripted([call]) as (llm, engine):
        (made,) = llm.chat("Fruit?", tools=[tool], tool_choice="required").choices[0].tool_calls
    assert (made.name, json.loads(made.arguments)) == (name, json.loads(VALID))
    assert json.dumps(Basket.model_json_schema()) in engine.requests[0].prompt.text


def test_a_class_with_no_schema_is_refused():
    with scripted("{}") as (llm, _), pytest.raises(sw.RequestError, match="has no JSON Schema"):
        llm.chat("Fruit?", json_schema=range)


def test_what_servers_refuse_or_misread_is_kept_from_them():
    schema = {
        "not": {"required": ["id"]},
        "propertyNames": {"pattern": "^[a-z]+$"},
        "additionalProperties": {"type": "string", "not": {"const": "x"}},
    }
    mask, _ = split(JsonSchema(schema))
    seen = json.loads(mask.text, object_hook=lambda d: {k: d[k] for k in d if k != "x-stopwhen"})
    assert not any(word in json.dumps(seen) for word in ("false", "pattern"))
    assert accepts(mask, '{"a": "y"}')
    assert not any(accepts(mask, each) for each in ('{"id": "y"}', '{"A": "y"}', '{"a": "x"}'))


@pytest.mark.parametrize(
    ("items", "start", "rest"),
    [
        ({"type": "string"}, '[ "a" ,', ' "b"]'),
        ({"type": "number", "multipleOf": 0.5, "minimum": 1}, "[\n  1, ", "2]"),
        ({}, '[1, {"a": ', "null}]"),
    ],
)
def test_a_server_is_sent_any_mask_and_can_resume_it(items, start, rest):
    mask, _ = split(JsonSchema({"type": "array", "items": items, "uniqueItems": True}))
    refuse_skipped_keywords(mask, "the server", llama_cpp=True)
    resumed = Gbnf(gbnf_of(mask, "the server", start))
    assert accepts(resumed, rest)
    assert not accepts(resumed, rest[:-1])
