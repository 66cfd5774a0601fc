"""What servers send, in each of their manners, as replies."""

import math
from dataclasses import asdict

import pytest

import stopwhen as sw
from stopwhen.engines.remote.events import EventParser, LineParser
from tests.engines.remote.upstream import DONE, HANG, Answer, delta, says, text, usage

TOOLS = [{"type": "function", "function": {"name": "find", "parameters": {"type": "object"}}}]


def scored(*tokens):
    return {
        "tokens": tokens,
        "token_logprobs": [-1.0] * len(tokens),
        "top_logprobs": [{token: -1.0, "best": -0.5, "worst": -9.0} for token in tokens],
    }


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_events_are_the_same_however_the_bytes_are_cut(newline):
    lines = [b": hello", b"", b"event: x", "data: é\u2028\x0c1".encode(), b"", b"data:a", b"data:b"]
    data = newline.join([*lines, b"id: 1", b"", b"", b"data: unfinished", b""])
    expected = ["é\u2028\x0c1".encode(), b"a" + b"b"]
    cuts = [[data[:at], data[at:]] for at in range(1, len(data))] + [[bytes([b]) for b in data]]
    for blocks in cuts:
        parser = EventParser()
        found = [event for block in blocks for event in parser.feed(block)]
        assert [found[0], b"".join(found[1].split()), *found[2:]] == expected


def test_lines_are_the_same_however_the_bytes_are_cut():
    data = b'{"a": 1}\n\n{"b": 2}\n{"unfinished'
    for at in range(len(data)):
        parser = LineParser()
        assert parser.feed(data[:at]) + parser.feed(data[at:]) == [b'{"a": 1}', b'{"b": 2}']


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ({"usage": usage(-1, -1, prompt_tokens_details={"cached_tokens": -1})}, sw.Usage(0, 1)),
        ({"usage": usage(10**400, 10**400)}, sw.Usage(0, 1)),
        ({"usage": usage(7, 2, prompt_tokens_details={"cached_tokens": 10**400})}, sw.Usage(7, 2)),
        *(
            (
                {"usage": usage(7, 2, completion_tokens_details={"reasoning_tokens": count})},
                sw.Usage(7, 2),
            )
            for count in (-1, 10**400)
        ),
        ({"x_groq": {"usage": usage(7, 2)}}, sw.Usage(7, 2)),
        (
            {"choices": [{"delta": {}, "finish_reason": "stop", "usage": usage(7, 2)}]},
            sw.Usage(7, 2),
        ),
        (
            {"usage": usage(7, 90, completion_tokens_details={"reasoning_tokens": 88})},
            sw.Usage(7, 90, 0, 88),
        ),
    ],
)
def test_usage_is_read_wherever_a_server_puts_it(upstream, connect, last, expected):
    upstream.script = [[text("a"), text("", "stop") | last, DONE]]
    assert connect().chat("Hi").usage == expected


@pytest.mark.parametrize("value", [math.nan, -math.inf])
def test_a_logprob_that_json_cannot_hold_is_openais_lowest(upstream, connect, value):
    top = [{"token": "b", "logprob": None}, {"token": "c", "logprob": -1.0}]
    entry = {"token": "a", "logprob": value, "top_logprobs": top}
    upstream.script = [[text("a", "stop", logprobs={"content": [entry]}), DONE]]
    (score,) = connect().chat("Hi", top_logprobs=2).choices[0].logprobs
    assert [each.logprob for each in (score, *score.top)] == [-9999, -1, -9999]


@pytest.mark.parametrize("value", [math.nan, [1], "a"])
def test_a_logprobs_id_that_is_no_integer_is_left_out(upstream, connect, value):
    entry = {"token": "a", "logprob": -1.0, "id": value}
    upstream.script = [[text("a", "stop", logprobs={"content": [entry]}), DONE]]
    assert connect().chat("Hi", logprobs=True).choices[0].logprobs[0].id is None


def test_sglangs_end_token_is_not_listed(upstream, connect):
    upstream.script = [[text("a", "stop", logprobs=scored("a", "<eos>"), matched_stop=2), DONE]]
    reply = connect("sglang").complete("p", logprobs=True, max_tokens=9)
    assert [each.token for each in reply.choices[0].logprobs] == ["a"]


def test_content_in_parts_is_thinking_and_text(upstream, connect):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    parts = [delta(content=[thinking]), delta("stop", content=[{"type": "text", "text": "Yes."}])]
    upstream.script = [[*parts, DONE]]
    reply = connect().chat("Hi")
    assert (reply.reasoning, reply.text) == ("Hm.", "Yes.")


@pytest.mark.parametrize(
    "entries",
    [
        pytest.param([(0, "a", "f", "{}"), (0, "b", "g", "{}")], id="one index for all"),
        pytest.param([(None, "", "f", "{}"), (None, "", "g", "{}")], id="no index or id"),
        pytest.param([(1, "a", "f", {}), (2, "b", "g", {})], id="objects, counted from 1"),
        pytest.param([(0, "a", "f", "{"), (0, "a", "f", "}"), (1, "b", "g", "{}")], id="repeated"),
        pytest.param(
            [(0, "a", "f", "{"), (1, "b", "g", "{}"), (0, "c", "", "}")], id="interleaved"
        ),
    ],
)
def test_two_calls_are_two_however_a_server_labels_them(upstream, connect, entries):
    chunks = [
        delta(tool_calls=[{"index": at, "id": label, "function": {"name": n, "arguments": a}}])
        for at, label, n, a in entries
    ]
    upstream.script = [[*chunks, delta("stop"), DONE]]
    reply = connect().chat("Hi", tools=TOOLS)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("f", "{}"), ("g", "{}")]
    assert len({call.id for call in reply.tool_calls} - {""}) == 2
    assert reply.finish_reason == "tool_calls"


@pytest.mark.parametrize(
    ("pieces", "params", "expected"),
    [
        (["I should\n\nadd.", "</think>", "Four."], {}, ("I should\n\nadd.", "Four.")),
        (["<think>", "Add.", "</think>", "Four."], {}, ("Add.", "Four.")),
        (["Four."], {"reasoning_effort": "none"}, ("", "Four.")),
        (["4"], {"json_schema": {"type": "integer"}}, ("", "4")),
    ],
)
def test_replies_may_be_said_to_open_in_thinking(upstream, connect, pieces, params, expected):
    upstream.script = [says(*pieces)]
    reply = connect(opens_thinking=True).chat("Hi", stop="\n\n", **params)
    assert (reply.reasoning, reply.text) == expected


def test_usage_is_the_servers_own_at_the_end(upstream, connect):
    final = {"choices": [], "usage": usage(7, 5, prompt_tokens_details={"cached_tokens": 4})}
    upstream.script = [[text("a"), text("b c"), text("", "stop"), final, DONE]]
    assert connect().chat("Hi").usage == sw.Usage(7, 5, 4)


@pytest.mark.parametrize(
    ("count", "expected"),
    [
        (lambda n: {"usage": usage(7, 2 * n)}, sw.Usage(7, 4)),
        (lambda n: {"timings": {"cache_n": 3, "prompt_n": 4, "predicted_n": n}}, sw.Usage(7, 2, 3)),
        (lambda n: {}, sw.Usage(0, 2)),
    ],
)
def test_usage_after_a_stop_is_what_has_been_counted(upstream, connect, count, expected):
    upstream.script = [[*(text(word) | count(n) for n, word in enumerate("abc", 1)), HANG]]
    assert connect().chat("Hi", stop="b").usage == expected


def test_a_stop_inside_a_chunk_cuts_its_ids_logprobs_and_usage(upstream, connect):
    chunk = text("aXb", token_ids=[1, 2, 3], logprobs=scored("a", "X", "b"), usage=usage(1, 3))
    upstream.script = [[chunk, HANG]]
    reply = connect("vllm").complete("p", stop="X", logprobs=2, max_tokens=9)
    (only,) = reply.choices[0].logprobs
    assert (reply.text, reply.choices[0].token_ids, reply.usage.completion_tokens) == ("a", [1], 2)
    assert (only.id, [each.token for each in only.top]) == (1, ["best", "a"])


def test_vllms_end_token_is_counted_but_not_listed(upstream, connect):
    last = text("b", "stop", token_ids=[2, 0], logprobs=scored("b", "<eos>"), usage=usage(1, 3))
    upstream.script = [[text("a", token_ids=[1], logprobs=scored("a")), last, DONE]]
    reply = connect("vllm").complete("p", logprobs=True, max_tokens=9)
    assert [(each.token, each.id) for each in reply.choices[0].logprobs] == [("a", 1), ("b", 2)]
    assert (reply.choices[0].token_ids, reply.usage.completion_tokens) == ([1, 2], 3)


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_parsed_thinking_is_kept_from_the_stops(upstream, connect, field):
    thinking = [delta(**{field: piece}) for piece in ("First.", "\n\n", "Second.")]
    upstream.script = [[*thinking, delta(content="Yes."), delta(content="\n\nMore"), HANG]]
    reply = connect().chat("Hi", stop="\n\n")
    assert (reply.reasoning, reply.text) == ("First.\n\nSecond.", "Yes.")


def test_unparsed_thinking_is_split_in_a_chat_alone(upstream, connect):
    upstream.script = [says(*"<think>\nHm.\n</think>\n\nYes.")]
    llm = connect()
    assert (llm.chat("Hi").reasoning, llm.chat("Hi").text) == ("Hm.", "Yes.")
    assert llm.complete("Hi").text.startswith("<think>")


@pytest.mark.parametrize("indexed", [True, False])
def test_tool_calls_pass_through_untouched_by_stops(upstream, connect, indexed):
    def call(index, call_id=None, **function):
        fields = {"id": call_id, "function": function} | ({"index": index} if indexed else {})
        return delta(tool_calls=[fields])

    first = [call(0, "c1", name="find"), call(0, arguments='{"na'), call(0, arguments='me": 1}')]
    upstream.script = [[*first, call(1, "c2", name="find", arguments="{}"), delta("tool_calls")]]
    reply = connect().chat("Hi", tools=TOOLS, stop="name")
    assert reply.tool_calls == [
        sw.ToolCall("c1", "find", '{"name": 1}'),
        sw.ToolCall("c2", "find", "{}"),
    ]
    assert (reply.finish_reason, upstream.bodies[0]["tools"]) == ("tool_calls", TOOLS)


@pytest.mark.parametrize("reason", ["content_filter", "content_filter: RECITATION", "SAFETY"])
def test_a_filtered_reply_says_so(upstream, connect, reason):
    upstream.script = [[{"choices": []}, *says("a", finish=reason)]]
    assert connect().chat("Hi").finish_reason == "content_filter"


def test_the_prompts_logprobs_come_from_a_request_of_their_own(upstream, connect):
    logprobs = scored("A", " b", " new") | {"token_logprobs": [None, -2.0, -3.0]}
    scores = Answer({"choices": [{"logprobs": logprobs}], "usage": usage(2, 1)})
    upstream.script = [scores, [text(" c", "length", logprobs=scored(" c")), DONE]]
    reply = connect().complete("A b", echo=True, logprobs=0, max_tokens=1)
    listed = [(each.token, each.logprob) for each in reply.choices[0].logprobs]
    assert (reply.text, listed) == ("A b c", [("A", None), (" b", -2), (" c", -1)])


def test_a_server_that_ignores_echo_is_found_out(upstream, connect):
    upstream.script = [Answer({"choices": [{"logprobs": scored(" new")}], "usage": usage(1, 1)})]
    with pytest.raises(sw.EngineError, match="did not give the prompt's logprobs"):
        connect().complete("A", echo=True, logprobs=0)


@pytest.mark.parametrize("data", [b"ping", b"2025-01-01 10:00:00", b'{"type": "ping"}'])
def test_a_ping_event_is_skipped_as_a_comment_is(data):
    stream = b"data: a\n\nevent: ping\r\ndata: %b\r\n\r\nevent: pingless\ndata: b\n\n" % data
    assert EventParser().feed(stream) == [b"a", b"b"]


def test_a_byte_order_mark_does_not_hide_the_first_event():
    assert EventParser().feed("\ufeffdata: a:b\n\n".encode()) == [b"a:b"]


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (["a\ud83d", "\ude00b"], "a😀b"),
        (["\ud83d", "\ude00\ud83d", "\ude01😀"], "😀😁😀"),
    ],
)
def test_a_surrogate_pair_is_joined_across_chunks(upstream, connect, pieces, expected):
    upstream.script = [says(*pieces)]
    assert connect().chat("Hi").text == expected


@pytest.mark.parametrize("field", ["content", "reasoning_content"])
@pytest.mark.parametrize("apart", [False, True])
def test_the_servers_count_wins_where_it_sent_more_chunks(upstream, connect, field, apart):
    count = {"usage": usage(7, 2)}
    ending = [delta("stop"), count] if apart else [delta("stop", content="!") | count]
    upstream.script = [[*(delta(**{field: each}) for each in "hello"), *ending, DONE]]
    reply = connect().chat("Hi")
    assert reply.reasoning + reply.text == "hello" + "!" * (not apart)
    assert reply.usage.completion_tokens == 2


def test_usage_that_is_not_an_object_is_left_out(upstream, gateway):
    upstream.script = [[text("a", "stop"), {"usage": True}, DONE]]
    reply = gateway().post("/v1/completions", json={"prompt": "Hi"}).json()
    assert (reply["choices"][0]["text"], reply["usage"]["completion_tokens"]) == ("a", 1)


def test_a_caller_gets_alternatives_that_asdict_can_take_apart(upstream, connect):
    entry = {"token": "a", "logprob": -1.0}
    scored = text("a", logprobs={"content": [entry | {"top_logprobs": [entry]}]})
    upstream.script = [[scored, *says()]]
    (token,) = connect().chat("Hi", logprobs=True, top_logprobs=1).choices[0].logprobs
    assert asdict(token)["top"][0]["token"] == "a"
