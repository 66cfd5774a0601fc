"""The Messages API, checked against the types of Anthropic's SDK."""

import functools

import anthropic
import pydantic
import pytest
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent

import stopwhen as sw
from stopwhen.engines.protocol import PromptInfo, Step
from stopwhen.engines.template import CHATML
from tests.engines.remote.upstream import DONE, delta, says, text, usage
from tests.server.wire.apis import (
    CITY,
    INTERLEAVED,
    NUMBER,
    OSLO,
    PICTURE,
    ROME,
    SIGNATURE,
    SIGNED,
    call_delta,
    events_of,
    gateway,
    order_of,
    scripted_server,
)

ROUTE = "/v1/messages"
HI = {"role": "user", "content": "Hi"}
ASKED = {"model": "m", "max_tokens": 999, "messages": [HI]}
WEATHER = {"name": "get_weather", "input_schema": CITY}
EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)


@functools.cache
def sdk(http, key="none"):
    return anthropic.Anthropic(base_url=str(http.base_url), api_key=key, max_retries=0)


def stream(http, **fields):
    events = events_of(http.post(ROUTE, json=ASKED | {"stream": True} | fields))
    for event in events:
        EVENT.validate_python(event, strict=True)
    return events


def whole(http, **fields):
    response = http.post(ROUTE, json=ASKED | fields)
    assert response.status_code == 200, response.text
    return Message.model_validate(response.json(), strict=True)


def both(http, **fields):
    """The whole message, which must be what the SDK puts together from a stream."""

    def essence(message):
        blocks = [each.to_dict(exclude_none=True) | {"id": None} for each in message.content]
        return blocks, message.stop_reason, message.stop_sequence, message.usage.to_dict()

    message = whole(http, **fields)
    with sdk(http).messages.stream(**ASKED, extra_body=fields) as streamed:
        assert essence(streamed.get_final_message()) == essence(message)
    return message


@pytest.fixture
def sent(shared_gateway):
    """Gives the chat that a server gets for a request."""
    http, behind = shared_gateway
    return lambda **fields: whole(http, **fields) and behind.bodies[-1]


def test_thinking_text_and_a_call_each_open_and_close_in_turn(saying):
    http = saying(f"<think>Hm.</think>One moment.{OSLO}")
    events, message = stream(http, tools=[WEATHER]), both(http, tools=[WEATHER])
    block = ["content_block_start", "content_block_delta", "content_block_stop"]
    assert order_of(events) == ["message_start", *block * 3, "message_delta", "message_stop"]
    assert events[0]["message"]["usage"]["input_tokens"] == 7
    thought, said, call = message.content
    assert (thought.thinking, said.text, call.input) == ("Hm.", "One moment.", {"city": "Oslo"})
    assert thought.signature
    assert message.stop_reason == "tool_use"


@pytest.mark.parametrize(
    ("fields", "answer", "reason", "sequence", "match"),
    [
        ({}, "It has 8 legs.", "end_turn", None, None),
        ({"stop_sequences": ["no", " legs"]}, "It has 8", "stop_sequence", " legs", " legs"),
        ({"stop_sequences": ["It"]}, "", "stop_sequence", "It", "It"),
        ({"stop_when": NUMBER}, "It has 8", "end_turn", None, "8"),
        ({"max_tokens": 2}, "It", "max_tokens", None, None),
    ],
)
def test_a_reply_says_why_it_ended(saying, fields, answer, reason, sequence, match):
    http = saying("It has 8 legs.")
    message, ending = both(http, **fields), stream(http, **fields)[-2]["delta"]
    assert [block.text for block in message.content] == [answer]
    assert (message.stop_reason, message.stop_sequence) == (reason, sequence)
    assert (message.stopped_by or {}).get("match") == match
    assert ending["stopped_by"] == message.stopped_by


@pytest.mark.parametrize(
    "script", [says("No.", finish="content_filter"), [delta(refusal="No."), delta("stop"), DONE]]
)
def test_a_reply_that_a_server_filtered_or_refused_is_a_refusal(script):
    with gateway(script) as (http, _):
        message = both(http)
    assert (message.stop_reason, message.content[0].text) == ("refusal", "No.")


def test_a_reply_without_a_call_never_stops_for_one():
    with gateway(says("a", finish="tool_calls")) as (http, _):
        assert both(http).stop_reason == "end_turn"


def test_a_tools_examples_are_in_its_description(sent):
    tool = WEATHER | {"description": None, "input_examples": [{}]}
    assert sent(tools=[tool])["tools"][0]["function"]["description"] == "Examples of input: [{}]"


def test_cached_tokens_are_counted_beside_the_input(saying):
    http = saying([Step(prompt_info=PromptInfo(7, cached=5)), *"ab"])
    used = both(http).usage
    assert (used.input_tokens, used.cache_read_input_tokens, used.output_tokens) == (2, 5, 2)


def test_several_calls_are_several_blocks_even_when_their_pieces_come_in_turn():
    for server in (scripted_server(f"{OSLO}\n{ROME}"), gateway(INTERLEAVED)):
        with server as (http, _):
            calls = both(http, tools=[WEATHER]).content
            places = [event["index"] for event in stream(http, tools=[WEATHER])[1:-2]]
        assert [call.input["city"] for call in calls] == ["Oslo", "Rome"]
        assert places == sorted(places)


def test_a_call_that_is_cut_short_has_the_arguments_that_were_finished(saying):
    http = saying(OSLO.replace("Oslo", "O" * 99))
    message = both(http, tools=[WEATHER], max_tokens=99)
    assert (message.stop_reason, message.content[0].input) == ("max_tokens", {})


def test_arguments_that_are_not_strictly_json_are_kept():
    script = [call_delta(0, '{"a": "1\n2", "b": NaN}', "f"), delta("tool_calls"), DONE]
    with gateway(script) as (http, _):
        assert whole(http).content[0].input == {"a": "1\n2", "b": None}


@pytest.mark.parametrize(("end", "finish"), [("}", "tool_calls"), (', "b', "length")])
def test_an_argument_too_large_for_a_float_is_null(end, finish):
    with gateway([call_delta(0, '{"a": [1e999, 0.5]' + end, "f"), delta(finish), DONE]) as (
        http,
        _,
    ):
        assert whole(http).content[0].input == {"a": [None, 0.5]}


@pytest.mark.parametrize(("display", "shown"), [(None, "Ask, é."), ("omitted", "")])
def test_thinking_calls_and_results_come_back_in_the_next_turn(saying, display, shown, sent):
    http = saying(f"<think>Ask, é.</think>{OSLO}")
    reply = both(http, tools=[WEATHER], thinking={"type": "adaptive", "display": display})
    thought, call = reply.content
    assert thought.thinking == shown
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Down.", "is_error": True}
    history = [
        HI,
        {"role": "assistant", "content": reply.to_dict()["content"]},
        {"role": "user", "content": [result, {"type": "text", "text": "Go on."}]},
    ]
    _, assistant, tool, user = sent(messages=history)["messages"]
    assert assistant["reasoning_content"] == "Ask, é."
    function = {"name": "get_weather", "arguments": '{"city": "Oslo"}'}
    assert assistant["tool_calls"] == [{"id": call.id, "type": "function", "function": function}]
    assert tool == {"role": "tool", "tool_call_id": call.id, "content": "Error:\nDown."}
    assert user == {"role": "user", "content": "Go on."}


def test_the_model_that_answered_is_named_and_its_signature_goes_back_to_it():
    with gateway(SIGNED) as (http, behind):
        message = both(http, tools=[WEATHER])
        whole(http, messages=[HI, {"role": "assistant", "content": message.to_dict()["content"]}])
    assert message.model == "big"
    assert SIGNATURE.items() <= behind.bodies[-1]["messages"][1]["tool_calls"][0].items()


def test_pictures_and_documents_reach_the_server(sent):
    source = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    picture = {"type": "image", "source": source}
    seen = {"type": "image_url", "image_url": {"url": PICTURE}}
    document = {"type": "document", "title": "Notes", "source": {"type": "text", "data": "Cold."}}
    history = [
        {"role": "user", "content": [document, picture]},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "a", "content": [picture]}],
        },
    ]
    user, _, tool, attached = sent(messages=history)["messages"]
    assert user["content"] == [*({"type": "text", "text": t} for t in ("Notes", "Cold.")), seen]
    assert (tool["role"], attached) == ("tool", {"role": "user", "content": [seen]})


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({"type": "any"}, {"tool_choice": "required"}),
        ({"type": "auto", "disable_parallel_tool_use": True}, {"parallel_tool_calls": False}),
        (
            {"type": "tool", "name": "get_weather"},
            {"tool_choice": {"type": "function", "function": {"name": "get_weather"}}},
        ),
    ],
)
def test_the_choice_of_tool_reaches_the_server(choice, expected, sent):
    assert expected.items() <= sent(tools=[WEATHER], tool_choice=choice).items()


def test_a_prefill_is_continued_and_a_schema_is_enforced(saying, speaker):
    prefill = {
        "role": "assistant",
        "content": [{"type": "text", "text": t} for t in ('{"ci', "ty")],
    }
    shape = {"format": {"type": "json_schema", "schema": CITY}}
    http = saying('": "Oslo"}')
    message = both(http, messages=[HI, prefill], output_config=shape)
    assert message.content[0].text == '": "Oslo"}'
    assert (speaker.requests[0].prefix, speaker.requests[0].grammar.schema) == ('{"city', CITY)


def test_thinking_can_be_bounded_or_turned_off(saying, speaker):
    http = saying(["<think>", *"abcdefgh"], "Yes.")
    bounded = whole(http, thinking={"type": "enabled", "budget_tokens": 3})
    whole(http, thinking={"type": "disabled"}, output_config={"effort": "high"})
    assert (bounded.thinking_closed, bounded.content[1].text) == ("budget", "Yes.")
    assert speaker.requests[-1].prompt.text.rstrip().endswith("</think>")


def test_what_claude_code_sends_is_served(sent):
    cached = {"cache_control": {"type": "ephemeral"}}
    fields = {
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=1;"},
            {"type": "text", "text": "You are an agent.", **cached},
        ],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Hi", **cached}]},
            {"role": "system", "content": "It is Monday."},
        ],
        "tools": [WEATHER | cached],
        "metadata": {"user_id": "someone"},
        "max_tokens": 32000,
        "thinking": {"type": "enabled", "budget_tokens": 31999},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
    }
    assert sent(**fields)["messages"] == [
        {"role": "system", "content": "You are an agent."},
        {"role": "user", "content": "Hi\nIt is Monday."},
    ]
    with scripted_server("Hello.", template=CHATML) as (http, _):
        message = sdk(http).beta.messages.create(**ASKED, betas=["any-2025"], extra_body=fields)
    assert message.content[0].text == "Hello."


def said(*blocks):
    return {"system": "Hi", "messages": [{"role": "user", "content": list(blocks)}]}


@pytest.mark.parametrize(
    ("fields", "param", "advice"),
    [
        ({"tools": [{"type": "web_search_20250305", "name": "s"}]}, "tools[0]", "of your own"),
        ({"mcp_servers": [{"type": "url"}]}, "mcp_servers", "in the client"),
        ({"tools": [{"input_schema": CITY}]}, "tools[0].name", "required"),
        ({"tools": [WEATHER | {"input_schema": [1]}]}, "tools[0].input_schema", "object"),
        ({"tool_choice": "auto"}, "tool_choice", "the type"),
        ({"messages": []}, "messages", "at least one"),
        ({"messages": [{"role": "tool", "content": ""}]}, "messages[0].role", "user"),
        ({"messages": [{"role": "user"}]}, "messages[0].content", "string"),
        (said({"type": "tool_use"}), "messages[0].content[0].type", "tool_result"),
        (said({"type": "image", "source": {"type": "file"}}), "messages[0].content[0]", "base64"),
        (said({"type": "image", "source": {"type": "url", "url": PICTURE}}), "messages[0]", "text"),
        ({"stop_sequences": ["a", ""]}, "stop_sequences[1]", ""),
        ({"thinking": {"type": "enabled"}}, "thinking", "budget_tokens"),
        ({"thinking": {"type": "enabled", "budget_tokens": -5}}, "thinking.budget_tokens", ""),
        ({"output_config": {"format": {"type": "xml"}}}, "output_config.format", "json_schema"),
        ({"n": 2}, "n", "one reply"),
    ],
)
def test_a_refusal_names_the_clients_own_field_and_says_what_to_do(saying, fields, param, advice):
    response = saying("").post(ROUTE, json=ASKED | {"stream": True} | fields)
    error = ErrorResponse.model_validate(response.json()).error
    assert (response.status_code, error.type, error.param) == (400, "invalid_request_error", param)
    assert advice in error.message


def test_every_error_has_anthropics_shape():
    long = sw.RequestError("it does not fit", code="context_length_exceeded")
    busy = sw.EngineError("wait", status=429, retry_after=19.5)
    with scripted_server(long, busy, ["a", sw.EngineError("it broke")], api_keys=["k"]) as (
        http,
        _,
    ):
        client = sdk(http, "k")
        with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
            client.messages.create(**ASKED, stream=True)
        with pytest.raises(anthropic.RateLimitError, match="rate_limit_error") as limited:
            client.messages.create(**ASKED)
        with pytest.raises(anthropic.APIStatusError, match="it broke"):
            list(client.messages.create(**ASKED, stream=True))
        with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
            client.messages.batches.list()
        with pytest.raises(anthropic.AuthenticationError) as locked:
            sdk(http).messages.create(**ASKED)
    assert limited.value.response.headers["retry-after"] == "20"
    assert ErrorResponse.model_validate(locked.value.body).error.type == "authentication_error"


def test_a_server_that_cannot_count_is_asked_for_one_token():
    with gateway([text("a"), text("", "length", usage=usage(42, 1)), DONE]) as (http, behind):
        assert sdk(http).messages.count_tokens(model="m", messages=[HI]).input_tokens == 42
        assert behind.bodies[0]["max_tokens"] == 1
        behind.script = [[delta(content="a"), delta("length"), DONE]]
        with pytest.raises(anthropic.BadRequestError, match="how long a prompt is"):
            sdk(http).messages.count_tokens(model="m", messages=[HI])


def test_the_real_model_answers_and_its_prompt_is_counted(http):
    asked = {"model": "m", "messages": [HI], "system": "Be brief.", "tools": [WEATHER]}
    used = sdk(http).messages.create(**asked, max_tokens=1).usage
    count = sdk(http).messages.count_tokens(**asked).input_tokens
    assert count == used.input_tokens + used.cache_read_input_tokens
    past_the_context = asked | {"system": "Be brief." + " now" * 2000}
    assert sdk(http).messages.count_tokens(**past_the_context).input_tokens == count + 2000
