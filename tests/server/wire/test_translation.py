"""Whatever is put in the place of any part of a request, it is served or else refused."""

import contextlib
import copy
import functools

import pytest

import stopwhen as sw
from stopwhen.generation.replies import Chunk, Usage
from stopwhen.server.request import plan_request
from stopwhen.server.service import Service, Settings
from stopwhen.server.wire.anthropic import MessagesWire
from stopwhen.server.wire.responses import ResponsesWire
from tests.scripted import ScriptedEngine

TEXT = {"type": "text", "text": "a"}
FUNCTION = {"type": "function", "name": "f", "description": "d", "parameters": {}, "strict": True}
RESPONSES = {
    "instructions": "a",
    "input": [
        {"type": "additional_tools", "tools": [FUNCTION | {"name": "g"}]},
        {
            "role": "user",
            "content": [TEXT, {"type": "input_image", "image_url": "u", "detail": "low"}],
        },
        {"type": "reasoning", "summary": [TEXT], "content": [], "encrypted_content": "stopwhen:a"},
        {"type": "function_call", "call_id": "c", "namespace": "n", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": [TEXT]},
    ],
    "tools": [
        {"type": "namespace", "name": "n", "tools": [FUNCTION]},
        {"type": "custom", "name": "c", "format": {"syntax": "lark", "definition": "d"}},
    ],
    "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"name": "g"}]},
    "text": {"format": {"type": "json_schema", "schema": {}}, "verbosity": "low"},
    "reasoning": {"effort": "low", "summary": "auto"},
    "include": ["a"],
    "n": 1,
    "top_logprobs": 0,
    "max_output_tokens": 9,
}
MESSAGES = {
    "system": [TEXT],
    "messages": [
        {"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": "u"}}]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "", "signature": "stopwhen:/w=="},
                {"type": "tool_use", "id": "c", "name": "f", "input": {"a": 1}},
            ],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c", "content": [TEXT]}],
        },
    ],
    "tools": [{"name": "f", "description": "d", "input_schema": {}, "input_examples": [{}]}],
    "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": True},
    "thinking": {"type": "enabled", "budget_tokens": 3, "display": "omitted"},
    "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": {}}},
    "metadata": {"user_id": "u"},
    "stop_sequences": ["a"],
    "max_tokens": 9,
}
ODD = [None, True, -1, "", "\ud800", [], [[]], {}, {"type": {}}]


def variants(value):
    """The value, with each of its parts in turn made odd."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for part in [*ODD, *variants(value[key])]:
                changed = copy.copy(value)
                changed[key] = part
                yield changed


@pytest.mark.parametrize(("wire", "body"), [(ResponsesWire, RESPONSES), (MessagesWire, MESSAGES)])
def test_no_odd_value_is_an_internal_error(wire, body):
    engine = ScriptedEngine(template=None)
    engine.supports |= {"tools", "tool_choice", "parallel_tool_calls", "reasoning_effort"}
    plan = functools.partial(plan_request, service=Service(engine, Settings()), chat=True)

    def answer(body):
        return wire.read(body, engine, plan).whole([Chunk(0, "a", finish_reason="stop")], Usage())

    assert answer(body)["stopped_by"] is None
    for variant in variants(body):
        with contextlib.suppress(sw.RequestError):
            answer(variant)
