"""The wire format of `/v1/responses`."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any

from typing_extensions import Self

from stopwhen.engines import Engine
from stopwhen.errors import StopwhenError
from stopwhen.generation.replies import Usage
from stopwhen.server.request import PlannedRequest
from stopwhen.server.wire.base import Event, Json, Plans, error_body, token_entries
from stopwhen.server.wire.blocks import Block, BlockWire
from stopwhen.server.wire.responses_request import ResponsesRequest, Tool
from stopwhen.server.wire.translation import pack
from stopwhen.transcript import Logprob

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ID_PREFIXES = {"thinking": "rs", "text": "msg", "call": "fc"}
#: For each type of part: the list that holds it in its item, and the events of it and of its text.
_PARTS = {
    "output_text": ("content", "content_part", "output_text"),
    "reasoning_text": ("content", "content_part", "reasoning_text"),
    "summary_text": ("summary", "reasoning_summary_part", "reasoning_summary_text"),
}


class ResponsesWire(BlockWire):
    def __init__(self, request: PlannedRequest, given: ResponsesRequest) -> None:
        super().__init__(request, given)
        self._tools = given.tools
        self._packs_thinking = given.packs_thinking
        self._thinking_part = "summary_text" if given.summarizes else "reasoning_text"
        self._numbers = itertools.count()
        self._head = {
            "id": f"resp_{request.id}",
            "object": "response",
            "created_at": int(time.time()),
            **given.settings,
            "store": False,
            "truncation": "disabled",
            "previous_response_id": None,
            **dict.fromkeys(("error", "incomplete_details", "usage", "stopped_by")),
        }

    @classmethod
    def read(cls, body: Json, engine: Engine, plan: Plans) -> Self:
        given = ResponsesRequest(body, engine)
        with given.naming_errors():
            return cls(plan(given.body()), given)

    def reply(self, usage: Usage) -> Json:
        reason = _INCOMPLETE.get(self.last.finish_reason or "")
        return self._response(
            "incomplete" if reason else "completed",
            self.blocks,
            incomplete_details={"reason": reason} if reason else None,
            usage=_usage(usage),
            **self.own_fields(),
        )

    def begin(self) -> Iterator[Json]:
        for name in ("created", "in_progress"):
            yield self._event(name, response=self._response("in_progress", ()))

    def open(self, block: Block) -> Iterator[Json]:
        item = self._item(block, blank=True)
        yield self._event("output_item.added", output_index=block.index, item=item)
        if block.kind != "call":
            yield self._part_event(block, "added", self._part(block, blank=True))

    def extend(self, block: Block, text: str, logprobs: Sequence[Logprob]) -> Iterator[Json]:
        if block.kind != "call":
            yield self._text_event(block, "delta", logprobs, delta=text)
        elif not self._tool(block).is_custom:
            yield self._about(block, "function_call_arguments.delta", delta=text)

    def close(self, block: Block) -> Iterator[Json]:
        item = self._item(block)
        if block.kind != "call":
            yield self._text_event(block, "done", block.logprobs, text=block.text)
            yield self._part_event(block, "done", self._part(block))
        elif self._tool(block).is_custom:
            yield self._about(block, "custom_tool_call_input.delta", delta=item["input"])
            yield self._about(block, "custom_tool_call_input.done", input=item["input"])
        else:
            call = {"name": item["name"], "arguments": block.text}
            yield self._about(block, "function_call_arguments.done", **call)
        yield self._event("output_item.done", output_index=block.index, item=item)

    def end(self, usage: Usage) -> Iterator[Json]:
        response = self.reply(usage)
        yield self._event(response["status"], response=response)

    def error_events(self, error: StopwhenError) -> Iterator[Json]:
        yield from self.begun()
        # The SDKs' types have the error's fields in the event, but they raise only for `error`.
        code = "server_error" if error.status >= 500 else "invalid_prompt"
        code = "rate_limit_exceeded" if error.status == 429 else code
        report = error_body(error)["error"] | {"code": error.code or code}
        fields = {name: report[name] for name in ("code", "message", "param")}
        yield Event(type="error", sequence_number=next(self._numbers), **fields, error=report)
        failed = self._response("failed", self.blocks, error={"code": code, "message": str(error)})
        yield self._event("failed", response=failed)

    def _response(self, status: str, blocks: Sequence[Block], **fields: Any) -> Json:
        output = [self._item(block) for block in blocks]
        return self._head | {"model": self.model, "status": status, "output": output} | fields

    def _item(self, block: Block, *, blank: bool = False) -> Json:
        status = "in_progress" if blank else "completed" if block.is_whole else "incomplete"
        item: Json = {"id": _id(block), "status": status}
        if block.kind == "call":
            return item | self._call(block, blank=blank)
        parts = [] if blank else [self._part(block)]
        if block.kind == "text":
            return item | {"type": "message", "role": "assistant", "content": parts}
        item |= {"type": "reasoning", "summary": [], _PARTS[self._thinking_part][0]: parts}
        if self._packs_thinking and not blank:
            item["encrypted_content"] = pack(block.text)
        return item

    def _call(self, block: Block, *, blank: bool) -> Json:
        tool = self._tool(block)
        call = {"call_id": block.call_id, "name": tool.name} | block.signature
        if tool.namespace:
            call["namespace"] = tool.namespace
        if tool.is_custom:
            text = "" if blank else str(block.arguments().get("input", ""))
            return call | {"type": "custom_tool_call", "input": text}
        return call | {"type": "function_call", "arguments": "" if blank else block.text}

    def _tool(self, block: Block) -> Tool:
        return self._tools.get(block.name) or Tool(block.name)

    def _part(self, block: Block, *, blank: bool = False) -> Json:
        part: Json = {"type": self._part_type(block), "text": "" if blank else block.text}
        if block.kind == "text":
            part |= {"annotations": [], "logprobs": [] if blank else token_entries(block.logprobs)}
        return part

    def _part_type(self, block: Block) -> str:
        return "output_text" if block.kind == "text" else self._thinking_part

    def _part_event(self, block: Block, stage: str, part: Json) -> Json:
        holder, name, _ = _PARTS[part["type"]]
        return self._about(block, f"{name}.{stage}", **{f"{holder}_index": 0}, part=part)

    def _text_event(
        self, block: Block, stage: str, logprobs: Sequence[Logprob], **fields: Any
    ) -> Json:
        holder, _, name = _PARTS[self._part_type(block)]
        if block.kind == "text":
            fields["logprobs"] = token_entries(logprobs)
        return self._about(block, f"{name}.{stage}", **{f"{holder}_index": 0}, **fields)

    def _about(self, block: Block, event: str, /, **fields: Any) -> Json:
        return self._event(event, item_id=_id(block), output_index=block.index, **fields)

    def _event(self, event: str, /, **fields: Any) -> Json:
        return Event(type=f"response.{event}", sequence_number=next(self._numbers), **fields)


def _id(block: Block) -> str:
    return f"{_ID_PREFIXES[block.kind]}_{block.key}"


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.total_tokens,
    }
