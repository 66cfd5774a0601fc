"""Reads what servers send in place of OpenAI's plain content, tool calls and finish reasons."""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from stopwhen.engines.protocol import FinishReason
from stopwhen.formats import CallDelta

_FINISHES: dict[str, FinishReason] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length", "repetition"), "length"),
    "model_context_window_exceeded": "length",
    **dict.fromkeys(("tool_calls", "tool_call", "tool_use", "function_call"), "tool_calls"),
    **dict.fromkeys(("content_filter", "content_filtered", "refusal"), "content_filter"),
    **dict.fromkeys(("safety", "recitation", "prohibited_content", "blocklist"), "content_filter"),
    **dict.fromkeys(("spii", "sensitive", "guardrail_intervened"), "content_filter"),
}


def finish_of(reason: str) -> FinishReason | None:
    """None for a failure, such as vLLM's `abort`. Gemini puts a detail after a colon."""
    return _FINISHES.get(reason.partition(":")[0].strip().lower())


def split_parts(parts: Sequence[Any]) -> tuple[str, str]:
    """The thinking and the text of content that is a list, as Mistral's is."""
    thinking = text = ""
    for part in parts:
        if part["type"] == "text":
            text += part["text"]
        elif part["type"] == "thinking":
            inner = part["thinking"]
            thinking += inner if isinstance(inner, str) else split_parts(inner)[1]
    return thinking, text


class CallReader:
    """Numbers the tool calls of one reply, and gives each its id and its name once.

    Some servers send no index, or the same one for every call. Some send no id, and some repeat
    the id and the name with every piece of the arguments.
    """

    def __init__(self) -> None:
        self._ids: list[str] = []
        self._names: list[str] = []
        self._by_index: dict[object, int] = {}

    def read(self, given: dict[str, Any]) -> CallDelta:
        """Take a call's usual fields out of its entry, and leave there any others."""
        function: Mapping[str, Any] = given.pop("function", None) or {}
        if custom := given.pop("custom", None):  # Its input is the model's text, so rules read it.
            function = {"name": custom.get("name"), "arguments": custom.get("input")}
            given["type"] = "custom"
        index, call_id = given.pop("index", None), given.pop("id", None) or None
        name, arguments = function.get("name") or None, function.get("arguments")
        if isinstance(arguments, dict):
            arguments = json.dumps(arguments, ensure_ascii=False)
        if not all(isinstance(each, str | None) for each in (name, arguments, call_id)):
            raise TypeError
        if given.get("type") in (None, "", "function"):
            given.pop("type", None)

        number = self._by_index.get(index)
        if index is None and call_id in self._ids:
            number = self._ids.index(call_id)
        elif number is not None and (name or index is None):
            is_another = call_id != self._ids[number] if call_id else index is None and bool(name)
            number = None if is_another else number
        if number is None:
            number = self._by_index[index] = len(self._ids)
            self._ids.append(call_id or f"call_{secrets.token_hex(12)}")
            self._names.append(name or "")
            return CallDelta(number, arguments or "", self._ids[number], name)
        name = None if name == self._names[number] else name
        self._names[number] += name or ""
        return CallDelta(number, arguments or "", None, name)
