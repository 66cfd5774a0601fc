"""Through a gateway with no rule, a client and its server see what they would see directly."""

import json

import httpx
import openai
import pytest

import stopwhen as sw
from tests.engines.remote.upstream import DONE, HANG, Answer, delta, refusal, says, text, usage

CHAT = "/v1/chat/completions"
QUESTION = {"role": "user", "content": "Hi"}
SIGNATURE = {"google": {"thought_signature": "c2lnbmVk"}}
CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"a": 1}'}}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}
REQUEST = {
    "model": "b-big",
    "messages": [
        {"role": "developer", "content": [{"type": "text", "text": "Hi", "cache_control": {}}]},
        {"role": "user", "name": "ann", "content": [PICTURE, {"type": "video", "video": "v"}]},
        {"role": "assistant", "content": None, "tool_calls": [CALL | {"extra_content": SIGNATURE}]},
        {"role": "tool", "tool_call_id": "c1", "content": "é😀", "mine": [1]},
    ],
    "tools": [{"type": "function", "function": {"name": "find"}, "cache_control": {}}],
    "response_format": {"type": "text"},
    "temperature": 0.5,
    "seed": 7,
    "max_tokens": 50,
    "top_k": 5,
    "verbosity": "low",
    "user": "ann",
    "metadata": {"a": "b"},
    "store": True,
    "service_tier": "flex",
    "prompt_cache_key": "k",
    "provider": {"order": ["x"]},
    "web_search_options": {},
}

HEAD = {"id": "gen-1", "created": 5, "model": "b-big-2026", "system_fingerprint": "fp", "tier": 2}
CITATION = {"type": "url_citation", "url_citation": {"url": "https://example.com"}}
USAGE = usage(9, 40, total_tokens=60, cost=0.25) | {
    "prompt_tokens_details": {"cached_tokens": 4, "audio_tokens": 1},
    "completion_tokens_details": {"reasoning_tokens": 30, "image_tokens": 0},
}
ENDING = {"finish_reason": "tool_calls", "content_filter_results": {"hate": False}}


def detail(**fields):
    return [{"type": "reasoning.text", "index": 0, "format": "v1", **fields}]


MESSAGE = {
    "role": "assistant",
    "content": "It is so.",
    "refusal": None,
    "reasoning": "Hm, yes.",
    "reasoning_details": detail(text="Hm, yes.", signature="c2ln"),
    "annotations": [CITATION, CITATION],
    "tool_calls": [CALL | {"extra_content": SIGNATURE}],
}
WHOLE = HEAD | {"object": "chat.completion", "usage": USAGE, "citations": ["a"]}
WHOLE["choices"] = [{"index": 0, "message": MESSAGE, **ENDING}]
OPENING = CALL | {"index": 0, "function": {"name": "find", "arguments": '{"a"'}}
STREAM = [
    HEAD | {"object": "chat.completion.chunk"} | chunk
    for chunk in (
        delta(role="assistant", content="", refusal=None),
        delta(reasoning="Hm,", reasoning_details=detail(text="Hm,")),
        delta(reasoning=" yes.", reasoning_details=detail(text=" yes.")),
        delta(reasoning_details=detail(signature="c2ln")),
        delta(content="It is", annotations=[CITATION]),
        delta(content=" so"),
        delta(content=".", annotations=[CITATION]),
        delta(tool_calls=[OPENING | {"extra_content": SIGNATURE}]),
        delta(tool_calls=[{"index": 0, "function": {"arguments": ": 1}"}}]),
        {"choices": [{"index": 0, "delta": {}, **ENDING}], "citations": ["a"]},
        {"choices": [], "usage": USAGE},
    )
]
OURS = ("stopped_by", "recoveries", "logprobs")


def events_of(response):
    lines = [line[6:] for line in response.text.splitlines() if line.startswith("data: {")]
    return list(map(json.loads, lines))


def as_received(events):
    """Each field of a stream, as the list of its values, less those that say nothing new."""
    found = {}
    for event in events:
        choice = dict(event["choices"][0]) if event["choices"] else {}
        message = choice.pop("delta", {})
        for name, value in message.items():
            if name == "reasoning_details":  # One entry may come in any number of pieces.
                for key in ("text", "signature"):
                    found[key] = found.get(key, "") + "".join(each.get(key, "") for each in value)
            elif value:
                found.setdefault(name, []).append(value)
        for name, value in (event | choice).items():
            if value and name not in ("choices", *OURS) and value not in found.get(name, ()):
                found.setdefault(name, []).append(value)
    return found


@pytest.mark.parametrize("stream", [False, True])
def test_a_conversation_goes_and_comes_back_as_it_does_directly(upstream, gateway, stream):
    upstream.script = [lambda body: [*STREAM, DONE] if body.get("stream") else Answer(WHOLE)]
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    request = REQUEST | (streaming if stream else {})
    direct = httpx.post(upstream.url + CHAT, json=request)
    ours = gateway(unknown_params="forward").post(CHAT, json=request)
    assert upstream.bodies[1] == upstream.bodies[0] | streaming
    if stream:
        assert as_received(events_of(ours)) == as_received(events_of(direct))
    else:
        reply = ours.json()
        for name in OURS:
            assert not reply["choices"][0].pop(name)
        assert reply == direct.json()


def test_the_model_is_the_one_asked_for_if_the_server_names_none(gateway):
    reply = gateway().post(CHAT, json={"model": "b-big", "messages": [QUESTION]}).json()
    assert reply["model"] == "b-big"


def test_azures_blank_first_chunk_labels_nothing(upstream, gateway):
    blank = {"id": "", "model": "", "created": 0, "choices": [], "prompt_filter_results": [1]}
    upstream.script = [[blank, HEAD | delta("stop", content="a", score=float("nan")), DONE]]
    reply = gateway().post(CHAT, json={"messages": [QUESTION]}).json()
    assert reply.items() >= (HEAD | {"prompt_filter_results": [1]}).items()
    assert reply["choices"][0]["message"] == {"role": "assistant", "content": "a", "score": None}


def test_several_choices_share_an_id_and_add_up_their_cost(upstream, gateway):
    upstream.script = [[*(chunk | {"id": each} for chunk in STREAM), DONE] for each in "ab"]
    request = {"messages": [QUESTION], "n": 2, "stream": True}
    response = gateway().post(CHAT, json=request | {"stream_options": {"include_usage": True}})
    events = events_of(response)
    assert len({event["id"] for event in events}) == 1
    assert (events[-1]["usage"]["cost"], events[-1]["usage"]["prompt_tokens"]) == (0.5, 9)


@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_stays_one(upstream, gateway, stream):
    upstream.script = [[*(delta(refusal=word) for word in ("I", " will", " not")), *says()]]
    response = gateway().post(CHAT, json={"messages": [QUESTION], "stream": stream})
    if stream:
        assert as_received(events_of(response))["refusal"] == ["I", " will", " not"]
    else:
        message = response.json()["choices"][0]["message"]
        assert message == {"role": "assistant", "content": None, "refusal": "I will not"}


def test_bookkeeping_is_sent_on_from_python_too(upstream, connect):
    connect().chat("Hi", user="ann", metadata={"a": "b"})
    assert upstream.bodies[0].items() >= {"user": "ann", "metadata": {"a": "b"}}.items()


def test_a_forwarded_field_does_not_override_one_of_ours(upstream, gateway):
    request = {"prompt": "Hi", "timings_per_token": False, "passed_on": {"stream": False}}
    assert gateway("llama-server", unknown_params="forward").post("/completion", json=request)
    assert upstream.bodies[0]["timings_per_token"] and upstream.bodies[0]["stream"]


def test_under_the_operators_rule_no_extra_can_carry_the_models_text(upstream, gateway):
    leaks = delta(content="a", copy="SECRET") | HEAD | {"__verbose": "SECRET"}
    leaks["choices"][0]["stop_reason"] = "SECRET"
    call = CALL | {"extra_content": SIGNATURE, "copy": "SECRET"}
    upstream.script = [[leaks, delta("tool_calls", tool_calls=[call]), DONE]]
    response = gateway(always=sw.text("SECRET")).post(CHAT, json={"messages": [QUESTION]})
    assert "SECRET" not in response.text and response.json()["model"] == HEAD["model"]
    assert response.json()["choices"][0]["message"]["tool_calls"][0]["extra_content"] == SIGNATURE


# The next turn


def strict_about(*taken, answer):
    """A server that, as Groq does, refuses the first field of a message that it does not know."""

    def reply(body):
        for message in body["messages"]:
            for name in message.keys() - {"role", "content", *taken}:
                return refusal(400, f"'messages.1' : property '{name}' is unsupported")
        return answer

    return [reply]


def test_nothing_is_added_to_the_message_of_an_unknown_server(upstream, gateway):
    upstream.script = strict_about("reasoning", answer=[delta(reasoning="Hm."), *says("Yes.")])
    client = openai.OpenAI(base_url=f"{gateway().base_url}/v1", api_key="none", max_retries=0)
    first = client.chat.completions.create(model="m", messages=[QUESTION]).choices[0].message
    client.chat.completions.create(model="m", messages=[QUESTION, first, QUESTION])
    sent = {"role": "assistant", "content": "Yes.", "reasoning": "Hm."}
    assert [body["messages"][1:2] for body in upstream.bodies] == [[], [sent]]


def test_a_server_that_overlooks_our_name_for_thinking_keeps_it(upstream, gateway):
    upstream.script = [[delta(reasoning="Hm."), *says("Yes.")]]
    reply = gateway("vllm").post(CHAT, json={"messages": [QUESTION]}).json()
    message = reply["choices"][0]["message"]
    assert message["reasoning"] == message["reasoning_content"] == "Hm."


@pytest.mark.parametrize("kept", [{"reasoning": "Hm."}, {}])
def test_our_fields_in_a_history_are_corrected_once_they_are_refused(upstream, connect, kept):
    upstream.script = strict_about(*kept, answer=says("ok"))
    plain = {"role": "assistant", "content": "Yes."}
    history = [QUESTION, plain | {"refusal": None, "reasoning_content": "Hm."}, QUESTION]
    llm = connect()
    assert llm.chat(history).text == "ok"
    upstream.seen.clear()
    llm.chat(history)
    assert [body["messages"][1] for body in upstream.bodies] == [plain | kept]
    with pytest.raises(sw.RequestError, match="'theirs' is unsupported"):
        llm.chat([QUESTION | {"theirs": 1}])


# Other routes


@pytest.mark.parametrize("path", ["/v1/embeddings", "/v1/rerank", "/rerank", "/v2/rerank"])
def test_embeddings_and_reranking_are_relayed_with_the_operators_key(upstream, gateway, path):
    upstream.routes[path] = lambda body: Answer({"echo": body})
    http, body = gateway(), {"model": "e", "input": ["a"], "dimensions": 3}
    assert http.post(path, json=body, headers={"Authorization": "Bearer mine"}).json() == {
        "echo": body
    }
    assert upstream.seen[-1].headers["Authorization"] == "Bearer theirs"
    upstream.routes[path] = Answer({"error": "slow down"}, 429, {"Retry-After": "20"})
    response = http.post(path, json=body)
    assert (response.status_code, response.headers["Retry-After"]) == (429, "20")


def test_models_are_looked_up_on_the_server_or_else_in_its_list(upstream, gateway, connect):
    cards = [{"id": name, "owned_by": "vllm", "max_model_len": 9} for name in ("org/a", "b")]
    upstream.routes["/v1/models"] = Answer({"data": cards})
    upstream.routes["/v1/models/unlisted"] = Answer({"id": "unlisted", "price": 1})
    http = gateway()
    listed = http.get("/v1/models").json()["data"]
    assert all(ours.items() >= card.items() for ours, card in zip(listed, cards, strict=True))
    assert [http.get(f"/v1/models/{name}").json() for name in ("org/a", "org%2Fa", "b")] == [
        listed[0],
        *listed,
    ]
    assert http.get("/v1/models/unlisted").json()["price"] == 1
    assert http.get("/v1/models/c").json()["error"]["code"] == "model_not_found"
    assert connect(url=str(http.base_url))._inner._engine.name == "stopwhen"


def test_no_other_route_reaches_the_server(upstream, gateway):
    http = gateway()
    upstream.seen.clear()
    for path in ("files", "models/%2E%2E", "models/..%2Ffiles", "models/a%3Fb", "models/a/b"):
        assert http.get(f"/v1/{path}").status_code == 404
    assert http.delete("/v1/models/tiny").status_code == 405
    assert http.post("/v1/images/generations", json={}).status_code == 404
    assert {seen.path for seen in upstream.seen} == {"/v1/models"}


def test_metrics_do_not_ask_the_server_and_health_does_not_show_its_address(upstream, gateway):
    http = gateway("vllm")
    upstream.seen.clear()
    upstream.routes["/health"] = HANG
    assert (http.get("/metrics").status_code, upstream.seen) == (200, [])
    upstream.routes["/health"] = refusal(503, "dead")
    response = http.get("/health")
    assert response.status_code == 503 and "127.0.0.1" not in response.text


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("banned", [None, "rm -rf", "ls -l"])
def test_a_custom_call_keeps_its_form_and_the_operators_rule_reads_it(
    upstream, gateway, banned, stream
):
    opening = {"index": 0, "id": "c1", "type": "custom", "custom": {"name": "sh", "input": "ls"}}
    pieces = [opening, {"index": 0, "custom": {"input": " -l"}}]
    upstream.script = [[*(delta(tool_calls=[each]) for each in pieces), delta("tool_calls"), DONE]]
    http = gateway(always=banned and sw.text(banned))
    response = http.post(CHAT, json={"messages": [QUESTION], "stream": stream})
    choices = [each["choices"][0] for each in events_of(response) or [response.json()]]
    messages = [choice.get("delta") or choice.get("message", {}) for choice in choices]
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    if banned == "ls -l":
        assert (calls, choices[-1]["stopped_by"]["scope"]) == ([], "tool_call")
    else:
        assert (calls[0]["id"], calls[0]["type"], calls[0]["custom"]["name"]) == (
            "c1",
            "custom",
            "sh",
        )
        assert "".join(call["custom"]["input"] for call in calls) == "ls -l"
        assert not any("function" in call for call in calls)


def test_a_model_card_with_a_nan_is_passed_on_as_json(upstream, gateway):
    upstream.routes["/v1/models"] = Answer({"data": [{"id": "tiny", "price": float("nan")}]})
    assert gateway().get("/v1/models").json()["data"][0]["price"] is None


@pytest.mark.parametrize(("cap", "expected"), [(None, "abcd"), (3, "abc")])
def test_only_the_operators_cap_cuts_a_server_with_more_chunks_than_were_asked_for(
    upstream, gateway, cap, expected
):
    upstream.script = [[*map(text, "abcd"), text("", "stop"), DONE]]
    body = {"prompt": "p", "max_tokens": 2}
    reply = gateway(max_tokens_cap=cap).post("/v1/completions", json=body).json()
    assert reply["choices"][0]["text"] == expected
