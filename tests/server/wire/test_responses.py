"""The Responses API, checked against the types of OpenAI's SDK."""

import functools
import json

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

import stopwhen as sw
from stopwhen.engines.protocol import PromptInfo, Step
from stopwhen.engines.template import CHATML
from stopwhen.formats.calls import HERMES
from tests.server.wire.apis import (
    CITY,
    INTERLEAVED,
    NUMBER,
    OSLO,
    PICTURE,
    ROME,
    SIGNATURE,
    SIGNED,
    events_of,
    gateway,
    order_of,
    scripted_server,
)

ROUTE = "/v1/responses"
WEATHER = {"type": "function", "name": "get_weather", "parameters": CITY, "strict": False}
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


@functools.cache
def sdk(http):
    return openai.OpenAI(base_url=f"{http.base_url}/v1", api_key="none", max_retries=0)


def stream(http, **fields):
    events = events_of(http.post(ROUTE, json={"input": "Hi", "stream": True} | fields))
    for event in events:
        EVENT.validate_python(event, strict=True)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def whole(http, **fields):
    response = http.post(ROUTE, json={"input": "Hi"} | fields)
    assert response.status_code == 200, response.text
    return Response.model_validate(response.json(), strict=True)


def both(http, **fields):
    """The whole response, which must say what the last event of a stream does."""

    def without_ids(response):
        ids = {"id": True, "output": {"__all__": {"id", "call_id"}}, "created_at": True}
        return response.model_dump(exclude=ids)

    response, events = whole(http, **fields), stream(http, **fields)
    last = events[-1]["response"]
    assert without_ids(response) == without_ids(Response.model_validate(last))
    assert last["output"] == [e["item"] for e in events if e["type"].endswith("output_item.done")]
    return response


@pytest.fixture
def sent(shared_gateway):
    """Gives the chat that a server gets for a request."""
    http, behind = shared_gateway
    return lambda **fields: whole(http, **fields) and behind.bodies[-1]


def test_thinking_text_and_a_call_each_open_and_close_in_turn(saying):
    http = saying(f"<think>Hm.</think>One moment.{OSLO}")
    events = stream(http, tools=[WEATHER])
    thought, said, call = both(http, tools=[WEATHER]).output

    def item(*inside):
        return ["output_item.added", *inside, "output_item.done"]

    def part(text):
        return item("content_part.added", f"{text}.delta", f"{text}.done", "content_part.done")

    assert [kind.removeprefix("response.") for kind in order_of(events)] == [
        *("created", "in_progress", *part("reasoning_text"), *part("output_text")),
        *item("function_call_arguments.delta", "function_call_arguments.done"),
        "completed",
    ]
    assert (thought.content[0].text, said.content[0].text) == ("Hm.", "One moment.")
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Oslo"})
    deltas = "".join(event.get("delta", "") for event in events)
    assert deltas == "Hm.One moment." + call.arguments


def test_a_rule_ends_the_reply_and_is_reported(saying):
    script = [Step(prompt_info=PromptInfo(7, cached=5)), *"It has 8 legs."]
    http = saying(script)
    response = both(http, stop_when=NUMBER)
    with sdk(http).responses.stream(model="m", input="Hi", extra_body={"stop": " legs"}) as s:
        assert s.get_final_response().stopped_by["match"] == " legs"
    assert (response.output_text, response.status) == ("It has 8", "completed")
    assert response.stopped_by["match"] == "8"
    assert (response.usage.input_tokens, response.usage.output_tokens) == (7, 9)
    assert response.usage.input_tokens_details.cached_tokens == 5


def test_a_reply_that_is_cut_short_is_incomplete(saying):
    http = saying("One two")
    response = both(http, max_output_tokens=3)
    assert stream(http, max_output_tokens=3)[-1]["type"] == "response.incomplete"
    assert (response.output_text, response.output[0].status) == ("One", "incomplete")
    assert response.incomplete_details.reason == "max_output_tokens"


def test_a_call_that_is_cut_short_is_incomplete(saying):
    http = saying(OSLO.replace("Oslo", "O" * 99))
    (call,) = both(http, tools=[WEATHER], max_output_tokens=99).output
    assert (call.status, call.arguments[-2:]) == ("incomplete", "OO")


def test_an_empty_reply_still_has_a_message(saying):
    http = saying("END")
    assert [part.text for part in both(http, stop="END").output[0].content] == [""]


def test_several_calls_are_several_items_even_when_their_pieces_come_in_turn():
    for server in (scripted_server(f"{OSLO}\n{ROME}"), gateway(INTERLEAVED)):
        with server as (http, _):
            calls = both(http, tools=[WEATHER]).output
            places = [e["output_index"] for e in stream(http, tools=[WEATHER])[2:-1]]
        assert [json.loads(call.arguments)["city"] for call in calls] == ["Oslo", "Rome"]
        assert places == sorted(places)


@pytest.mark.parametrize(
    ("asked", "kept"),
    [
        ({}, "content"),
        ({"reasoning": {"summary": "auto"}}, "summary"),
        ({"include": ["reasoning.encrypted_content"]}, "encrypted_content"),
    ],
)
def test_thinking_comes_back_in_whichever_field_the_client_keeps(saying, asked, kept, sent):
    http = saying(f"<think>Ask, é.</think>{OSLO}")
    thought, call = both(http, tools=[WEATHER], **asked).to_dict()["output"]
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "Cold."}
    history = [{"type": "reasoning", kept: thought[kept]}, call, result]
    _, assistant, tool = sent(input=[{"role": "user", "content": "Hi"}, *history])["messages"]
    assert assistant["reasoning_content"] == "Ask, é."
    assert assistant["tool_calls"][0]["function"]["arguments"] == call["arguments"]
    assert tool == {"role": "tool", "tool_call_id": call["call_id"], "content": "Cold."}


def test_the_model_that_answered_is_named_and_its_signature_goes_back_to_it():
    with gateway(SIGNED) as (http, behind):
        response = both(http, tools=[WEATHER])
        whole(http, input=[{"role": "user", "content": "Hi"}, *response.to_dict()["output"]])
    assert (response.model, response.output[0].arguments) == ("big", "{}")
    assert SIGNATURE.items() <= behind.bodies[-1]["messages"][1]["tool_calls"][0].items()


def test_system_messages_join_and_pictures_reach_the_server(sent):
    picture = {"type": "input_image", "image_url": PICTURE, "detail": "low"}
    seen = {"type": "image_url", "image_url": {"url": PICTURE, "detail": "low"}}
    calls = [
        {"type": "function_call", "call_id": c, "name": "look", "arguments": "{}"} for c in "ab"
    ]
    history = [
        {"role": "developer", "content": [{"type": "input_text", "text": "Be brief."}]},
        {"role": "user", "content": [{"type": "input_text", "text": "This?"}, picture]},
        *calls,
        {"type": "function_call_output", "call_id": "a", "output": [picture]},
        {"type": "function_call_output", "call_id": "b", "output": "Nothing."},
    ]
    system, user, assistant, *rest = sent(instructions="Be kind.", input=history)["messages"]
    assert system == {"role": "system", "content": "Be kind.\nBe brief."}
    assert user["content"] == [{"type": "text", "text": "This?"}, seen]
    assert [call["id"] for call in assistant["tool_calls"]] == ["a", "b"]
    assert [(each["role"], each["content"]) for each in rest] == [
        *(("tool", ""), ("tool", "Nothing."), ("user", [seen]))
    ]


def test_a_server_gets_nothing_of_an_agents_that_it_might_refuse(sent):
    history = [{"role": "user", "content": "Hi"}, {"role": "developer", "content": "Be brief."}]
    body = sent(input=history, store=True, metadata={"a": "b"})
    assert body["messages"] == [{"role": "user", "content": "Hi\nBe brief."}]
    assert not body.keys() & {"store", "metadata"}


def test_a_number_that_could_not_be_repeated_is_refused(saying):
    body, headers = (
        '{"input": "Hi", "metadata": {"a": 1e999}}',
        {"Content-Type": "application/json"},
    )
    assert saying("").post(ROUTE, content=body, headers=headers).status_code == 400


def test_settings_reach_the_server_under_the_chats_names(saying, speaker, sent):
    shape = {"name": "city", "schema": CITY, "strict": True}
    body = sent(max_output_tokens=9, reasoning={"effort": "low"}, temperature=0.5, seed=1)
    assert (body["max_tokens"], body["reasoning_effort"], body["temperature"]) == (9, "low", 0.5)
    body = sent(tools=[WEATHER], tool_choice={"type": "function", "name": "get_weather"})
    function = {"name": "get_weather", "parameters": CITY}
    assert body["tools"] == [{"type": "function", "function": function}]
    assert body["tool_choice"] == {"type": "function", "function": {"name": "get_weather"}}
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [WEATHER]}
    body = sent(tools=[WEATHER | {"name": "other"}, WEATHER], tool_choice=allowed)
    assert ([tool["function"] for tool in body["tools"]], body["tool_choice"]) == (
        [function],
        "required",
    )
    http = saying('{"city": "Oslo"}')
    whole(http, text={"format": {"type": "json_schema", **shape}})
    assert speaker.requests[-1].grammar.schema == CITY


def test_a_final_assistant_message_is_continued_unless_it_is_completed(saying, speaker):
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well"}]
    http = saying(", yes")
    assert whole(http, input=history).output_text == ", yes"
    history[1]["status"] = "completed"
    whole(http, input=history)
    assert [request.prefix for request in speaker.requests] == ["Well", ""]


def test_logprobs_and_ids_are_given_when_asked_for(saying):
    http = saying("<think>a</think>bc")
    response = both(http, include=["message.output_text.logprobs"])
    assert [each.token for each in response.output[1].content[0].logprobs] == ["b", "c"]
    assert whole(http, top_logprobs=0).output[1].content[0].logprobs == []
    assert len(whole(http, return_token_ids=True).token_ids) == 18


def test_what_codex_sends_is_served_with_its_custom_and_namespaced_tools(saying, speaker):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    patching = {"type": "custom", "name": "apply_patch", "format": grammar}
    fields = {
        "instructions": "You are a coding agent.",
        "tools": [
            {"type": "namespace", "name": "functions", "description": "", "tools": [patching]},
            {"type": "namespace", "name": "sky", "description": "", "tools": [WEATHER]},
            {"type": "web_search", "external_web_access": False},
        ],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "store": False,
        "reasoning": {"effort": "medium", "summary": "auto"},
        "text": {"verbosity": "low"},
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "k",
        "client_metadata": {"turn_id": "1"},
        "truncation": "auto",
        "metadata": {"a": "b"},
    }
    script = HERMES.write("apply_patch", {"input": "+ a\n"})
    script += "\n" + HERMES.write("sky__get_weather", {"city": "Oslo"})
    http = saying(script)
    patch, call = both(http, **fields).to_dict()["output"]
    done = {
        "type": "custom_tool_call_output",
        "call_id": patch["call_id"],
        "output": "Patched.",
    }
    whole(http, **fields, input=[{"role": "user", "content": "Hi"}, patch, call, done])
    assert (patch["type"], patch["input"]) == ("custom_tool_call", "+ a\n")
    assert (call["namespace"], call["name"]) == ("sky", "get_weather")
    for each in (script, "start: /.+/", "Patched."):
        assert each in speaker.requests[-1].prompt.text


def test_an_effort_goes_only_to_a_template_that_has_such_a_setting():
    with scripted_server("", template="Effort: {{ reasoning_effort }}" + CHATML) as (http, engine):
        whole(http, reasoning={"effort": "low"})
    assert engine.requests[0].prompt.text.startswith("Effort: low")


def test_a_reference_to_our_own_thinking_is_passed_over(saying, sent):
    http = saying("<think>a</think>b")
    reference = {"type": "item_reference", "id": whole(http).output[0].id}
    user = {"role": "user", "content": "Hi"}
    assert sent(input=[user, reference])["messages"] == [user]


def said(*parts):
    return {"instructions": "Hi", "input": [{"role": "user", "content": list(parts)}]}


@pytest.mark.parametrize(
    ("fields", "param", "advice"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "whole conversation"),
        ({"conversation": "conv_1"}, "conversation", "whole conversation"),
        ({"background": True}, "background", "stream it"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0]", "store to false"),
        ({"input": [{"id": "rs_1"}]}, "input[0]", "store to false"),
        ({"tools": [WEATHER, {"type": "web_search"}]}, "tools[1]", "function of your own"),
        ({"tools": [{"type": "function", "function": {}}]}, "tools[0].name", "required"),
        ({"tools": [WEATHER | {"name": "a b"}]}, "tools[0].name", "letters"),
        ({"tools": [WEATHER | {"parameters": {"type": "array"}}]}, "tools[0].parameters", "object"),
        ({"tool_choice": {"type": "file_search"}}, "tool_choice", "must be"),
        ({"input": None}, "input", "required"),
        ({"input": []}, "input", "at least one"),
        ({"input": 1}, "input", "list"),
        ({"input": [{"role": "robot", "content": ""}]}, "input[0]", "a role of"),
        ({"input": [{"type": ["x"]}]}, "input[0].type", "not supported"),
        (said({"type": "input_image", "file_id": "f"}), "input[0].content[0]", "image_url"),
        (said({"type": "input_image", "image_url": PICTURE}), "input[0]", "text"),
        ({"messages": []}, "messages", "use input"),
        ({"max_output_tokens": "many"}, "max_output_tokens", "must be"),
        ({"max_output_tokens": 1, "max_tokens": 2}, "max_output_tokens", "only one"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format", "a schema"),
        ({"reasoning": {"mode": "pro"}}, "reasoning.mode", "leave it out"),
        ({"n": 2}, "n", "one reply"),
        ({"stop_whem": 1}, "stop_whem", "stop_when"),
    ],
)
def test_a_refusal_names_the_clients_own_field_and_says_what_to_do(saying, fields, param, advice):
    response = saying("").post(ROUTE, json={"input": "Hi", "stream": True} | fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
    assert advice in response.json()["error"]["message"]


def test_a_failure_in_mid_stream_is_raised_by_the_sdk(saying):
    http = saying(["a", sw.EngineError("it broke")])
    *_, error, failed = stream(http)
    with pytest.raises(openai.APIError, match="it broke"):
        list(sdk(http).responses.create(model="m", input="Hi", stream=True))
    assert (error["type"], error["message"]) == ("error", "it broke")
    assert failed["response"]["status"] == "failed"
    assert failed["response"]["output"][0]["content"][0]["text"] == "a"


def test_the_real_model_answers_and_its_prompt_is_counted(client):
    asked = {"model": "m", "input": "Count to nine.", "instructions": "Be brief."}
    response = client.responses.create(**asked, extra_body={"start": "1, 2", "stop_when": NUMBER})
    assert response.stopped_by["rule"] == "regex"
    plain = client.responses.create(**asked, max_output_tokens=1)
    assert client.responses.input_tokens.count(**asked).input_tokens == plain.usage.input_tokens
