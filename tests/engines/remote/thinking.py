"""Thinking and tools on a real server, whether or not that parses the thinking.

The model is the small one, which does not think by itself, so a forced start opens the thinking.
"""

import json
import re

import jsonschema
import pytest

import stopwhen as sw
from tests.engines.contract import CITY, GREEDY, engine_of, needs_grammars
from tests.upstream import llama_cpp_source

QUESTION = "Which city is the capital of France?"
START = "<think>\nFirst, I list the cities: Lyon, Nice,"


def qwen_template():
    return str(llama_cpp_source() / "models" / "templates" / "Qwen-Qwen3-0.6B.jinja")


class ThinkingContract:
    def test_a_start_inside_the_thinking_goes_on_there_once(self, thinker):
        reply = thinker.chat(QUESTION, start=START, stop=",", max_tokens=6, **GREEDY)
        assert reply.reasoning.startswith("First, I list the cities: Lyon, Nice, ")
        assert (reply.reasoning.count("First"), reply.text, reply.finish_reason) == (
            1,
            "",
            "length",
        )

    def test_a_start_after_the_thinking_goes_on_in_the_answer(self, thinker):
        start = "<think>\nEasy.\n</think>\n\nThe capital of France is"
        reply = thinker.chat(QUESTION, start=start, stop=".", max_tokens=6, **GREEDY)
        assert (reply.reasoning, reply.text) == ("Easy.", "The capital of France is Paris")

    def test_a_budget_closes_the_thinking_and_the_answer_fits_its_schema(self, thinker):
        params = {"thinking_budget": 4, "json_schema": CITY, "max_tokens": 80}
        reply = thinker.chat(QUESTION, start=START, **params, **GREEDY)
        assert reply.choices[0].thinking_closed == "budget" and "</think>" not in reply.reasoning
        jsonschema.validate(json.loads(reply.text), CITY)

    def test_a_budget_closes_the_thinking_and_the_answer_fits_its_regex(self, thinker):
        params = {"thinking_budget": 4, "structured_outputs": {"regex": "It is [A-Z][a-z]{2,6}"}}
        with needs_grammars(thinker):
            reply = thinker.chat(QUESTION, start=START, max_tokens=40, **params, **GREEDY)
        assert re.fullmatch("It is [A-Z][a-z]{2,6}", reply.text)

    def test_a_loop_in_the_thinking_is_left_for_an_answer(self, thinker):
        start = "<think>\n" + "The cat sat on the mat and looked at the door. " * 3 + "The cat"
        rule = sw.loop(action="recover") | sw.regex(r"\w")
        reply = thinker.chat(QUESTION, start=start, stop_when=rule, max_tokens=300, **GREEDY)
        assert reply.choices[0].thinking_closed == "loop" and reply.text

    def test_a_tool_call_comes_through_a_stop_that_it_contains(self, thinker):
        function = {"name": "visit", "parameters": CITY, "strict": True}
        params = {
            "tools": [{"type": "function", "function": function}],
            "tool_choice": {"type": "function", "function": {"name": "visit"}},
        }
        if "tool_choice" not in engine_of(thinker).supports:
            with pytest.raises(sw.RequestError, match="tool_choice"):
                thinker.chat(QUESTION, **params)
            pytest.skip(f"{engine_of(thinker).name} refuses tool_choice")
        messages = []
        for city in ("Rome", "Oslo", "Bern"):  # The model knows nothing of tools, so it is shown.
            call = sw.ToolCall(city, "visit", json.dumps({"city": city, "large": True}))
            messages += [
                {"role": "user", "content": f"Visit {city}."},
                {"role": "assistant", "content": "", "tool_calls": [call.to_json()]},
            ]
        messages.append({"role": "user", "content": "Visit Paris."})
        reply = thinker.chat(messages, stop='"large', max_tokens=150, **params, **GREEDY)
        (call,) = reply.tool_calls
        jsonschema.validate(json.loads(call.arguments), CITY)
        assert (call.name, reply.finish_reason) == ("visit", "tool_calls")
