"""Ordinary agent traffic, on the real templates."""

import json
import re

import pytest

import stopwhen as sw
from stopwhen.engines.template import CHATML
from stopwhen.formats.calls import HERMES
from stopwhen.grammar import accepts
from tests.formats.replies import Turn, object_of, plan, reciting, template, tool, turn_of
from tests.formats.round_trip import with_calls
from tests.generation.templates import QWEN3, R1, real
from tests.scripted import cuts, scripted

TOOLS = [tool("weather", object_of("city", city={"type": "string"}))]
CALL, CALLED = HERMES.write("weather", {"city": "Oslo"}), [("weather", {"city": "Oslo"})]
GEMMA2, OSS = "google-gemma-2-2b-it", "openai-gpt-oss-120b"
NEMO = "mistralai-Mistral-Nemo-Instruct-2407"
ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
NEXT = "<|end|><|start|>assistant"
CHATS = [*with_calls(), GEMMA2, R1, "microsoft-Phi-3.5-mini-instruct", "LFM2-8B-A1B"]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(*arguments, **more):
    calls = [sw.ToolCall(f"id_{n}", "weather", each).to_json() for n, each in enumerate(arguments)]
    return say("assistant", None, tool_calls=calls) | more


def result(number, content):
    return say("tool", content, tool_call_id=f"id_{number}")


@pytest.mark.parametrize("name", CHATS)
def test_every_template_shows_all_of_an_untidy_history(name):
    odd = object_of(
        city={"type": ["string", "null"]},
        tags={"type": "array", "uniqueItems": True},
        place={"anyOf": [{"$ref": "#/$defs/Place"}, {"type": "null"}], "default": None},
        extra={"type": "object"},
        anything={},
    )
    tools = [tool("weather", odd | {"$defs": {"Place": object_of(x={"type": "number"})}})]
    history = [
        say("system", "Z01"),
        say("developer", [{"type": "text", "text": "Z02"}]),
        say("assistant", "Z03"),
        say("user", "Z04"),
        say("user", "Z05"),
        calling('{"city": "Z06"}', '{"city": "Z07', content="So.", reasoning_content="Hm."),
        result(0, "Z08"),
        result(1, [{"type": "text", "text": "Z09"}]),
        say("user", "Z10"),
        say("assistant", "Z11"),
        say("system", "Z12"),
        say("user", "Z13"),
    ]
    prompt = plan(name, history, tools=tools, reasoning_effort="none").prompt.text
    assert [number for number in range(1, 14) if f"Z{number:02}" not in prompt] == []


def test_arguments_that_were_cut_anywhere_are_closed():
    whole = '{"city": "Pa\\ud83e\\udd8a\\"r", "days": [1, 2.5, {"on": true}], "more": null}'
    for end in range(len(whole)):
        history = [say("user", "Hi"), calling(whole[:end]), result(0, "Bad.")]
        shown = plan(QWEN3, history, tools=TOOLS).prompt.text.rpartition('"arguments": ')[2]
        arguments, _ = json.JSONDecoder().raw_decode(shown)
        assert list(arguments) == ["city", "days", "more"][: len(arguments)]
        assert end < 13 or arguments["city"].startswith("Pa")


def test_a_system_message_is_folded_into_the_users_turn():
    prompt = plan(GEMMA2, [say("system", "Be brief."), say("user", "Hi")]).prompt.text
    assert "user\nBe brief.\n\nHi<end_of_turn>" in prompt


def test_text_parts_are_kept_apart():
    parts = [{"type": "text", "text": each} for each in ("Add 12", "34 is wrong")]
    assert "Add 12\n34 is wrong" in plan(QWEN3, [say("user", parts)]).prompt.text


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        (QWEN3, "assistant\n<think>\n\n</think>\n\n"),
        (R1, "</think>\n\n"),
        (OSS, ANALYSIS + NEXT + FINAL),
        (GEMMA2, "model\n"),
    ],
)
def test_no_reasoning_effort_is_no_thinking(name, ending):
    assert plan(name, reasoning_effort="none").prompt.text.rstrip().endswith(ending.rstrip())


def test_ids_have_the_shape_that_the_template_takes_back():
    text = '[TOOL_CALLS][{"name": "weather", "arguments": {"city": "Oslo"}, "id": "abcdefghi"}]'
    with reciting(NEMO, text) as (llm, _):
        (call,) = llm.chat("Hi", tools=TOOLS).tool_calls
    history = [say("user", "Hi"), say("assistant", None, tool_calls=[call.to_json()])]
    history.append(say("tool", "Cold.", tool_call_id=call.id))
    assert template(NEMO).format.calls.ids == "nine characters"
    assert plan(NEMO, history, tools=TOOLS).prompt.text.count(f'"{call.id}"') == 2


def test_a_template_that_nobody_has_seen_is_understood():
    source = CHATML.replace(
        "message.content + '<|im_end|>\\n' }}",
        "message.content }}{% for call in message.tool_calls or [] %}<run {{ call.function.name }}>"
        "{% for key, value in call.function.arguments.items() %}<set {{ key }}>"
        "{{ value if value is string else value | tojson }}</set>{% endfor %}</run>{% endfor %}"
        "<|im_end|>",
    )
    text = "<run weather><set city>Oslo</set></run>"
    with scripted("Yes." + text, text, template="{{ tools }}" + source) as (llm, engine):
        assert turn_of(llm.chat("Hi", tools=TOOLS)) == Turn("", "Yes.", CALLED)
    assert accepts(engine.requests[1].grammar, text)


@pytest.mark.parametrize(
    ("lead", "turn"),
    [("Sure. ", Turn("", "Sure.", CALLED)), ("<think>Hm.\n", Turn("Hm.", "", CALLED))],
)
def test_a_whole_call_in_a_doubtful_place_is_kept_as_written(lead, turn):
    for parts in cuts(lead + CALL)[::9]:
        with scripted(parts, template=real(QWEN3)) as (llm, engine):
            reply = llm.chat("Hi", tools=TOOLS, stop="Oslo")
        assert (turn_of(reply), reply.finish_reason, len(engine.requests)) == (
            turn,
            "tool_calls",
            1,
        )


@pytest.mark.parametrize(
    ("lead", "prefix"), [("Sure. ", "Sure. "), ("<think>Hm.\n", "<think>Hm.\n\n</think>\n\n")]
)
def test_one_that_does_not_fit_its_tool_is_written_again(lead, prefix):
    wrong = HERMES.write("weather", {"town": "Oslo"})
    with scripted(lead + wrong, CALL, template=real(QWEN3)) as (llm, engine):
        assert turn_of(llm.chat("Hi", tools=TOOLS)).calls == CALLED
    assert (engine.requests[1].prefix, bool(engine.requests[1].grammar)) == (prefix, True)


def test_a_call_with_its_arguments_first_is_written_again():
    reordered = '<tool_call>\n{"arguments": {"city": "Oslo"}, "name": "weather"}\n</tool_call>'
    with scripted("So.\n" + reordered, CALL, template=real(QWEN3)) as (llm, _):
        assert turn_of(llm.chat("Hi", tools=TOOLS)) == Turn("", "So.", CALLED)


def test_what_is_in_doubt_when_tokens_run_out_is_not_lost():
    with scripted("Like " + CALL, template=real(QWEN3)) as (llm, _):
        assert llm.chat("Hi", tools=TOOLS, max_tokens=60).text == ("Like " + CALL)[:60]


@pytest.mark.parametrize("lead", ["", "Sure.\n", "Sure. ", "<think>a</think>"])
@pytest.mark.parametrize("header", [CALL[:45], '<tool_call>{"name":"weather","arguments":'])
def test_a_start_that_ends_inside_the_arguments_is_resumed(lead, header):
    with scripted('lo"}}\n</tool_call>', template=real(QWEN3)) as (llm, engine):
        reply = llm.chat("Hi", tools=TOOLS, start=lead + header + '{"city":"Os')
    (request,) = engine.requests
    assert (turn_of(reply).calls, reply.finish_reason) == (CALLED, "tool_calls")
    assert accepts(request.grammar, request.prefix[request.grammar_from :] + engine.scripts[0])


def test_a_start_that_ends_inside_a_tagged_argument_is_resumed():
    start = "<tool_call>\n<function=weather>\n<parameter=city>\nOs"
    text = start + "lo\n</parameter>\n</function>\n</tool_call>"
    with reciting("Qwen3-Coder", text) as (llm, _):
        assert turn_of(llm.chat("Hi", tools=TOOLS, start=start)) == Turn(calls=CALLED)


def test_the_grammar_is_lifted_for_thinking_between_calls():
    with reciting(QWEN3, f"<think>a</think>{CALL}\n<think>b</think>{CALL}") as (llm, engine):
        assert turn_of(llm.chat("Hi", tools=TOOLS)) == Turn("ab", "", CALLED * 2)
    assert [bool(each.grammar) for each in engine.requests] == [False, True, False, True]
    assert accepts(engine.requests[1].grammar, CALL + "\n<think>")


@pytest.mark.parametrize(
    ("params", "text"),
    [
        ({}, f"{ANALYSIS}Hm{NEXT}{FINAL}1"),
        ({"json_schema": {"type": "integer"}}, f"{ANALYSIS}Hm{NEXT}{FINAL}1"),
        ({"json_schema": {"type": "integer"}}, f"{FINAL}1"),
        ({"json_schema": {"type": "integer"}, "tools": TOOLS}, f"{ANALYSIS}Hm{NEXT}{FINAL}1"),
        ({"thinking_budget": 1}, f"{ANALYSIS}Hm{NEXT}{FINAL}1"),
        ({"stop_token_ids": [5]}, f"{ANALYSIS}Hm{NEXT}{FINAL}1"),
        ({"start": "1"}, f"{FINAL}1"),
    ],
)
def test_an_answer_is_written_in_its_channel(params, text):
    with reciting(OSS, text) as (llm, engine):
        assert turn_of(llm.chat("Hi", **params)) == Turn("Hm" * (ANALYSIS in text), "1")
    last = engine.requests[-1]
    assert not last.grammar or accepts(last.grammar, text[last.grammar_from :])


@pytest.mark.parametrize("params", [{}, {"tool_choice": "required"}, {"json_schema": {}}])
def test_a_call_is_written_in_its_channel(params):
    call = ' to=functions.weather<|channel|>commentary json<|message|>{"city": "Oslo"}'
    with reciting(OSS, f"{ANALYSIS}Hm{NEXT}{call}") as (llm, engine):
        assert turn_of(llm.chat("Hi", tools=TOOLS, **params)) == Turn("Hm", "", CALLED)
    last = engine.requests[-1]
    assert (last.prefix, last.grammar_from) == (f"{ANALYSIS}Hm{NEXT}", len(last.prefix))
    assert accepts(last.grammar, call)


@pytest.mark.parametrize("name", [QWEN3, "Qwen3-Coder"])
@pytest.mark.parametrize(
    "odd",
    [
        {"type": "array", "uniqueItems": True},
        {"type": "string", "not": {"pattern": "x"}},
        {"type": "string", "pattern": "^(?!x)"},
        {"oneOf": [{"type": "string"}, {"pattern": "x"}]},
        {"$ref": "https://example.invalid/a.json"},
        {"type": "str"},
    ],
)
def test_only_a_strict_tool_is_refused_for_what_cannot_be_enforced(name, odd):
    schema = object_of("days", days={"type": "integer", "maximum": 7}, odd=odd)
    grammar = plan(name, tools=[tool("f", schema)]).calls.grammar
    tagged = "<tool_call>\n<function=f>\n<parameter=days>\n7\n</parameter>\n</function></tool_call>"
    call = HERMES.write("f", {"days": 7}) if name == QWEN3 else tagged
    assert accepts(grammar, call)
    assert not accepts(grammar, call.replace("7", "8"))
    with pytest.raises(sw.RequestError) as caught:
        plan(name, tools=[tool("f", schema, strict=True)])
    assert caught.value.param == "tools[0].function.parameters"


def test_stop_tokens_spare_a_call_where_a_schema_allows_an_answer_too():
    params = {"tools": TOOLS, "json_schema": {"type": "integer"}, "stop_token_ids": [5]}
    with reciting(QWEN3, "<think>a</think>\n\n" + CALL) as (llm, engine):
        assert turn_of(llm.chat("Hi", **params)).calls == CALLED
    assert not any("stop_token_ids" in each.params for each in engine.requests)
    with reciting(QWEN3, "<think>a</think>\n\n12") as (llm, engine):
        assert llm.chat("Hi", **params).text == "12"
    assert engine.requests[-1].params["stop_token_ids"] == [5]


def test_a_result_names_its_call_as_kimi_does():
    history = [say("user", "Hi"), calling("{}", "{}"), result(1, "Cold."), result(0, "Hot.")]
    prompt = plan("moonshotai-Kimi-K2", history, tools=TOOLS).prompt.text
    assert re.findall(r"functions\.weather:(\d)", prompt) == ["0", "1", "1", "0"]


@pytest.mark.parametrize(
    ("instructions", "calls"),
    [
        # It writes no calls, as SmolLM3's does not.
        ('Call with <tool_call>{"name": ...}</tool_call>', ""),
        # It wants the arguments as text, as DeepSeek's first ones did.
        (
            "",
            "{% for call in message.tool_calls or [] %}<tool_call>\n"
            '{"name": "{{ call.function.name }}", '
            '"arguments": {{ "" + call.function.arguments }}}\n'
            "</tool_call>{% endfor %}",
        ),
    ],
)
def test_a_history_has_its_calls_on_older_templates(instructions, calls):
    source = CHATML.replace("+ '<|im_end|>\\n' }}", "}}" + calls + "<|im_end|>")
    history = [say("user", "Hi"), calling('{"city": "Oslo"}'), result(0, "Cold.")]
    with scripted(CALL, template="{{ tools }}" + instructions + source) as (llm, engine):
        assert turn_of(llm.chat(history, tools=TOOLS)).calls == CALLED
    assert CALL in engine.requests[0].prompt.text


def test_logprobs_cover_a_call_whose_tokens_span_its_markup():
    tokens = [CALL[at : at + 5] for at in range(0, len(CALL), 5)]
    with scripted(tokens, template=real("Qwen-Qwen2.5-7B-Instruct")) as (llm, _):
        reply = llm.chat("Hi", tools=TOOLS, tool_choice="required", logprobs=True)
    assert turn_of(reply).calls == CALLED
    assert [each.token for each in reply.choices[0].logprobs] == tokens


@pytest.mark.parametrize("name", CHATS)
def test_a_result_whose_call_was_trimmed_is_shown(name):
    history = [say("user", "Z01"), result(0, "Z02"), say("assistant", "Z03"), say("user", "Z04")]
    prompt = plan(name, history, tools=TOOLS).prompt.text
    assert re.findall(r"Z0\d", prompt) == ["Z01", "Z02", "Z03", "Z04"]


@pytest.mark.parametrize(
    ("name", "history"),
    [
        ("Qwen3.5-4B", [say("system", "Zok")]),
        ("meta-llama-Llama-3.1-8B-Instruct", [say("system", "Zok")]),
        (
            "mistralai-Ministral-3-14B-Reasoning-2512",
            [say("user", "Hi"), say("assistant", ""), say("user", "Zok")],
        ),
    ],
)
def test_a_history_may_have_no_user_or_an_empty_answer(name, history):
    assert "Zok" in plan(name, history, tools=TOOLS).prompt.text


def test_text_on_both_sides_of_a_call_is_kept_apart():
    with reciting(QWEN3, f"Looking.\n{CALL}\nOne moment.") as (llm, _):
        reply = llm.chat("Hi", tools=TOOLS)
    assert (reply.text, len(reply.tool_calls)) == ("Looking.\nOne moment.", 1)


def test_a_call_that_is_mentioned_in_bold_stays_text():
    text = f"Use **{CALL}** for it."
    with reciting(QWEN3, text) as (llm, _):
        reply = llm.chat("Hi", tools=TOOLS)
    assert (reply.text, reply.tool_calls) == (text, [])


def test_a_later_insert_keeps_the_report_of_a_match_ahead_of_a_call():
    rules = [sw.regex(r"STOP\s*\d*"), sw.text("=", insert="", scope="all")]
    with reciting(QWEN3, f"<think>a</think>hi STOP{CALL}\n<think>b=</think>{CALL}") as (llm, _):
        reply = llm.chat("Hi", tools=TOOLS, stop_when=rules)
    assert (reply.stopped_by.match, len(reply.actions)) == ("STOP", 1)
