"""The wire format of `/v1/chat/completions`."""

from __future__ import annotations

from collections.abc import Iterable

from stopwhen.engines.extras import Extras
from stopwhen.engines.protocol import Conversation
from stopwhen.formats import CallDelta
from stopwhen.generation.replies import Choice, Chunk
from stopwhen.server.request import PlannedRequest
from stopwhen.server.wire.base import Json, token_entries
from stopwhen.server.wire.openai import OpenAiWire

_NO_EXTRAS = Extras()


class ChatWire(OpenAiWire):
    chat = True
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    event_object = "chat.completion.chunk"

    def __init__(self, request: PlannedRequest) -> None:
        super().__init__(request)
        self._opened: set[int] = set()

    def first_events(self) -> Iterable[Json]:
        request = self.request
        if isinstance(request.plans[0].prompt, Conversation):
            return []  # Every event has the server's id and model, which come with its first chunk.
        count = 1 if "vote" in request.params else request.params.get("n", 1)
        return list(map(self._opening, range(count)))

    def events(self, chunk: Chunk) -> Iterable[Json]:
        events = super().events(chunk)
        if chunk.index in self._opened:
            return events
        return (self._opening(chunk.index), *events)

    def content(self, part: Choice | Chunk) -> Json:
        extras = part.extras or _NO_EXTRAS
        message = dict(extras.message)
        for field, text in (("content", part.text), ("reasoning_content", part.reasoning)):
            if text:
                names = (self.names if isinstance(part, Chunk) else extras.names).get(field)
                message |= dict.fromkeys(names or (field,), text)
        logprobs = None
        if self.has_logprobs:
            logprobs = {"content": token_entries(part.logprobs), "refusal": None}
        if isinstance(part, Chunk):
            if part.tool_calls or (extras.calls and not part.stopped_by):  # A rule may drop calls.
                message["tool_calls"] = _with_extras(_deltas(part.tool_calls), extras)
            return {"delta": message, "logprobs": logprobs}
        if part.tool_calls:
            calls = {index: call.to_json() for index, call in enumerate(part.tool_calls)}
            message["tool_calls"] = _with_extras(calls, extras, only_known=True)
        is_absent = part.tool_calls or message.get("refusal")
        blank = {"role": "assistant", "content": None if is_absent else ""}
        if not part.extras:  # A server that does not send the field may not take it back.
            blank["refusal"] = None
        return {"message": blank | message, "logprobs": logprobs}

    def _opening(self, index: int) -> Json:
        self._opened.add(index)
        opening = {"delta": {"role": "assistant", "content": ""}, "logprobs": None}
        return self.event({"index": index, **opening, "finish_reason": None, "stopped_by": None})


def _with_extras(calls: dict[int, Json], extras: Extras, *, only_known: bool = False) -> list[Json]:
    for index, fields in extras.calls.items():
        if index in calls or not only_known:
            call = calls[index] = calls.get(index, {"index": index}) | fields
            if fields.get("type") == "custom" and "function" in call:
                call["custom"] = custom = call.pop("function")
                custom["input"] = custom.pop("arguments")
    return list(calls.values())


def _deltas(calls: Iterable[CallDelta]) -> dict[int, Json]:
    """One entry for each call. Some versions of OpenAI's SDK take two entries for two calls."""
    entries: dict[int, Json] = {}
    for call in calls:
        if call.index in entries:
            function = entries[call.index]["function"]
            function["arguments"] += call.arguments
            function |= {"name": call.name} if call.name else {}
        else:
            entries[call.index] = _delta(call)
    return entries


def _delta(call: CallDelta) -> Json:
    function = {"arguments": call.arguments} | ({"name": call.name} if call.name else {})
    opening = {"id": call.id, "type": "function"} if call.id else {}
    return {"index": call.index, **opening, "function": function}
