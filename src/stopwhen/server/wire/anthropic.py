"""The wire format of `/v1/messages`, which is Anthropic's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from typing_extensions import Self

from stopwhen.engines import Engine
from stopwhen.errors import StopwhenError
from stopwhen.generation.replies import Usage
from stopwhen.server.request import PlannedRequest
from stopwhen.server.wire.anthropic_request import MessagesRequest
from stopwhen.server.wire.base import Event, Json, Plans, anthropic_error_body, token_entries
from stopwhen.server.wire.blocks import Block, BlockWire
from stopwhen.server.wire.translation import pack
from stopwhen.transcript import Logprob

_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
_DELTAS = {
    "thinking": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}


class MessagesWire(BlockWire):
    keep_alive = b'event: ping\ndata: {"type":"ping"}\n\n'

    def __init__(self, request: PlannedRequest, given: MessagesRequest) -> None:
        super().__init__(request, given)
        self._shows_thinking = given.shows_thinking

    @classmethod
    def read(cls, body: Json, engine: Engine, plan: Plans) -> Self:
        given = MessagesRequest(body, engine)
        with given.naming_errors():
            return cls(plan(given.body()), given)

    def reply(self, usage: Usage) -> Json:
        return self._message(list(map(self._content, self.blocks)), usage) | self._ending()

    def begin(self) -> Iterator[Json]:
        unfinished = {"stop_reason": None, "stop_sequence": None}
        yield Event(type="message_start", message=self._message([], self.first_usage) | unfinished)

    def open(self, block: Block) -> Iterator[Json]:
        blank: dict[str, Json] = {
            "thinking": {"thinking": "", "signature": ""},
            "text": {"text": ""},
            "call": {"input": {}},
        }
        content = self._content(block) | blank[block.kind]
        yield Event(type="content_block_start", index=block.index, content_block=content)

    def extend(self, block: Block, text: str, logprobs: Sequence[Logprob]) -> Iterator[Json]:
        if block.kind != "thinking" or self._shows_thinking:
            yield _delta(block, *_DELTAS[block.kind], text)

    def close(self, block: Block) -> Iterator[Json]:
        if block.kind == "thinking":
            yield _delta(block, "signature_delta", "signature", self._content(block)["signature"])
        yield Event(type="content_block_stop", index=block.index)

    def end(self, usage: Usage) -> Iterator[Json]:
        yield Event(type="message_delta", delta=self._ending(), usage=_usage(usage))
        yield Event(type="message_stop")

    def error_events(self, error: StopwhenError) -> Iterable[Json]:
        return [Event(anthropic_error_body(error))]

    def _message(self, content: list[Json], usage: Usage) -> Json:
        head = {"id": f"msg_{self.request.id}", "type": "message", "role": "assistant"}
        return head | {"model": self.model, "content": content, "usage": _usage(usage)}

    def _content(self, block: Block) -> Json:
        if block.kind == "text":
            return {"type": "text", "text": block.text}
        if block.kind == "call":
            call = {"type": "tool_use", "id": block.call_id, "name": block.name}
            return call | {"input": block.arguments()} | block.signature
        # Clients send thinking back only if it has a signature.
        shown, hidden = (block.text, "") if self._shows_thinking else ("", block.text)
        return {"type": "thinking", "thinking": shown, "signature": pack(hidden)}

    def _ending(self) -> Json:
        reason, hit = _STOP_REASONS[self.last.finish_reason or "stop"], self.last.stopped_by
        fields: Json = {"stop_reason": reason, "stop_sequence": None}
        if reason == "end_turn" and hit and hit.match in self.request.params.get("stop", ()):
            fields = {"stop_reason": "stop_sequence", "stop_sequence": hit.match}
        if self.has_logprobs:
            fields["logprobs"] = token_entries(each for b in self.blocks for each in b.logprobs)
        return fields | self.own_fields()


def _delta(block: Block, kind: str, name: str, text: str) -> Json:
    return Event(type="content_block_delta", index=block.index, delta={"type": kind, name: text})


def _usage(usage: Usage) -> Json:
    """Here the cached tokens are counted beside the input, rather than as part of it."""
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }
