"""Reads a request's body within limits, parses it, and plans what it asks for."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from starlette.requests import ClientDisconnect, Request

from stopwhen.errors import RequestError
from stopwhen.generation.batches import is_batch
from stopwhen.generation.plan import Plan, Planner
from stopwhen.params import Params
from stopwhen.params.limits import MAX_CHOICES
from stopwhen.params.vote import choices_at_once
from stopwhen.server import limits, log
from stopwhen.server.fields import read_params
from stopwhen.server.service import Service

STREAM_OPTIONS = ("include_usage", "continuous_usage_stats", "include_obfuscation")


@dataclass(frozen=True)
class PlannedRequest:
    """A generating request, checked and planned, with the options of its response."""

    plans: list[Plan]
    params: Params
    model: str
    stream: bool
    include_usage: bool
    continuous_usage: bool
    id: str = field(default_factory=lambda: log.this_request().id)

    @property
    def choices(self) -> int:
        """How many places it takes in the queue."""
        return len(self.plans) * choices_at_once(self.params)


async def read_body(request: Request) -> bytes:
    # Any web page can post a form to this machine, but not with this type unless CORS allows it.
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind != "application/json":
        raise RequestError("the Content-Type must be application/json", status=415)
    try:
        return await asyncio.wait_for(_read(request), limits.MAX_UPLOAD_SECONDS)
    except (asyncio.TimeoutError, ClientDisconnect):
        fault = f"the body did not arrive in {limits.MAX_UPLOAD_SECONDS} s (MAX_UPLOAD_SECONDS)"
        raise RequestError(fault, status=408) from None


def parse_body(body: bytes) -> dict[str, Any]:
    too_deep = f"the body nests more than {limits.MAX_BODY_DEPTH} deep (MAX_BODY_DEPTH)"
    try:
        parsed = json.loads(body, parse_constant=_refuse_constant)
    except RecursionError:
        raise RequestError(too_deep) from None
    except ValueError as error:
        raise RequestError(f"the body is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise RequestError("the body must be a JSON object")
    level: list[Any] = [parsed]
    for _ in range(limits.MAX_BODY_DEPTH):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for values in inside for each in values if isinstance(each, dict | list)]
        if not level:
            return parsed
    raise RequestError(too_deep)


def plan_request(body: dict[str, Any], service: Service, *, chat: bool) -> PlannedRequest:
    """The three generating routes differ only in where the prompt is."""
    engine, settings = service.engine, service.settings
    name, other = ("messages", "prompt") if chat else ("prompt", "messages")
    given = body.pop(name, None)
    if given is None:
        hint = f"; {other} belongs on another route" if other in body else ""
        raise RequestError(f"is required{hint}", param=name)
    stream = flag(body, "stream")
    options = _stream_options(body.pop("stream_options", None))

    if settings.stop_when and body.get("stop_when") is None:
        body["stop_when"] = settings.stop_when
    params = read_params(
        body, engine, settings.unknown_params, chat=chat, functions=settings.functions
    )
    if settings.max_tokens_cap:
        _cap(params, settings.max_tokens_cap)

    if chat:
        if not isinstance(given, list):
            raise RequestError("must be a list of messages", param="messages")
        prompts: Sequence[object] = [given]
    else:
        prompts = given if given and is_batch(given) else [given]
        if len(prompts) * params.get("n", 1) > MAX_CHOICES:
            fault = f"a request may have {MAX_CHOICES} choices in all (MAX_CHOICES)"
            raise RequestError(fault, param="prompt")
    planner = Planner(
        engine, params, chat=chat, always=settings.always, cap=settings.max_tokens_cap
    )
    plans = list(map(planner.plan, prompts))
    model = params.get("model") if "model" in engine.supports else None
    return PlannedRequest(plans, params, model or engine.model, stream, *options)


def flag(body: dict[str, Any], name: str, *, default: bool = False, within: str = "") -> bool:
    """Take a boolean field out of a body."""
    value = body.pop(name, None)
    if not isinstance(value, bool | None):
        raise RequestError("must be true or false", param=within + name)
    return default if value is None else value


def _cap(params: Params, most: int) -> None:
    """Lower the length, rather than refuse it: many clients ask for a huge one by default."""
    params["max_tokens"] = min(params.get("max_tokens", most), most)
    if params.get("min_tokens", 0) > most:
        params["min_tokens"] = most


def _stream_options(given: object) -> tuple[bool, bool]:
    if not isinstance(given, dict | None):
        raise RequestError("must be an object", param="stream_options")
    options = dict(given or {})
    usage, continuous, padding = (
        flag(options, name, within="stream_options.") for name in STREAM_OPTIONS
    )
    for name in [*options, *["include_obfuscation"] * padding]:
        raise RequestError("is not supported", param=f"stream_options.{name[:100]}")
    return usage, continuous


async def _read(request: Request) -> bytes:
    body = bytearray()
    declared = request.headers.get("content-length", "")
    _check_size(int(declared) if declared.isdecimal() else 0)
    async for part in request.stream():
        body += part
        _check_size(len(body))
    return bytes(body)


def _check_size(size: int) -> None:
    if size > limits.MAX_BODY_BYTES:
        fault = f"the body is larger than {limits.MAX_BODY_BYTES} bytes (MAX_BODY_BYTES)"
        raise RequestError(fault, status=413)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number in JSON")
