"""Tool calls and thinking, on models that were trained for them."""

import json

import jsonschema
import pytest

import stopwhen as sw
from tests.formats.replies import object_of
from tests.generation.templates import real
from tests.trained_models import CALLS_TOOLS, THINKS, gguf_of

pytestmark = [pytest.mark.trained, pytest.mark.timeout(1800)]


def function(name, description, parameters):
    described = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": described}


LINE = {"type": "integer"}
WEATHER = function(
    "get_weather", "The weather in a city.", object_of("city", city={"type": "string"})
)
READ = function(
    "read_file",
    "Read some lines of a file.",
    object_of("path", path={"type": "string"}, end_line=LINE, start_line=LINE),
)
GREEDY = {"temperature": 0, "max_tokens": 120}


@pytest.fixture(scope="module")
def granite():
    with sw.LLM(gguf_of(CALLS_TOOLS), context=1024, parallel=1) as llm:
        yield llm


@pytest.fixture(scope="module")
def smollm3():
    with sw.LLM(gguf_of(THINKS), context=1024, parallel=1) as llm:
        yield llm


def test_a_tool_loop_calls_for_each_city_and_answers_from_the_results(granite):
    degrees, asked = {"Oslo": -13, "Cairo": 37}, []
    messages = [{"role": "user", "content": "What is the weather in Oslo and in Cairo?"}]
    for _ in range(4):
        reply = granite.chat(messages, tools=[WEATHER, READ], tool_choice="auto", **GREEDY)
        if reply.finish_reason != "tool_calls":
            break
        calls = [call.to_json() for call in reply.tool_calls]
        messages.append({"role": "assistant", "content": reply.text, "tool_calls": calls})
        for call in reply.tool_calls:
            asked.append(json.loads(call.arguments)["city"])
            result = json.dumps({"city": asked[-1], "celsius": degrees[asked[-1]]})
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    assert (sorted(asked), reply.finish_reason) == (["Cairo", "Oslo"], "stop")
    assert "13" in reply.text and "37" in reply.text


def test_a_greeting_needs_no_call(granite):
    reply = granite.chat("Say hello.", tools=[WEATHER], **GREEDY)
    assert (reply.tool_calls, "hello" in reply.text.lower()) == ([], True)


def test_no_argument_is_lost_to_the_order_of_the_schema(granite):
    (call,) = granite.chat("Read lines 10 to 20 of a.py", tools=[READ], **GREEDY).tool_calls
    assert json.loads(call.arguments) == {"path": "a.py", "start_line": 10, "end_line": 20}


def test_the_value_of_pi_ends(granite):
    schema = object_of("pi", pi={"type": "number"})
    reply = granite.chat("Give the value of pi in JSON.", json_schema=schema, **GREEDY)
    assert (round(json.loads(reply.text)["pi"], 2), reply.finish_reason) == (3.14, "stop")


def sum_of_two(llm, **params):
    # This system message replaces a long one of the template's, and leaves thinking on.
    system = {"role": "system", "content": "Think briefly, then answer. /think"}
    return llm.chat([system, {"role": "user", "content": "What is 17 + 25?"}], **GREEDY | params)


def test_thinking_ends_by_itself_and_a_stop_reads_only_the_answer(smollm3):
    reply = sum_of_two(smollm3, stop_when=sw.text("42", keep=True), max_tokens=500)
    assert "42" in reply.reasoning and reply.text.endswith("42")
    assert (reply.stopped_by.scope, reply.choices[0].thinking_closed) == ("answer", None)
    assert "think>" not in reply.reasoning + reply.text


def test_a_budget_closes_the_thinking_and_a_schema_holds_the_answer(smollm3):
    schema = object_of("sum", sum={"type": "integer"})
    reply = sum_of_two(smollm3, thinking_budget=16, json_schema=schema)
    assert (reply.usage.reasoning_tokens, json.loads(reply.text)) == (16, {"sum": 42})


def test_a_call_follows_the_thinking(smollm3):
    reply = smollm3.chat(
        "What is the weather in Oslo?", tools=[WEATHER], thinking_budget=16, **GREEDY
    )
    assert reply.reasoning
    assert [json.loads(call.arguments) for call in reply.tool_calls] == [{"city": "Oslo"}]


@pytest.mark.parametrize("name", ["Qwen3-Coder", "GLM-4.6", "openai-gpt-oss-120b"])
def test_a_forced_call_in_another_familys_format_fits_its_tool(name):
    schema = object_of("city", city={"enum": ["Cairo", "Oslo", "Lima"]})
    settings = {"tool_choice": "required", "parallel_tool_calls": False, "reasoning_effort": "none"}
    with sw.LLM(gguf_of(CALLS_TOOLS), chat_template=real(name), context=1024, parallel=1) as llm:
        tools = [function("get_weather", "The weather in a city.", schema)]
        reply = llm.chat("What is the weather in Oslo?", tools=tools, **settings, **GREEDY)
    (call,) = reply.tool_calls  # It was not trained on these, so it may well pick the wrong city.
    jsonschema.validate(json.loads(call.arguments), schema)
    assert (reply.text, reply.finish_reason) == ("", "tool_calls")
