"""What the wire formats have in common: errors and server-sent events."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, TypeAlias

from starlette.responses import Response

from stopwhen.errors import StopwhenError
from stopwhen.generation.replies import Choice, Chunk, Usage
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
