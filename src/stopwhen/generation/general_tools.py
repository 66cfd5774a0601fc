"""Tools, calls and results as ordinary messages, for a template that has no place for them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from itertools import groupby

from stopwhen.formats.calls import GENERAL, CallFormat
from stopwhen.generation.messages import Message
from stopwhen.generation.tools import Tools

# Small models are sensitive to this wording: try any change on the default model.
_INSTRUCTIONS = """\
You are a helpful assistant with access to these functions:
{functions}

If a function can answer the user, reply with a call in JSON and nothing else:
{{"tool_call": {{"name": <function name>, "arguments": <arguments object>}}}}"""
_LISTING = "You can call these functions:\n{functions}"
_RESULT = "The function returned: "
_RESULTS = """\
{results}

Use that to answer me in a sentence or more of plain words."""


def spell_out(messages: Sequence[Message], tools: Tools | None) -> list[Message]:
    """Rewrite plain messages so that only system, user and assistant text is left."""
    spelt: list[Message] = []
    # Many templates insist on taking turns, so results that come together become one message.
    for is_result, run in groupby(messages, lambda message: message["role"] == "tool"):
        if is_result:
            results = "\n".join(_RESULT + each["content"] for each in run)
            spelt.append({"role": "user", "content": _RESULTS.format(results=results)})
        else:
            spelt += (calls_as_text(each, GENERAL) for each in run)
    return _instructed(spelt, _INSTRUCTIONS.format(functions=_listed(tools))) if tools else spelt


def list_tools(messages: list[Message], tools: Tools) -> list[Message]:
    """Show the tools, for a template that writes calls but has no place for their definitions."""
    return _instructed(messages, _LISTING.format(functions=_listed(tools)))


def lone_results_as_text(messages: Sequence[Message]) -> Iterator[Message]:
    """Have the user tell of the results whose calls were trimmed from the history."""
    follows_calls = False
    for message in messages:
        is_result = message["role"] == "tool"
        follows_calls = follows_calls if is_result else "tool_calls" in message
        is_lone = is_result and not follows_calls
        yield {"role": "user", "content": _RESULT + message["content"]} if is_lone else message


def calls_as_text(message: Message, form: CallFormat) -> Message:
    if "tool_calls" not in message:
        return message
    calls = [form.write(**call["function"]) for call in message["tool_calls"]]
    return {
        "role": message["role"],
        "content": "\n".join(filter(None, [message["content"], *calls])),
    }


def _listed(tools: Tools) -> str:
    return "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools.offered)


def _instructed(messages: list[Message], instructions: str) -> list[Message]:
    if messages and messages[0]["role"] == "system":
        instructions, messages = instructions + "\n\n" + messages[0]["content"], messages[1:]
    return [{"role": "system", "content": instructions}, *messages]
