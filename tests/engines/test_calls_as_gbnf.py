"""The grammars of tool calls, for a server that takes only GBNF."""

import itertools

import pytest

from stopwhen.engines.grammars import gbnf_of
from stopwhen.errors import RequestError
from stopwhen.formats.calls import HERMES
from stopwhen.grammar import Arguments, Gbnf, JsonSchema, accepts
from stopwhen.grammar.limits import MAX_UNORDERED_GBNF_KEYS
from tests.formats.replies import object_of, pieces, plan, text_of, tool
from tests.formats.round_trip import TOOLS, written
from tests.generation.templates import QWEN3
from tests.grammar.test_arguments import INTEGER, LINES, as_json, tagged, tags


def sent(grammar, start=""):
    return Gbnf(gbnf_of(grammar, "Triton", start))


@pytest.mark.parametrize(
    "name",
    [
        QWEN3,
        "Qwen3-Coder",
        "GLM-4.7-Flash",
        "google-gemma-4-31B-it",
        "LFM2.5-8B-A1B",
        "moonshotai-Kimi-K2",
    ],
)
def test_a_templates_calls_fit_from_any_start(name):
    start = plan(name, tools=TOOLS)
    calls, grammar = text_of(pieces(start, [written(name)[0]]), "call"), start.calls.grammar
    assert accepts(sent(grammar), calls)
    assert not accepts(sent(grammar), calls.replace("7", "7.5"))
    middle = calls.index("now")
    assert accepts(sent(grammar, calls[:middle]), calls[middle:])


@pytest.mark.parametrize("write", [as_json, tagged])
@pytest.mark.parametrize("is_open", [False, True])
def test_keys_are_held_as_they_are_by_a_mask(write, is_open):
    schema = JsonSchema(LINES | {"additionalProperties": is_open})
    grammar = Arguments(schema, tags() if write is tagged else None)
    gbnf = sent(grammar)
    for size in range(4):
        for keys in itertools.product(["end", "start", "path", "ends"], repeat=size):
            text = write((key, 1) for key in keys)
            assert accepts(gbnf, text) == accepts(grammar, text), keys


@pytest.mark.parametrize("required", [0, 1, MAX_UNORDERED_GBNF_KEYS + 1])
def test_keys_past_the_limit_follow_in_order(required):
    keys = [f"k{number}" for number in range(MAX_UNORDERED_GBNF_KEYS + 2)]
    schema = JsonSchema(object_of(*keys[:required], **dict.fromkeys(keys, INTEGER)))
    gbnf = sent(Arguments(schema))
    for size in range(len(keys) + 1):
        for some in itertools.combinations(keys, size):
            fits = set(keys[:required]) <= set(some)
            assert accepts(gbnf, as_json((key, 1) for key in some)) == fits, some


def test_a_raw_string_meets_its_schema_and_ends_at_its_tag():
    text = {"type": "string", "pattern": "b+c", "maxLength": 20}
    gbnf = sent(Arguments(JsonSchema(object_of("s", s=text)), tags()))
    texts = ["abbcd", "bc\n</parameter> b", "ac", "bc" * 11, "bc\n</parameter>\n<b"]
    assert [each for each in texts if accepts(gbnf, tagged([("s", each)]))] == texts[:2]


@pytest.mark.parametrize("name", [QWEN3, "Qwen3-Coder"])
@pytest.mark.parametrize(
    "odd",
    [
        {"type": "integer", "minimum": 3},
        {"type": "array", "items": {"type": "string", "pattern": "^a"}},
        {"type": "array", "prefixItems": [INTEGER], "items": False},
        {"type": "object", "patternProperties": {"^a": INTEGER}},
        {"type": "array", "items": {"type": "string", "format": "date"}},
    ],
)
def test_only_a_strict_tool_is_refused_for_what_gbnf_cannot_say(name, odd):
    schema = object_of("days", days={"enum": [7]}, odd=odd)
    gbnf = sent(plan(name, tools=[tool("f", schema)]).calls.grammar)
    as_tags = f"<tool_call>\n<function=f>{tagged([('days', 7)])}\n</tool_call>"
    call = HERMES.write("f", {"days": 7}) if name == QWEN3 else as_tags
    assert (accepts(gbnf, call), accepts(gbnf, call.replace("7", "8"))) == (True, False)
    with pytest.raises(RequestError, match="sent this as GBNF"):
        sent(plan(name, tools=[tool("f", schema, strict=True)]).calls.grammar)


def test_a_long_raw_string_is_not_counted():
    schema = JsonSchema(object_of("s", s={"type": "string", "maxLength": 50_000}))
    assert accepts(sent(Arguments(schema, tags(), strict=False)), tagged([("s", "a")]))
    with pytest.raises(RequestError, match="MAX_AUTOMATON_STEPS"):
        sent(Arguments(schema, tags()))
