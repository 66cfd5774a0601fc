"""The envelope of OpenAI's chat and completions routes."""

from __future__ import annotations

import secrets
import time
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from json.encoder import encode_basestring_ascii
from typing import ClassVar

from stopwhen.generation.replies import Choice, Chunk, Usage, join
from stopwhen.server.request import PlannedRequest
from stopwhen.server.wire.base import Json, Wire, encode, ending, frame


class OpenAiWire(Wire):
    """The envelope of OpenAI's two routes."""

    terminator = b"data: [DONE]\n\n"
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    event_object: ClassVar[str]

    def __init__(self, request: PlannedRequest) -> None:
        super().__init__(request)
        self._head = {
            "id": f"{self.id_prefix}-{secrets.token_hex(12)}",
            "object": self.event_object,
            "created": int(time.time()),
            "model": request.model,
            **({"usage": None} if request.include_usage and self.chat else {}),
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
        return [self.event() | {"usage": usage.to_json()}] if self.request.include_usage else []

    def _choice(self, part: Choice | Chunk) -> Json:
        choice = {"index": part.index, **self.content(part), "finish_reason": part.finish_reason}
        if self.has_token_ids:
            choice["token_ids"] = part.token_ids
        return choice | ending(part)


class Framer:
    """Encodes chunks as events. Most differ in their text alone, so the rest is encoded once."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._uniform = isinstance(wire, OpenAiWire) and not (
            wire.has_logprobs or wire.has_token_ids
        )
        self._around: dict[int, list[bytes]] = {}

    def frame(self, chunk: Chunk) -> bytes:
        more = chunk.finish_reason or chunk.reasoning or chunk.tool_calls
        if more or not (self._uniform and chunk.text):
            return frame(self._wire.events(chunk))
        if chunk.index not in self._around:
            blank = secrets.token_hex()
            sample = frame(self._wire.events(Chunk(chunk.index, blank)))
            self._around[chunk.index] = sample.split(encode(blank).encode())
        return encode_basestring_ascii(chunk.text).encode().join(self._around[chunk.index])
