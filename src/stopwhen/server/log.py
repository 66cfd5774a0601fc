"""The server's log: an id and one line for each request, with none of the request's text."""

from __future__ import annotations

import json
import logging
import re
import secrets
import time
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field

from stopwhen.errors import StopwhenError
from stopwhen.generation.replies import Chunk, Usage
from stopwhen.server import limits

logger = logging.getLogger("stopwhen.requests")

#: nginx's status for a client that left first.
CLIENT_LEFT = 499

_BARE = re.compile(r"[\w./:@,\[\]-]+", re.ASCII)
_QUOTED = re.compile(r"""(?<!\w)b?['"].*['"]""", re.DOTALL)
_LIMIT = re.compile(r"\(MAX_[A-Z_]+\)$")


@dataclass
class RequestRecord:
    """What is known of one request, for its metrics and its line in the log.

    Attributes:
        route: Empty until a route takes the request.
        trace: The `X-Request-Id` that the client or a proxy sent.
        model: The one that answered, or until that is known, the one asked for.
        cause: The fields that say why it failed.
        fault: How it ended, if not by its choices' own endings.
    """

    route: str = ""
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    trace: str | None = None
    model: str | None = None
    arrived: float = field(default_factory=time.monotonic)
    status: int = CLIENT_LEFT
    first_token: float | None = None
    usage: Usage = field(default_factory=Usage)
    endings: list[Chunk] = field(default_factory=list)
    fault: str | None = None
    cause: dict[str, str | None] = field(default_factory=dict)

    def note(self, chunks: Iterable[Chunk]) -> None:
        if self.first_token is None:
            self.first_token = time.monotonic() - self.arrived
        for chunk in chunks:
            if chunk.finish_reason:
                self.endings.append(chunk)
            if chunk.extras and isinstance(answered := chunk.extras.response.get("model"), str):
                self.model = answered or self.model

    def fail(self, error: Exception) -> None:
        self.fault = "error"
        if isinstance(error, StopwhenError):
            self.status = error.status
            self.cause = {"param": error.param, "code": error.code, "reason": _reason(error)}
        else:
            self.status, self.cause = 500, {"reason": type(error).__name__}


#: The request that this task, or a thread that it started, is working on.
current: ContextVar[RequestRecord | None] = ContextVar("request", default=None)


def this_request() -> RequestRecord:
    """The current request's record, or a blank one where there is no server."""
    return current.get() or RequestRecord()


def configure(level: str) -> None:
    """Log to the standard error. What is logged in the course of a request carries its id."""
    handler = logging.StreamHandler()
    handler.addFilter(_add_request_id)
    logging.basicConfig(
        format="%(asctime)s %(levelname)s %(message)s%(request)s",
        datefmt="%Y-%m-%dT%H:%M:%S%z",
        handlers=[handler],
    )
    # Below a warning, other libraries log addresses and bodies.
    logging.getLogger("stopwhen").setLevel(level.upper())
    logging.getLogger().setLevel(max(logging.getLogger("stopwhen").level, logging.WARNING))


def write(record: RequestRecord, seconds: float) -> None:
    """Log a request that has ended. A failure of ours, or of the engine, is an error."""
    usage, endings = record.usage, record.endings
    stops = [each.stopped_by for each in endings if each.stopped_by]
    actions = [action for each in endings for action in each.actions]
    outcomes = {each.stopped_by.rule if each.stopped_by else each.finish_reason for each in endings}
    fields = {
        "prompt": usage.prompt_tokens,
        "cached": usage.cached_tokens,
        "completion": usage.completion_tokens,
        "ended": record.fault or _listed(outcomes) or "cancelled",
        "name": _listed(each.name for each in stops),
        "actions": len(actions) or None,
        "model": record.model,
        **record.cause,
        "trace": record.trace,
        "id": record.id,
    }
    status = record.status
    refused = 400 <= status < CLIENT_LEFT
    logger.log(
        logging.ERROR if status >= 500 else logging.WARNING if refused else logging.INFO,
        "%s %d %.3fs %s",
        *(_value(record.route), status, seconds),
        " ".join(f"{key}={_value(each)}" for key, each in fields.items() if each not in (None, "")),
    )


def _reason(error: StopwhenError) -> str:
    """Our own words in a message. Anyone else's are always in quotes, or follow a colon."""
    if error.message.startswith("at "):  # A path of the client's own keys, which may hold colons.
        return "a part of the schema is not valid, or cannot be enforced"
    reason, cut, detail = _QUOTED.sub("...", error.message).partition(": ")
    limit = _LIMIT.search(detail)
    return f"{reason} {limit[0]}" if cut and limit else reason


def _listed(names: Iterable[str | None]) -> str:
    return ",".join(sorted({name for name in names if name}))


def _value(value: object) -> str:
    """A field as logfmt has it, so that no value can pass for another field or another line."""
    text = str(value)[: limits.MAX_LOGGED_FIELD]
    return text if _BARE.fullmatch(text) else json.dumps(text)


def _add_request_id(entry: logging.LogRecord) -> bool:
    record = current.get()
    entry.request = f" id={record.id}" if record and entry.name != logger.name else ""
    return True
