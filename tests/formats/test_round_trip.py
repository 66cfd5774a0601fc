"""Every template in llama.cpp's source that writes tool calls."""

import re
from dataclasses import replace

import jsonschema
import pytest

from stopwhen.formats.markup import MARKER
from stopwhen.grammar import accepts
from tests.formats import round_trip
from tests.formats.replies import (
    object_of,
    pieces,
    plan,
    reciting,
    split,
    template,
    text_of,
    tool,
    turn_of,
)
from tests.formats.round_trip import TEXT, THOUGHT, TOOLS, with_calls, written
from tests.generation.templates import real_names
from tests.grammar.vocabularies import Toy, generate, random_model

each_template = pytest.mark.parametrize("name", with_calls())

SHAPED = object_of(
    "day",
    "unit",
    "count",
    day={"type": "string", "format": "date"},
    unit={"enum": ["C", "F", None]},
    count={"type": "integer", "minimum": 1, "maximum": 9},
    code={"type": "string", "pattern": "^[A-Z]{2}$"},
    note={"anyOf": [{"type": "string", "maxLength": 4}, {"type": "null"}]},
    flags={"type": "array", "items": object_of("on", on={"type": "boolean"}), "maxItems": 2},
)


def test_all_but_one_of_the_templates_that_write_calls_are_understood():
    assert len(with_calls()) >= 64
    assert [name for name in real_names() if not template(name).format.calls] == ["MiniMax-M3"]


@each_template
def test_a_turn_comes_back_wherever_it_is_cut(name):
    text, turn = written(name)
    assert split(plan(name, tools=TOOLS), [text]) == turn, text
    assert round_trip.differing_cuts(name) == []


@each_template
def test_so_does_a_turn_without_calls(name):
    start = plan(name, tools=TOOLS)
    text = round_trip.rendering(name, written(name)[1].reasoning, TEXT, [])
    if end := round_trip.END_OF_TURN.search(text, text.index(TEXT)):
        text = text[: end.start()]
    if THOUGHT not in text and start.place == "reasoning":
        text = THOUGHT + start.thinking.closing + text[text.index(TEXT) :]
    reasoning, answer, calls = split(start, text)
    assert (reasoning, answer.strip(), calls) == (THOUGHT * (THOUGHT in text), TEXT, [])


@each_template
def test_the_grammar_accepts_the_templates_calls(name):
    start = plan(name, tools=TOOLS)
    calls = text_of(pieces(start, [written(name)[0]]), "call")
    assert accepts(start.calls.grammar, calls), calls
    assert not accepts(start.calls.grammar, calls.replace("7", "7.5"))


@each_template
def test_a_chat_returns_the_turn_and_takes_it_back_with_the_results(name):
    text, turn = written(name)
    with reciting(name, text) as (llm, engine):
        reply = llm.chat("What now?", tools=TOOLS, stop=["東京", "save"])
    assert (turn_of(reply), reply.finish_reason) == (turn, "tool_calls")
    assert engine.requests[-1].grammar

    calls = [call.to_json() for call in reply.tool_calls]
    said = {"content": reply.text, "reasoning_content": reply.reasoning, "tool_calls": calls}
    results = [{"role": "tool", "tool_call_id": each["id"], "content": "Zok"} for each in calls]
    history = [{"role": "user", "content": "What now?"}, {"role": "assistant", **said}, *results]
    prompt = plan(name, history, tools=TOOLS).prompt.text
    assert (prompt.count("Zok"), prompt.count("東京") + prompt.count(r"\u6771")) == (len(calls), 1)


@each_template
@pytest.mark.parametrize("markers_are_tokens", [False, True])
def test_a_forced_call_has_the_templates_markers_and_fits_its_tool(name, markers_are_tokens):
    tools = [tool("save_note", SHAPED, strict=True)]
    start = plan(name, tools=tools, tool_choice="required", parallel_tool_calls=False)
    form, real_text = start.calls.toolset.format, written(name)[0]
    markers = {each for text in form.texts for each in MARKER.findall(text)}
    controls = sorted(each.encode() for each in markers if each.count("<") < 2)
    vocabulary = Toy(controls=[b"<|eos|>", b"<|eos2|>", *controls * markers_are_tokens])
    constraint = vocabulary.compiler.constrain(start.calls.grammar)
    model = random_model(vocabulary, seed=len(name))
    text = b"".join(generate(constraint, vocabulary, model)).decode()
    ((called, arguments),) = split(replace(start, place="answer"), [text]).calls
    jsonschema.validate(arguments, SHAPED)
    assert re.fullmatch(r"\d{4}-[01]\d-[0-3]\d", arguments["day"])
    assert called == "save_note"
    assert text.startswith(tuple(opening[:8] for opening in form.openings))
    if len(form.openings) == 1:
        assert all(each in real_text for each in MARKER.findall(text.partition(called)[0]))
