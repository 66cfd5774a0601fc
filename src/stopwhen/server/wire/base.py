"""What the wire formats have in common: errors and server-sent events."""

from __future__ import annotations

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, ClassVar, TypeAlias

from starlette.responses import Response
from typing_extensions import Self

from stopwhen.engines import Engine
from stopwhen.errors import StopwhenError
from stopwhen.generation.replies import Choice, Chunk, Usage
from stopwhen.server.request import PlannedRequest
from stopwhen.threads import checkpoint
from stopwhen.transcript import Logprob

Json: TypeAlias = dict[str, Any]
#: Checks and plans a body that has the fields of the chat or the completions route.
Plans: TypeAlias = Callable[[Json], PlannedRequest]

#: A value that is made only as it is encoded. The encoder lets go of the GIL at each one.
Deferred: TypeAlias = Callable[[], Any]


def _make(deferred: Deferred) -> Any:
    checkpoint()
    return deferred()


_encoder = partial(json.JSONEncoder, separators=(",", ":"), check_circular=False, default=_make)
encode = _encoder().encode
_readable = _encoder(ensure_ascii=False)

_ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error"}
_ANTHROPIC_ERROR_TYPES = _ERROR_TYPES | {
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    503: "overloaded_error",
    504: "timeout_error",
}
_ANTHROPIC_PATH = re.compile(r"(/v1)*/messages(/|$)")


class Event(Json):
    """An event that is sent under the name of its `type`."""


class Wire(ABC):
    """Turns the chunks of one request into a whole response, or into events.

    Attributes:
        first_usage: In a stream, the usage when its first chunk came.
    """

    chat: ClassVar[bool] = False
    #: Whether a stream keeps what it has sent, to repeat it at the end.
    keeps_all: ClassVar[bool] = True
    #: What a stream that did not fail ends with.
    terminator: ClassVar[bytes] = b""
    #: What a silent stream is sent.
    keep_alive: ClassVar[bytes] = b": keep-alive\n\n"

    def __init__(self, request: PlannedRequest) -> None:
        self.request = request
        self.has_logprobs = request.plans[0].alternatives is not None
        self.has_token_ids = request.params.get("return_token_ids", False)
        self.first_usage = Usage()

    @classmethod
    def read(cls, body: Json, engine: Engine, plan: Plans) -> Self:
        """Make the wire for a request. An API with fields of its own translates them here."""
        return cls(plan(body))

    def ask_less(self, refusal: StopwhenError) -> bool:
        """Take out of `request` what was only advice, if that was refused. Says whether it did."""
        return False

    def note(self, chunks: Sequence[Chunk]) -> None:  # noqa: B027
        """Is told of chunks as they arrive, streamed or not."""

    @abstractmethod
    def whole(self, chunks: Sequence[Chunk], usage: Usage) -> Json | list[Deferred]: ...

    @abstractmethod
    def events(self, chunk: Chunk) -> Iterable[Json]: ...

    def first_events(self) -> Iterable[Json]:
        return ()

    def progress_events(self, usage: Usage) -> Iterable[Json]:
        """What tells a client of the tokens that have been generated, while their text is held."""
        return ()

    def last_events(self, usage: Usage) -> Iterable[Json]:
        return ()

    def error_events(self, error: StopwhenError) -> Iterable[Json]:
        """What a stream that has failed ends with."""
        return [error_body(error)]


def encode_whole(body: object) -> bytes:
    """JSON in UTF-8, which a person can read too. A lone surrogate becomes its JSON escape."""
    # In parts: one wide character would make the whole text four times the size, under the GIL.
    parts = _readable.iterencode(body, _one_shot=True)
    return b"".join([part.encode(errors="backslashreplace") for part in parts])


def frame(events: Iterable[Json]) -> bytes:
    return "".join([f"{_name(event)}data: {encode(event)}\n\n" for event in events]).encode()


def _name(event: Json) -> str:
    return f"event: {event['type']}\n" if isinstance(event, Event) else ""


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


def anthropic_error_body(error: StopwhenError) -> Json:
    """An error in Anthropic's shape, with the other fields of OpenAI's beside its own."""
    report = error_body(error)["error"]
    usual = "invalid_request_error" if error.status < 500 else "api_error"
    report["type"] = _ANTHROPIC_ERROR_TYPES.get(error.status, usual)
    if error.code == "context_length_exceeded":  # Agents shorten their history on these words.
        report["message"] = f"prompt is too long: {error}"
    return {"type": "error", "error": report}


def error_response(error: StopwhenError, path: str = "") -> Response:
    """The error in the shape of the API that `path` belongs to."""
    shape = anthropic_error_body if _ANTHROPIC_PATH.match(path) else error_body
    headers = {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
    if error.status == 429 or error.retry_after is not None:
        headers["Retry-After"] = str(math.ceil(error.retry_after or 1))
    # A message can quote a lone surrogate, which only escaped JSON can carry.
    return Response(json.dumps(shape(error)), error.status, headers, "application/json")


def ending(part: Choice | Chunk) -> Json:
    """Our own fields on how a choice ended."""
    fields: Json = {"stopped_by": part.stopped_by and part.stopped_by.to_json()}
    if part.finish_reason:
        fields["recoveries"] = part.recoveries
        if part.thinking_closed:
            fields["thinking_closed"] = part.thinking_closed
        if part.actions:
            fields["actions"] = [action.to_json() for action in part.actions]
        if part.vote:
            fields["vote"] = part.vote.to_json()
    return fields


def token_entries(logprobs: Iterable[Logprob], *, ids: bool = False) -> list[Deferred]:
    """Logprobs as the chat route has them, and with `ids`, as llama-server does."""

    def entry(each: Logprob) -> Json:
        fields = {"token": each.token, "logprob": each.logprob, "bytes": list(each.bytes)}
        return {"id": each.id, **fields} if ids else fields

    def with_top(each: Logprob) -> Json:
        return entry(each) | {"top_logprobs": list(map(entry, each.top))}

    return [partial(with_top, each) for each in logprobs]
