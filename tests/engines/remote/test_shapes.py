"""A schema is sent in a form that the server takes, and its reply is held to it."""

import pydantic
import pytest

import stopwhen as sw
from stopwhen.engines.remote.dialects import DIALECTS
from tests.engines.contract import CITY
from tests.engines.remote.upstream import DONE, delta, says

OSLO = '{"city": "Oslo", "large": false}'


class Plain(pydantic.BaseModel):
    city: str
    large: bool = False


class Closed(pydantic.BaseModel, extra="forbid"):
    city: str
    large: bool | None


class Holder(pydantic.BaseModel, extra="forbid"):
    closed: list[Closed]


class Mixed(Holder):
    plain: Plain


@pytest.mark.parametrize(
    ("model", "strict"), [(Plain, None), (Closed, True), (Holder, True), (Mixed, None)]
)
def test_a_schema_is_strict_only_if_openai_would_take_that(upstream, connect, model, strict):
    upstream.script = [says("{", finish="length")]
    connect().chat("Hi", json_schema=model.model_json_schema())
    assert upstream.bodies[0]["response_format"]["json_schema"].get("strict") is strict


@pytest.mark.parametrize("schema", [Plain.model_json_schema(), {"uniqueItems": True}])
def test_a_clients_own_format_goes_to_an_unknown_server_as_it_is(upstream, connect, schema):
    asked = {"type": "json_schema", "json_schema": {"name": "mine", "schema": schema}}
    upstream.script = [says(OSLO)]
    assert connect().chat("Hi", response_format=asked).text == OSLO
    assert upstream.bodies[0]["response_format"] == asked


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("answer", ["Oslo is small.", '{"city": "Oslo"}', ""])
def test_a_finished_reply_that_breaks_its_schema_is_an_error(upstream, connect, dialect, answer):
    upstream.script = [says(answer)]
    with pytest.raises(sw.EngineError, match="did not enforce json_schema") as failure:
        connect(dialect).chat("Hi", json_schema=CITY)
    assert (failure.value.status, failure.value.text) == (502, answer)


@pytest.mark.parametrize(
    "answer",
    [
        says("<think>", "Hm.", "</think>", "\n\n", *OSLO),
        [delta(reasoning="Hm."), *says(OSLO)],
        says('{"city', finish="length"),
        says("", finish="content_filter"),
        [delta(refusal="I cannot."), delta("stop"), DONE],
        [delta("tool_calls", tool_calls=[{"id": "a", "function": {"name": "f"}}]), DONE],
    ],
)
def test_only_a_finished_answer_is_checked(upstream, connect, answer):
    upstream.script = [answer]
    assert connect().chat(["Hi"], json_schema=CITY)[0].error is None


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("arguments", [OSLO, '{"city": 1}'])
def test_a_strict_call_is_checked_too(upstream, connect, strict, arguments):
    call = {"id": "a", "function": {"name": "visit", "arguments": arguments}}
    upstream.script = [[delta("tool_calls", tool_calls=[call]), DONE]]
    function = {"name": "visit", "parameters": CITY, "strict": strict}
    (reply,) = connect().chat(["Hi"], tools=[{"type": "function", "function": function}])
    assert bool(reply.error) == (strict and arguments != OSLO)
