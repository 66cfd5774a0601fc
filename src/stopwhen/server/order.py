"""From a parsed body to plans. The three generating routes differ only in where the prompt is."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stopwhen.engines import Engine
from stopwhen.errors import RequestError
from stopwhen.generation.batches import is_batch
from stopwhen.generation.plan import Plan, Planner
from stopwhen.params import Params, parse_params
from stopwhen.params.limits import MAX_CHOICES
from stopwhen.params.parse import KNOWN
from stopwhen.server.settings import Settings

logger = logging.getLogger("stopwhen")

STREAM_OPTIONS = ("include_usage", "continuous_usage_stats", "include_obfuscation")


@dataclass(frozen=True)
class Order:
    """What one HTTP request asks for."""

    plans: list[Plan]
    params: Params
    model: str
    stream: bool
    include_usage: bool
    continuous_usage: bool

    @property
    def choices(self) -> int:
        return len(self.plans) * self.params.get("n", 1)


def take_order(body: dict[str, Any], engine: Engine, settings: Settings, *, chat: bool) -> Order:
    field, other = ("messages", "prompt") if chat else ("prompt", "messages")
    given = body.pop(field, None)
    if given is None:
        hint = f"; {other} belongs on another route" if other in body else ""
        raise RequestError(f"is required{hint}", param=field)
    stream = flag(body, "stream")
    options = _stream_options(body.pop("stream_options", None))

    if settings.ignore_unknown_params and (unknown := sorted(body.keys() - KNOWN)):
        logger.warning("ignored unknown parameters: %.200a", unknown)
        body = {name: value for name, value in body.items() if name in KNOWN}
    if settings.stop_when and body.get("stop_when") is None:
        body["stop_when"] = settings.stop_when
    params = parse_params(body, chat=chat, functions=settings.functions)

    if chat:
        if not isinstance(given, list):
            raise RequestError("must be a list of messages", param="messages")
        prompts: Sequence[object] = [given]
    else:
        prompts = given if given and is_batch(given) else [given]
        if len(prompts) * params.get("n", 1) > MAX_CHOICES:
            fault = f"a request may have {MAX_CHOICES} choices in all (MAX_CHOICES)"
            raise RequestError(fault, param="prompt")
    plans = list(map(Planner(engine, params, chat=chat).plan, prompts))
    model = params.get("model") if "model" in engine.supports else None
    return Order(plans, params, model or engine.model, stream, *options)


def flag(body: dict[str, Any], name: str, *, default: bool = False, within: str = "") -> bool:
    """Take a boolean field out of a body."""
    value = body.pop(name, None)
    if not isinstance(value, bool | None):
        raise RequestError("must be true or false", param=within + name)
    return default if value is None else value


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
