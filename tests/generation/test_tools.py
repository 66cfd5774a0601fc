import json

import jsonschema
import pytest

import stopwhen as sw
from stopwhen.engines.protocol import Step
from stopwhen.formats import CallDelta
from stopwhen.formats.calls import GENERAL
from stopwhen.formats.calls import HERMES as HERMES_FORMAT
from tests.conftest import MODEL
from tests.generation.templates import HERMES, QWEN3, R1, real
from tests.scripted import cuts, scripted

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
DAYS = {
    "$defs": {"Days": {"type": "integer", "minimum": 1, "maximum": 7}},
    "type": "object",
    "properties": {"days": {"$ref": "#/$defs/Days"}},
    "required": ["days"],
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": about, "parameters": schema}}
    for name, about, schema in [
        ("get_weather", "The weather in a city.", CITY),
        ("get_forecast", "The forecast for some days.", DAYS),
    ]
]
CALL = HERMES_FORMAT.write("get_weather", {"city": "Oslo"})
HISTORY = [
    {"role": "user", "content": "Weather in Oslo?"},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [sw.ToolCall("call_1", "get_weather", '{"city": "Oslo"}').to_json()],
    },
    {"role": "tool", "tool_call_id": "call_1", "content": "-3 degrees"},
]


def calls_of(reply):
    return [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]


@pytest.fixture(scope="module")
def hermes():
    return real(HERMES)


def test_a_call_is_found_however_it_is_cut_and_no_stop_breaks_it(hermes):
    for pieces in cuts("One moment.\n" + CALL[:20]):
        with scripted(pieces, CALL, template=hermes) as (llm, engine):
            reply = llm.chat("Hi", tools=TOOLS, stop=["name", "\n", "Oslo"])
        assert (reply.text, reply.finish_reason) == ("One moment.", "tool_calls")
        assert calls_of(reply) == [("get_weather", {"city": "Oslo"})]
        free, shaped = engine.requests
        assert (free.grammar, shaped.prefix) == (None, "One moment.\n")


@pytest.mark.parametrize("form", [HERMES_FORMAT, GENERAL])
def test_parallel_calls_and_markers_in_arguments_survive_every_cut(form, hermes):
    tricky = {"city": '</tool_call> <tool_call> </think> } " \\'}
    text = form.write("get_weather", tricky) + "\n" + form.write("get_forecast", {"days": 2})
    options = {"template": hermes} if form is HERMES_FORMAT else {}
    for pieces in cuts(text):
        with scripted(pieces, **options) as (llm, _):
            reply = llm.chat("Hi", tools=TOOLS, tool_choice="required")
        assert calls_of(reply) == [("get_weather", tricky), ("get_forecast", {"days": 2})]
        assert reply.text == ""
        assert len({call.id for call in reply.tool_calls}) == 2


@pytest.mark.parametrize(
    "text",
    [
        "Write <tool_call> first.",
        'Write `<tool_call>{"name": "f"}` first.',
        'So:\n```\n<tool_call>\n{"name": "f"}\n```',
        'It prints "<tool_call>{".',
        "It ends in <tool_call>",
        "a <tool \n",
    ],
)
def test_a_quoted_marker_stays_text(text, hermes):
    for pieces in cuts(text):
        with scripted(pieces, template=hermes) as (llm, _):
            reply = llm.chat("Hi", tools=TOOLS)
        assert (reply.text, reply.tool_calls, reply.finish_reason) == (text, [], "stop")


def test_running_out_of_tokens_inside_a_call_is_length_and_leaks_no_markup(hermes):
    for most in range(1, len(CALL)):
        with scripted(CALL, template=hermes) as (llm, _):
            reply = llm.chat("Hi", tools=TOOLS, tool_choice="required", max_tokens=most)
        assert (reply.text, reply.finish_reason) == ("", "length")


def test_a_loop_inside_arguments_is_caught(hermes):
    script = [CALL[: CALL.index("Oslo")], *["and so on and on, "] * 500]
    with scripted(script, template=hermes) as (llm, _):
        reply = llm.chat("Hi", tools=TOOLS, tool_choice="required", stop_when=sw.loop())
    assert (reply.finish_reason, reply.stopped_by.scope) == ("length", "tool_call")


def test_qwen3_thinks_and_then_calls():
    with scripted("<think>\nHm\n</think>\n\n" + CALL, CALL, template=real(QWEN3)) as (llm, _):
        reply = llm.chat("Hi", tools=TOOLS)
    assert (reply.reasoning, reply.text, len(reply.tool_calls)) == ("Hm", "", 1)


@pytest.mark.parametrize("name", [QWEN3, R1, HERMES, "google-gemma-2-2b-it"])
def test_real_templates_show_the_tools_the_call_and_its_result(name):
    with scripted("</think>Cold.", template=real(name)) as (llm, engine):
        llm.chat(HISTORY, tools=TOOLS)
    prompt = engine.requests[0].prompt.text
    for expected in ("get_forecast", '"arguments": {"city": "Oslo"}', "-3 degrees"):
        assert expected in prompt


def test_a_format_that_is_not_understood_is_refused_with_the_way_round():
    with scripted("", template=real("MiniMax-M3")) as (llm, _):
        with pytest.raises(sw.RequestError, match=r"tools: .* llama-server or vLLM"):
            llm.chat("Hi", tools=TOOLS)


def test_a_servers_own_calls_pass_through_untouched_by_stops():
    deltas = [
        CallDelta(0, id="a", name="get_weather"),
        CallDelta(0, '{"name"'),
        CallDelta(0, ":1}"),
    ]
    script = [Step(calls=[delta], tokens=1) for delta in deltas]
    with scripted(script, template=None, supports=frozenset({"tools"})) as (llm, _):
        reply = llm.chat("Hi", tools=TOOLS, stop="name")
    assert reply.tool_calls == [sw.ToolCall("a", "get_weather", '{"name":1}')]


@pytest.mark.parametrize(
    ("params", "param"),
    [
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {}}}, "tool_choice"),
        ({"tools": [{"type": "retrieval"}]}, "tools[0]"),
        ({"tools": TOOLS * 2}, "tools[2].function.name"),
    ],
)
def test_malformed_tools_are_refused_by_name(params, param):
    with scripted("") as (llm, _), pytest.raises(sw.RequestError) as caught:
        llm.chat("Hi", **params)
    assert caught.value.param == param


@pytest.fixture(scope="module", params=["general", "hermes"])
def real_llm(request, llm):
    if request.param == "general":
        yield llm
    else:
        with sw.LLM(MODEL, chat_template=real("Qwen-Qwen2.5-7B-Instruct"), parallel=2) as other:
            yield other


def test_a_real_models_arguments_are_held_to_the_named_tools_schema(real_llm):
    choice = {"type": "function", "function": {"name": "get_forecast"}}
    reply = real_llm.chat("The next 30 days?", tools=TOOLS, tool_choice=choice, temperature=0)
    ((name, arguments),) = calls_of(reply)
    assert (name, reply.text, reply.finish_reason) == ("get_forecast", "", "tool_calls")
    jsonschema.validate(arguments, DAYS)


def test_tools_with_a_schema_allow_either_a_call_or_an_answer(real_llm):
    schema = {"properties": {"tool": {"type": "boolean"}}, "required": ["tool"]}
    schema |= {"type": "object", "additionalProperties": False}
    params = {"tools": TOOLS[1:], "parallel_tool_calls": False, "json_schema": schema, "seed": 1}
    answer = real_llm.chat("Hi", logit_bias=[("_", False), ("<", False)], **params)
    jsonschema.validate(json.loads(answer.text), schema)
    call = real_llm.chat("Hi", logit_bias=[("_", 50), ("<", 50)], **params)
    assert (call.text, [each.name for each in call.tool_calls]) == ("", ["get_forecast"])


@pytest.mark.parametrize("template", [HERMES, QWEN3])
def test_a_tool_needs_only_a_name(template):
    tools = [{"type": "function", "function": {"name": "now"}}]
    with scripted(HERMES_FORMAT.write("now", {}), template=real(template)) as (llm, _):
        assert calls_of(llm.chat("Hi", tools=tools, tool_choice="required")) == [("now", {})]


@pytest.mark.parametrize("shape", [{"tool_choice": "required"}, {"json_schema": CITY}])
def test_a_model_that_calls_without_thinking_first_is_not_made_to_go_on(shape):
    with scripted(CALL, template=real(QWEN3)) as (llm, _):
        reply = llm.chat("Hi", tools=TOOLS, **shape)
    assert calls_of(reply) == [("get_weather", {"city": "Oslo"})]


def test_a_stop_token_cannot_break_a_call(hermes):
    with scripted(CALL, template=hermes) as (llm, engine):
        llm.chat("Hi", tools=TOOLS, stop_token_ids=[5])
    assert [request.params.get("stop_token_ids") for request in engine.requests] == [[5], None]


@pytest.mark.parametrize(("most", "reason"), [(500, "tool_calls"), (70, "length")])
def test_a_match_that_ends_where_a_call_begins_does_not_hide_how_the_call_ended(
    hermes, most, reason
):
    with scripted("I have 42\n" + CALL, CALL, template=hermes) as (llm, _):
        reply = llm.chat("Hi", tools=TOOLS, stop_regex=r"\d+", max_tokens=most)
    assert (reply.text, reply.finish_reason) == ("I have 42", reason)
