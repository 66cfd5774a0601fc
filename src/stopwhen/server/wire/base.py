"""What the wire formats have in common."""

from __future__ import annotations

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, TypeAlias

from stopwhen.generation.replies import Choice, Chunk, Usage, join
from stopwhen.server.order import Order
from stopwhen.transcript import Logprob

Json: TypeAlias = dict[str, Any]


class Wire(ABC):
    """Turns the chunks of one request into a whole response, or into events."""

    chat: ClassVar[bool] = False
    #: What a stream that did not fail ends with.
    terminator: ClassVar[bytes] = b""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.has_logprobs = order.plans[0].alternatives is not None
        self.has_token_ids = order.params.get("return_token_ids", False)

    def note(self, chunks: Sequence[Chunk]) -> None:  # noqa: B027
        """Is told of chunks as they arrive, streamed or not."""

    @abstractmethod
    def whole(self, chunks: Sequence[Chunk], usage: Usage) -> Json | list[Json]: ...

    @abstractmethod
    def events(self, chunk: Chunk) -> Iterable[Json]: ...

    def first_events(self) -> Iterable[Json]:
        return ()

    def last_events(self, usage: Usage) -> Iterable[Json]:
        return ()


class OpenAiWire(Wire):
    """The envelope of OpenAI's two routes."""

    terminator = b"data: [DONE]\n\n"
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    event_object: ClassVar[str]

    def __init__(self, order: Order) -> None:
        super().__init__(order)
        self._head = {
            "id": f"{self.id_prefix}-{secrets.token_hex(12)}",
            "object": self.event_object,
            "created": int(time.time()),
            "model": order.model,
            **({"usage": None} if order.include_usage and self.chat else {}),
        }

    @abstractmethod
    def content(self, part: Choice | Chunk) -> Json:
        """The fields of a choice that differ between the routes."""

    def whole(self, chunks: Sequence[Chunk], usage: Usage) -> Json:
        choices = [self._choice(choice) for choice in join(chunks)]
        return self._head | {
            "object": self.whole_object,
            "choices": choices,
            "usage": usage.to_json(),
        }

    def events(self, chunk: Chunk) -> Iterable[Json]:
        return (self.event(self._choice(chunk)),)

    def event(self, *choices: Json) -> Json:
        return {**self._head, "choices": choices}

    def last_events(self, usage: Usage) -> Iterable[Json]:
        return [self.event() | {"usage": usage.to_json()}] if self.order.include_usage else []

    def _choice(self, part: Choice | Chunk) -> Json:
        choice = {"index": part.index, **self.content(part), "finish_reason": part.finish_reason}
        if self.has_token_ids:
            choice["token_ids"] = part.token_ids
        return choice | ending(part)


def ending(part: Choice | Chunk) -> Json:
    """Our own fields on how a choice ended."""
    fields: Json = {"stopped_by": part.stopped_by and part.stopped_by.to_json()}
    if part.finish_reason:
        fields["recoveries"] = part.recoveries
        if part.thinking_closed:
            fields["thinking_closed"] = part.thinking_closed
    return fields


def token_entries(logprobs: Iterable[Logprob], *, ids: bool = False) -> list[Json]:
    """Logprobs as the chat route has them, and with `ids`, as llama-server does."""

    def entry(each: Logprob) -> Json:
        fields = {"token": each.token, "logprob": each.logprob, "bytes": list(each.bytes)}
        return {"id": each.id, **fields} if ids else fields

    return [entry(each) | {"top_logprobs": list(map(entry, each.top))} for each in logprobs]
