"""Turns a server's errors, in any of their shapes, into `StopwhenError`s."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

from stopwhen.engines.limits import MAX_MESSAGE_LENGTH
from stopwhen.errors import EngineError, RequestError, StopwhenError

CONTEXT_EXCEEDED = "context_length_exceeded"
#: The code of a failure that may pass, so that it is worth asking again.
UNAVAILABLE = "engine_unavailable"
#: Anything shorter may be part of an ordinary word, and in an address's query is taken for no key.
SHORTEST_KEY = 12

_OVERFLOW = re.compile(
    r"context (length|size|window)|max_model_len|max_seq_len|prompt is too long|input token count",
    re.IGNORECASE,
)
#: The longest wait that a server is taken to mean: a year.
_LONGEST_WAIT = 365 * 86_400


class Faults:
    """Makes the errors about one server. No secret gets into them, even if the server quotes it."""

    def __init__(self, address: str, secrets: list[str]) -> None:
        self._server = f"the server at {address}"
        # A placeholder such as "x" must leave "max_tokens" whole, for those who read the message.
        self._secrets = [
            re.escape(each) if len(each) >= SHORTEST_KEY else rf"(?<!\w){re.escape(each)}(?!\w)"
            for each in sorted(filter(None, secrets), key=len, reverse=True)
        ]

    def broken(self, what: str, *, code: str = "engine_error", status: int = 502) -> EngineError:
        return EngineError(f"{self._server} {self._safe(what)}", code=code, status=status)

    def reported(
        self, answer: Any, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> StopwhenError:
        """What the server said, with an HTTP status or, with none, as an event of its stream."""
        fields = _innermost(answer)
        message, code, param = _message(fields), fields.get("code"), fields.get("param")
        if status is None:
            stated = str(fields.get("status_code") or code)
            blames_request = fields.get("type") == "invalid_request_error"
            status = int(stated) if re.fullmatch("[45][0-9]{2}", stated) else None
            status = status or (400 if blames_request else 500)
        error: StopwhenError
        if 400 <= status < 500:
            if status == 400 and _OVERFLOW.search(message):
                code = CONTEXT_EXCEEDED
            kind = EngineError if status in (401, 403, 408, 429) else RequestError
            error = kind(
                f"{self._server} refused the request: {self._safe(message) or status}",
                param=self._safe(param) if isinstance(param, str) else None,
                code=self._safe(code) if isinstance(code, str) else None,
                status=status,
            )
        else:
            error = self.broken(
                f"failed with status {status}" + (message and f": {message}"),
                code=UNAVAILABLE if status in (502, 503, 529) else "engine_error",
                status=504 if status == 504 else 502,
            )
        error.retry_after = _retry_after(headers or {})
        return error

    def _safe(self, text: str) -> str:
        for secret in self._secrets:
            text = re.sub(secret, "***", text)
        return text[:MAX_MESSAGE_LENGTH]


def _innermost(answer: Any) -> Mapping[str, Any]:
    """The error's own fields. Gemini puts them in a list, and most servers under `error`."""
    match answer:
        case [first, *_] | {"errors": [first, *_]}:
            return _innermost(first)
        case {"error": dict() | list() as error} | {"detail": {"error": dict() as error}} if error:
            return _innermost(error)
        case dict():
            return answer
    return {"message": answer}


def _message(fields: Mapping[str, Any]) -> str:
    match fields:
        case {"msg": str(message), "loc": list(place)}:  # pydantic's
            return f"{'.'.join(map(str, place))}: {message}"
        case {"message": str(message), "metadata": {"raw": cause}} if cause:  # OpenRouter's
            with suppress(ValueError, TypeError, RecursionError):
                cause = json.loads(cause)
            return f"{message}: {_message(_innermost(cause))}"
    said = next(filter(None, map(fields.get, ("message", "detail", "error", "msg"))), None)
    if isinstance(said, list | dict):
        return "; ".join(
            _message(_innermost(e)) for e in ([said] if isinstance(said, dict) else said)
        )
    if said is None and "message" not in fields:
        return json.dumps(fields, ensure_ascii=False)
    return str(said or "").strip()


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds to wait. The standard header may be a date, and OpenAI has one of its own."""
    stated, seconds = headers.get("Retry-After", ""), None
    with suppress(ValueError, OverflowError):
        seconds = max(parsedate_to_datetime(stated).timestamp() - time.time(), 0)
    with suppress(ValueError):
        seconds = float(headers.get("retry-after-ms", "")) / 1000
    with suppress(ValueError):
        seconds = float(stated)
    return seconds if seconds is not None and 0 <= seconds <= _LONGEST_WAIT else None


@contextmanager
def optional_route() -> Iterator[None]:
    """Leave the block if the server, or a router in front of it, lacks what it asks for."""
    try:
        yield
    except StopwhenError as error:
        if error.status not in (403, 404, 405):
            raise


def is_unanswered(error: StopwhenError) -> bool:
    """Whether the server did not get to the question, so that the failure tells nothing of it."""
    return error.code == UNAVAILABLE or error.status in (401, 408, 429, 504)
