"""The wire format of `/v1/chat/completions`."""

from __future__ import annotations

from collections.abc import Iterable

from stopwhen.formats import CallDelta
from stopwhen.generation.replies import Choice, Chunk
from stopwhen.server.wire.base import Json, token_entries
from stopwhen.server.wire.openai import OpenAiWire


class ChatWire(OpenAiWire):
    chat = True
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    event_object = "chat.completion.chunk"

    def first_events(self) -> Iterable[Json]:
        opening = {"delta": {"role": "assistant", "content": ""}, "logprobs": None}
        for index in range(self.request.choices):
            yield self.event({"index": index, **opening, "finish_reason": None, "stopped_by": None})

    def content(self, part: Choice | Chunk) -> Json:
        message: Json = {"content": part.text} if part.text else {}
        if part.reasoning:
            message["reasoning_content"] = part.reasoning
        logprobs = None
        if self.has_logprobs:
            logprobs = {"content": token_entries(part.logprobs), "refusal": None}
        if isinstance(part, Chunk):
            if part.tool_calls:
                message["tool_calls"] = _deltas(part.tool_calls)
            return {"delta": message, "logprobs": logprobs}
        if part.tool_calls:
            message["tool_calls"] = [call.to_json() for call in part.tool_calls]
        blank = {"role": "assistant", "content": None if part.tool_calls else "", "refusal": None}
        return {"message": blank | message, "logprobs": logprobs}


def _deltas(calls: Iterable[CallDelta]) -> list[Json]:
    """One entry for each call. Some versions of OpenAI's SDK take two entries for two calls."""
    entries: dict[int, Json] = {}
    for call in calls:
        if call.index in entries:
            function = entries[call.index]["function"]
            function["arguments"] += call.arguments
            function |= {"name": call.name} if call.name else {}
        else:
            entries[call.index] = _delta(call)
    return list(entries.values())


def _delta(call: CallDelta) -> Json:
    function = {"arguments": call.arguments} | ({"name": call.name} if call.name else {})
    opening = {"id": call.id, "type": "function"} if call.id else {}
    return {"index": call.index, **opening, "function": function}
