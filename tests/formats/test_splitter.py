"""Markers that are real, and markers that are only mentioned."""

from random import Random

import pytest

from stopwhen.formats import THINK, Splitter, call_parser
from stopwhen.formats.calls import HERMES
from stopwhen.formats.limits import MAX_HELD_IN_DOUBT, MAX_MENTIONED_CALLS
from tests.formats import round_trip
from tests.formats.replies import Turn, object_of, pieces, plan, split, text_of, tool
from tests.formats.round_trip import written
from tests.generation.templates import QWEN3
from tests.scripted import cuts

TOOLS = [tool("weather", object_of("city", city={"type": "string"}))]
CALL, CALLED = HERMES.write("weather", {"city": "Oslo"}), [("weather", {"city": "Oslo"})]
LLAMA, CODER, OSS = "meta-llama-Llama-3.1-8B-Instruct", "Qwen3-Coder", "openai-gpt-oss-120b"


def assert_read(name, text, turn, tools=TOOLS):
    start = plan(name, tools=tools)
    for parts in cuts(text):
        assert split(start, parts) == turn, parts


@pytest.mark.parametrize(
    ("thought", "gap", "answer"),
    [
        ("So it is b. ", " ", "b"),
        ("So it is b ", " ", "b it is"),
        ("```\nx\n```", "", "```py\nx\n```"),
        ("It is `x`", "", "`x` it is"),
        ('Say "hi"', "", '"hi"'),
        ("Done. ", " ", "use </think> to end"),
        ("The </think> tag, or `</think>`, ends it ", " ", "yes"),
    ],
)
def test_a_closer_with_no_later_one_is_real(thought, gap, answer):
    assert_read(QWEN3, f"<think>{thought}</think>{gap}{answer}", Turn(thought, answer))


@pytest.mark.parametrize(
    ("gap", "kept"),
    [("\n" + " " * 70, " " * 70), ("\n" * 100 + "  ", "  "), (" " * 140, ""), ("\n " * 70, " ")],
    ids=["an indent", "blank lines", "spaces", "both"],
)
def test_more_white_space_than_is_held_leads_into_the_same_answer_at_any_cut(gap, kept):
    assert_read(QWEN3, f"<think>Hm.</think>{gap}Yes", Turn("Hm.", kept + "Yes"))
    assert_read(QWEN3, f"So\n{CALL}{gap}Yes", Turn("", f"So{gap}Yes", CALLED))


def test_a_closer_that_is_one_token_is_trusted_at_once():
    splitter = Splitter(THINK, "reasoning")
    parts = ["It is `x`", "</think>", "`x`, not ", "</think>"]
    pieces = [piece for part in parts for piece in splitter.feed(part, token=True)]
    assert (text_of(pieces, "answer"), splitter.held) == ("`x`, not </think>", "")


@pytest.mark.parametrize(
    "lead",
    [
        "A stray ` here.\n",
        "A stray ` here. ",
        'It is 5" wide:\n\n',
        "```sh\nls\n```\n",
        "```sh\nls\n",
        "Write `<tool_call>` so:\n",
        "Right away.",
        'Not <tool_call>{"name": "weather", "arguments": {"city": "...\n',
    ],
)
def test_a_call_that_ends_the_reply_is_one_whatever_comes_before(lead):
    assert_read(QWEN3, lead + CALL, Turn("", lead.rstrip(), CALLED))


@pytest.mark.parametrize(
    "text",
    [
        "Calls look like <tool_call>{...}</tool_call>, and so on.",
        "Calls look like\n<tool_call>{...}</tool_call>",
        "<tool_call>{...}</tool_call> is a call.",
        'So:\n<tool_call>\n{"name": "example", "arguments": {}}\n</tool_call>',
        f"For example {CALL} would do.",
        f"So:\n```xml\n{CALL}\n```",
        f"~~~~\n```\n{CALL}\n~~~~\nThat is all.",
        f"Write `{CALL}`",
        "It ends in " + CALL[:-20],
    ],
)
def test_a_mentioned_call_is_text(text):
    assert_read(QWEN3, text, Turn("", text))


@pytest.mark.parametrize("end", ["", "\n", "\n</think>\n"])
def test_calls_that_end_the_thinking_and_the_reply_are_calls(end):
    assert_read(QWEN3, f"<think>Hm.\n{CALL}\n{CALL}{end}", Turn("Hm.", "", CALLED * 2))


def test_a_call_that_is_drafted_in_the_thinking_is_thinking():
    assert_read(QWEN3, f"<think>So\n{CALL}\n</think>\n\n{CALL}", Turn(f"So\n{CALL}", "", CALLED))
    assert_read(QWEN3, f"<think>{CALL[:-18]}</think>No.", Turn(CALL[:-18], "No."))


def test_thinking_may_come_between_calls():
    text = f"<think>a</think>{CALL}\n<think>b</think>{CALL}"
    assert_read(QWEN3, text, Turn("ab", "", CALLED * 2))


@pytest.mark.parametrize("text", ['{"name": "Ann", "age": 3}', '{"name": "weather", "is": "bad"}'])
def test_json_that_is_no_call_is_the_answer_where_calls_have_no_marker(text):
    assert_read(LLAMA, text, Turn("", text))


def test_a_tagged_argument_has_the_type_that_its_schema_gives():
    either = {"anyOf": [{"$ref": "#/$defs/Text"}, {"type": "null"}]}
    schema = object_of(a={"type": "string"}, b=either, c=either, d={}, e={"type": "boolean"})
    tools = [tool("f", {**schema, "$defs": {"Text": {"type": "string"}}})]
    values = {"a": "null", "b": "None", "c": "12", "d": '[1, "x"]', "e": "True"}
    tags = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in values.items())
    arguments = {"a": "null", "b": None, "c": "12", "d": [1, "x"], "e": True}
    text = f"<tool_call>\n<function=f>\n{tags}</function>\n</tool_call>"
    assert_read(CODER, text, Turn(calls=[("f", arguments)]), tools)


def test_a_channel_of_commentary_is_text_and_may_be_followed_by_thinking():
    messages = [
        "<|channel|>commentary<|message|>One moment.",
        "<|channel|>analysis<|message|>Ask.",
        '<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city":"Oslo"}',
    ]
    assert_read(
        OSS, "<|end|><|start|>assistant".join(messages), Turn("Ask.", "One moment.", CALLED)
    )


@pytest.mark.parametrize("size", [100, 100_000])
def test_doubt_ends_at_a_limit(size):
    long, start = "x" * MAX_HELD_IN_DOUBT, plan(QWEN3, tools=TOOLS)
    call = "So " + HERMES.write("weather", {"city": long})
    closed = f"<think>a </think> b{long}</think>"
    for text, turn in [(call, Turn("", call)), (closed, Turn("a ", f"b{long}</think>"))]:
        assert split(start, [text[at : at + size] for at in range(0, len(text), size)]) == turn


def test_held_text_is_parsed_once_and_only_so_many_mentions_are_held(monkeypatch):
    unread, read = [], call_parser.CallParser.read

    def counting(parser, text, start, *, final):
        unread.append((parser, len(text) - start))
        return read(parser, text, start, final=final)

    start = plan(QWEN3, tools=TOOLS)
    monkeypatch.setattr(call_parser.CallParser, "read", counting)
    text = ("Like " + HERMES.write("weather", {"city": "x" * 300}) + ". ") * 40
    assert split(start, text) == Turn("", text)
    assert max(size for _, size in unread) < 100
    assert len({parser for parser, _ in unread}) == MAX_MENTIONED_CALLS


@pytest.mark.parametrize("name", [QWEN3, CODER, LLAMA, OSS, "LFM2.5-8B-A1B", "Kimi-K3", "GLM-4.6"])
def test_any_jumble_of_markup_is_read_alike_however_it_is_cut(name):
    start, whole, random = plan(name, tools=round_trip.TOOLS), written(name)[0], Random(name)
    bits = [whole, "</think>", " </think> a", "`", '"', " ", "\n", "\n```\n", "word", "{"]

    def read(parts):
        found = pieces(start, parts)
        arguments = "".join(call.arguments for piece in found for call in piece.calls)
        return text_of(found, "reasoning"), text_of(found, "answer"), arguments

    for _ in range(60):
        edges = sorted(random.sample(range(len(whole)), 2))
        stretches = [whole[: edges[0]], whole[edges[0] :], whole[edges[0] : edges[1]]]
        text = "".join(random.choices(bits + stretches * 2, k=5))
        assert read([text]) == read(text), text


def test_a_long_string_streams_though_it_could_have_been_null():
    start = plan(CODER, tools=[tool("f", object_of(a={"type": ["string", "null"]}))])
    splitter = Splitter(None, "answer", start.calls.toolset, constrains=False)
    found = splitter.feed("<tool_call>\n<function=f>\n<parameter=a>\n" + "x" * 200)
    assert "".join(call.arguments for p in found for call in p.calls) == '{"a": "' + "x" * 200
