"""What the wire formats have in common: the envelope, errors and server-sent events."""

from __future__ import annotations

import json
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from json.encoder import encode_basestring_ascii
from typing import Any, ClassVar, TypeAlias

from starlette.responses import Response

from stopwhen.errors import StopwhenError
from stopwhen.generation.replies import Choice, Chunk, Usage, join
from stopwhen.server.request import PlannedRequest
from stopwhen.transcript import Logprob

Json: TypeAlias = dict[str, Any]

encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

_ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error"}
_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class Wire(ABC):
    """Turns the chunks of one request into a whole response, or into events."""

    chat: ClassVar[bool] = False
    #: What a stream that did not fail ends with.
    terminator: ClassVar[bytes] = b""

    def __init__(self, request: PlannedRequest) -> None:
        self.request = request
        self.has_logprobs = request.plans[0].alternatives is not None
        self.has_token_ids = request.params.get("return_token_ids", False)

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


def frame(events: Iterable[Json]) -> bytes:
    return "".join([f"data: {encode(event)}\n\n" for event in events]).encode()


def error_body(error: StopwhenError) -> Json:
    """An error in OpenAI's shape."""
    usual = "invalid_request_error" if error.status < 500 else "server_error"
    report = {
        "message": str(error),
        "type": _ERROR_TYPES.get(error.status, usual),
        "param": error.param,
        "code": error.code,
    }
    return {"error": {**report, "text": error.text} if error.text else report}


def error_response(error: StopwhenError) -> Response:
    # A message can quote a lone surrogate, which only escaped JSON can carry.
    body = json.dumps(error_body(error))
    return Response(body, error.status, _ERROR_HEADERS.get(error.status), "application/json")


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
