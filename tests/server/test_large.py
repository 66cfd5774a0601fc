"""Large prompts and replies are encoded once, off the event loop, and arrive whole."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from stopwhen.engines.memo import Memo
from stopwhen.engines.remote import bodies
from stopwhen.server.response import GeneratingResponse
from stopwhen.server.wire import base
from tests.engines.remote.upstream import DONE, HANG, says, text, usage
from tests.server.wire.apis import gateway

CHAT = "/v1/chat/completions"
HI = [{"role": "user", "content": "Hi"}]


def is_on_the_loop():
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def events_of(response):
    lines = (line for line in response.iter_lines() if line.startswith("data: {"))
    return (json.loads(line.removeprefix("data: ")) for line in lines)


@pytest.mark.parametrize("end", ["", "\ud83d", "NaN"])
def test_a_long_chat_is_encoded_once_for_all_its_choices(monkeypatch, end):
    messages, long = [{"role": "user", "content": "é" * 200_000}], []
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages += [{"role": "assistant", "content": "", "tool_calls": [call]}]
    messages += [{"role": "tool", "tool_call_id": "1", "content": "a" + end}]
    encode = bodies._encoded_quickly
    monkeypatch.setattr(
        bodies, "_encoded_quickly", lambda value: long.append(is_on_the_loop()) or encode(value)
    )
    with gateway(says("ok")) as (http, upstream):
        body = json.dumps({"messages": messages, "n": 4, "seed": 1})
        reply = http.post(CHAT, content=body, headers={"Content-Type": "application/json"}).json()
    assert [choice["message"]["content"] for choice in reply["choices"]] == ["ok"] * 4
    assert long == [False]
    assert all(body["messages"][0] == messages[0] for body in upstream.bodies)
    assert sorted(body["seed"] for body in upstream.bodies) == [1, 2, 3, 4]


def test_many_logprobs_are_encoded_on_a_thread_a_token_at_a_time(monkeypatch):
    top = [{"token": str(number), "logprob": -1.0} for number in range(20)]
    entry = {"token": "a", "logprob": -1.0, "top_logprobs": top}
    pauses = []
    monkeypatch.setattr(base, "checkpoint", lambda: pauses.append(is_on_the_loop()))
    with gateway([*[text("a", logprobs={"content": [entry]})] * 50, *says()]) as (http, _):
        body = {"messages": HI, "logprobs": True, "top_logprobs": 20}
        (choice,) = http.post(CHAT, json=body).json()["choices"]
    assert [len(each["top_logprobs"]) for each in choice["logprobs"]["content"]] == [20] * 50
    assert len(pauses) >= 50
    assert not any(pauses)


def test_a_reply_of_several_writes_arrives_whole_and_in_utf_8():
    with gateway(says(*["こ" * 100_000] * 8)) as (http, _):
        response = http.post(CHAT, json={"messages": HI})
    assert response.json()["choices"][0]["message"]["content"] == "こ" * 800_000
    assert "こ" in response.text


def test_running_usage_goes_on_while_a_rule_holds_the_text():
    options = {"include_usage": True, "continuous_usage_stats": True}
    body = {"messages": HI, "stop": "abc", "stream": True, "stream_options": options}
    with (
        gateway([text("a"), text("b"), HANG]) as (http, _),
        http.stream("POST", CHAT, json=body) as response,
    ):
        event = next(each for each in events_of(response) if each["usage"]["completion_tokens"] > 1)
    assert event["choices"] == []


def test_such_usage_from_another_stopwhen_is_not_counted_twice():
    held = {"choices": [], "usage": usage(3, 2)}
    whole = text("ab", token_ids=[1, 2], usage=usage(3, 2))
    script = [held, whole, text("", "length", usage=usage(3, 2)), DONE]
    with gateway(script, dialect="stopwhen") as (http, _):
        assert http.post(CHAT, json={"messages": HI}).json()["usage"]["completion_tokens"] == 2


@pytest.mark.timeout(60)
def test_a_hung_server_is_asked_once_for_all_who_ask_after_its_health(monkeypatch):
    monkeypatch.setattr("stopwhen.server.reporting._HEALTH_SECONDS", 0.2)
    with gateway(says()) as (http, upstream), ThreadPoolExecutor(8) as pool:
        upstream.routes |= dict.fromkeys(("/health", "/v1/models"), HANG)
        upstream.seen.clear()
        answers = list(pool.map(http.get, ["/health"] * 8))
        assert http.get("/metrics").status_code == 200
        assert len(upstream.seen) <= 1
    assert {(each.status_code, "127.0.0.1" in each.text) for each in answers} == {(503, False)}


def test_choices_that_continue_messages_of_their_own_share_the_conversation():
    messages, memo = [{"role": "user", "content": "é" * 200_000}], Memo()
    asked = [{"messages": [*messages, {"role": "assistant", "content": each}]} for each in "ab"]

    async def encode():
        return [await bodies.encode_shared(each, memo) for each in asked]

    first, second = asyncio.run(encode())
    assert [json.loads(b"".join(each)) for each in (first, second)] == asked
    assert max(first, key=len).obj is max(second, key=len).obj


@pytest.mark.parametrize("stream", [False, True])
def test_a_slow_reader_is_given_a_long_reply_in_small_writes(monkeypatch, stream):
    sizes, send = [], GeneratingResponse.__call__

    async def noting(self, scope, receive, write):
        async def note(message):
            sizes.append(len(message.get("body", b"")))
            await write(message)

        await send(self, scope, receive, note)

    monkeypatch.setattr(GeneratingResponse, "__call__", noting)
    with gateway(says("a" * 500_000)) as (http, _):
        assert "a" * 500_000 in http.post(CHAT, json={"messages": HI, "stream": stream}).text
    assert max(sizes) == 2**16


def test_a_long_chat_arrives_whole_with_the_message_that_it_continues():
    messages = [{"role": "user", "content": "é" * 200_000}, {"role": "assistant", "content": "So"}]
    with gateway(says(" it is"), dialect="vllm") as (http, upstream):
        assert http.post(CHAT, json={"messages": messages, "n": 2}).status_code == 200
    assert [body["messages"] for body in upstream.bodies] == [messages] * 2
