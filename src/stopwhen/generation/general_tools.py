"""Tools, calls and results as ordinary messages, for a template that has no place for them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import groupby

from stopwhen.formats.calls import GENERAL
from stopwhen.generation.messages import Message
from stopwhen.generation.tools import Tools

# Small models are sensitive to this wording: try any change on the default model.
_INSTRUCTIONS = """\
You are a helpful assistant with access to these functions:
{functions}

If a function can answer the user, reply with a call in JSON and nothing else:
{{"tool_call": {{"name": <function name>, "arguments": <arguments object>}}}}"""
_RESULTS = """\
{results}

Use that to answer me in a sentence or more of plain words."""


def spell_out(messages: Sequence[Message], tools: Tools | None, *, system: bool) -> list[Message]:
    """Rewrite plain messages so that only system, user and assistant text is left.

    Args:
        system: Whether the template takes a system message.
    """
    spelt: list[Message] = []
    # Many templates insist on taking turns, so results that come together become one message.
    for is_result, run in groupby(messages, lambda message: message["role"] == "tool"):
        if is_result:
            results = "\n".join(f"The function returned: {each['content']}" for each in run)
            spelt.append({"role": "user", "content": _RESULTS.format(results=results)})
        else:
            spelt += map(_with_calls_as_text, run)
    if tools is None:
        return spelt

    functions = (json.dumps(tool["function"], ensure_ascii=False) for tool in tools.offered)
    instructions = _INSTRUCTIONS.format(functions="\n".join(functions))
    role = "system" if system else "user"
    if spelt and spelt[0]["role"] == role:
        instructions += "\n\n" + spelt.pop(0)["content"]
    return [{"role": role, "content": instructions}, *spelt]


def _with_calls_as_text(message: Message) -> Message:
    if "tool_calls" not in message:
        return message
    calls = [GENERAL.write(**call["function"]) for call in message["tool_calls"]]
    return {
        "role": message["role"],
        "content": "\n".join(filter(None, [message["content"], *calls])),
    }
