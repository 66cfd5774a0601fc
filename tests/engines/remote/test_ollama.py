"""What Ollama's own API is sent, and how its lines are read."""

import pytest

import stopwhen as sw
from tests.engines.contract import CITY
from tests.engines.remote.upstream import Answer, Lines

QUESTION = {"role": "user", "content": "Hi"}
TOOLS = [{"type": "function", "function": {"name": "find"}}]
END = {"done": True, "done_reason": "length", "prompt_eval_count": 7, "eval_count": 2}


def generated(*pieces):
    return Lines([*({"response": piece} for piece in pieces), {"response": "", **END}])


def answered(**message):
    return Lines([{"message": message}, {"message": {"content": ""}, **END}])


def renders(upstream, turn="<bot>", ending="<end>"):
    def render(body):
        text = ""
        for each in body["messages"]:
            thinking = f"<think>{each['thinking']}</think>" if each.get("thinking") else ""
            text += f"<{each['role']}>{thinking}{each['content']}"
        is_continued = body["messages"][-1]["role"] == "assistant"
        text += ending if is_continued else turn
        return Answer({"_debug_info": {"rendered_template": text}})

    upstream.routes["/api/chat"] = render


def test_a_chat_that_its_v1_can_serve_goes_there_with_its_name_for_thinking(upstream, connect):
    earlier = {"role": "assistant", "content": "a", "reasoning_content": "Hm."}
    connect("ollama").chat([QUESTION, earlier, QUESTION], temperature=0)
    assert upstream.seen[-1].path == "/v1/chat/completions"
    assert upstream.bodies[0]["messages"][1] == {
        "role": "assistant",
        "content": "a",
        "reasoning": "Hm.",
    }


def test_a_prompt_is_raw_and_has_its_samplers(upstream, connect):
    upstream.script = [generated("a", "b")]
    samplers = {"min_p": 0.1, "top_k": 5, "repeat_penalty": 1.2, "temperature": 0.5}
    reply = connect("ollama").complete("Hi", start="!", max_tokens=2, **samplers)
    assert (reply.text, reply.finish_reason, reply.usage) == ("!ab", "length", sw.Usage(7, 2))
    (body,) = upstream.bodies
    assert (body["prompt"], body["raw"], body["truncate"]) == ("Hi!", True, False)
    assert body["options"] == {**samplers, "top_p": 1, "num_predict": 2}


def test_a_whole_conversation_is_translated_when_a_sampler_needs_that(upstream, connect):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    call = sw.ToolCall("c1", "find", '{"what": "cat"}').to_json()
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Look"}, picture]},
        {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "found"},
    ]
    function = {"name": "find", "arguments": {"what": "cat"}}
    calls = [{"id": "c2", "function": function}, {"function": function}]
    upstream.script = [answered(thinking="So.", tool_calls=calls)]
    params = {"tools": TOOLS, "reasoning_effort": "none", "json_schema": CITY, "top_logprobs": 3}
    reply = connect("ollama").chat(messages, min_p=0.1, **params)
    assert reply.reasoning == "So."
    assert [call.arguments for call in reply.tool_calls] == ['{"what": "cat"}'] * 2
    (body,) = upstream.bodies
    assert body["messages"] == [
        {"role": "user", "content": "Look", "images": ["AAAA"]},
        {"role": "assistant", "content": "", "thinking": "Hm."}
        | {"tool_calls": [{"id": "c1", "function": function}]},
        {"role": "tool", "content": "found", "tool_call_id": "c1", "tool_name": "find"},
    ]
    sent = [body[name] for name in ("tools", "think", "format", "top_logprobs")]
    assert sent == [TOOLS, False, CITY, 3]


def test_a_picture_that_it_would_have_to_fetch_is_refused(connect):
    picture = {"type": "image_url", "image_url": {"url": "https://example.com/cat.png"}}
    with pytest.raises(sw.RequestError, match=r"messages\[0\]: .* pictures as base64"):
        connect("ollama").chat([{"role": "user", "content": [picture]}], min_p=0.1)


@pytest.mark.parametrize(
    ("turn", "sent"), [("<bot>", "<bot>Well"), ("<bot><think>", "<bot><think>\n</think>\n\nWell")]
)
def test_a_start_follows_the_rendered_chat_as_its_answer(upstream, connect, turn, sent):
    renders(upstream, turn)
    upstream.script = [generated(",", " yes")]
    assert connect("ollama").chat("Hi", start="Well").text == "Well, yes"
    assert upstream.bodies[0]["prompt"] == f"<user>Hi{sent}"


def test_with_tools_a_start_needs_a_template_that_leaves_it_open(upstream, connect):
    renders(upstream, ending="")
    llm = connect("ollama")
    assert llm.chat("Hi", start="Well,", tools=TOOLS).text == "Well,ok"
    assert upstream.bodies[0]["messages"][-1]["content"] == "Well,"
    renders(upstream)
    with pytest.raises(sw.RequestError, match=r"start: .* cannot continue a message with tools"):
        llm.chat("Hi", start="Well,", tools=TOOLS)


def test_a_version_that_does_not_render_is_refused_a_start(upstream, connect):
    upstream.routes["/api/chat"] = Answer({"message": {"content": "Hello"}})
    with pytest.raises(sw.RequestError, match="start: this version of Ollama"):
        connect("ollama").chat("Hi", start="Well")


def test_thinking_that_is_continued_ends_at_its_closer_however_that_is_cut(upstream, connect):
    renders(upstream)
    upstream.script = [generated(" and <", "b>", "</th", "ink>", "\n\n", "Yes")]
    prefill = {"role": "assistant", "content": "", "reasoning_content": "So"}
    reply = connect("ollama").chat([QUESTION, prefill])
    assert (reply.reasoning, reply.text) == (" and <b>", "Yes")


@pytest.mark.parametrize("ending", [[{"error": "the runner has stopped"}], []])
def test_a_stream_that_is_not_done_is_an_error(upstream, connect, ending):
    upstream.script = [Lines([{"response": "a"}, *ending])]
    (reply,) = connect("ollama").complete(["Hi"])
    assert (reply.text, reply.error.status) == ("a", 502)


def test_forwarded_fields_reach_its_own_api(upstream, gateway):
    upstream.script = [generated("a"), answered(content="{}")]
    http = gateway("ollama", unknown_params="forward")
    http.post("/v1/completions", json={"prompt": "def f(", "suffix": "):"})
    http.post("/v1/chat/completions", json={"messages": [QUESTION], "top_k": 5, "format": "json"})
    middle, chat = upstream.bodies
    assert (middle["suffix"], middle["raw"], chat["format"]) == ("):", False, "json")
