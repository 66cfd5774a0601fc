"""Checks the fields of a generating request, and plans what they ask for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from stopwhen.engines.protocol import Conversation
from stopwhen.errors import RequestError
from stopwhen.generation.batches import is_batch
from stopwhen.generation.holding import check_holding
from stopwhen.generation.plan import Plan, Planner
from stopwhen.params import Params
from stopwhen.params.limits import MAX_CHOICES
from stopwhen.params.vote import choices_at_once
from stopwhen.server import log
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

    @property
    def copies(self) -> int:
        """How many of each prompt are kept for a remote server.

        The choices share one, unless each may add text of its own to the end of a completion's.
        """
        first = self.plans[0]
        is_extended = not isinstance(first.prompt, Conversation) and (first.start or first.acts)
        return choices_at_once(self.params) if is_extended else 1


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
    check_holding(plans, streamed=stream)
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
