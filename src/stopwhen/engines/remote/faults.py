"""Turns a server's errors, in any of their shapes, into `StopwhenError`s."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stopwhen.engines.limits import MAX_MESSAGE_LENGTH
from stopwhen.errors import EngineError, RequestError, StopwhenError

CONTEXT_EXCEEDED = "context_length_exceeded"
#: The code of a failure that may pass, so that it is worth asking again.
UNAVAILABLE = "engine_unavailable"
#: Anything shorter may be part of an ordinary word, and in an address's query is taken for no key.
SHORTEST_KEY = 12

_OVERFLOW = re.compile(r"context (length|size|window)|max_model_len|max_seq_len", re.IGNORECASE)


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

    def reported(self, answer: Any, status: int | None = None) -> StopwhenError:
        """What the server said, with an HTTP status or, with none, as an event of its stream."""
        error = answer.get("error") or answer if isinstance(answer, dict) else answer
        fields = error if isinstance(error, dict) else {}
        message = str(fields.get("message") or fields.get("detail") or error or "").strip()
        code, param = fields.get("code"), fields.get("param")
        if status is None:
            blames_request = fields.get("type") == "invalid_request_error"
            status = code if isinstance(code, int) else 400 if blames_request else 500
        if not 400 <= status < 500:
            return self.broken(
                f"failed with status {status}" + (message and f": {message}"),
                code=UNAVAILABLE if status in (502, 503) else "engine_error",
                status=504 if status == 504 else 502,
            )
        if status == 400 and _OVERFLOW.search(message):
            code = CONTEXT_EXCEEDED
        kind = EngineError if status in (401, 403, 408, 429) else RequestError
        return kind(
            f"{self._server} refused the request: {self._safe(message) or status}",
            param=self._safe(param) if isinstance(param, str) else None,
            code=self._safe(code) if isinstance(code, str) else None,
            status=status,
        )

    def _safe(self, text: str) -> str:
        for secret in self._secrets:
            text = re.sub(secret, "***", text)
        return text[:MAX_MESSAGE_LENGTH]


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
