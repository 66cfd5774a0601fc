"""The routes that tokenize, render or count a prompt, rather than answer it."""

from __future__ import annotations

import asyncio
import time
from typing import Any

from stopwhen.engines.protocol import Request
from stopwhen.engines.template import Rendered
from stopwhen.errors import RequestError
from stopwhen.generation.generation import Generation
from stopwhen.generation.plan import Plan
from stopwhen.params.unicode import refuse_surrogates
from stopwhen.server import limits
from stopwhen.server.request import flag, plan_request
from stopwhen.server.service import Service
from stopwhen.server.wire.anthropic_request import MessagesRequest
from stopwhen.server.wire.responses_request import ResponsesRequest


async def tokenize(service: Service, body: dict[str, Any]) -> dict[str, Any]:
    content = body.pop("content", "")
    if not isinstance(content, str):
        raise RequestError("must be a string", param="content")
    if len(content) > limits.MAX_TOKENIZED_TEXT:
        fault = f"may have {limits.MAX_TOKENIZED_TEXT} characters (MAX_TOKENIZED_TEXT)"
        raise RequestError(fault, param="content")
    refuse_surrogates(content, "content")
    add_special, with_pieces = flag(body, "add_special"), flag(body, "with_pieces")
    parse_special = flag(body, "parse_special", default=True)
    _refuse_rest(service, body)
    engine = service.engine
    tokens = await engine.tokenize(content, add_special=add_special, parse_special=parse_special)
    if not with_pieces:
        return {"tokens": tokens}
    if len(tokens) > limits.MAX_PIECES:
        fault = f"takes at most {limits.MAX_PIECES} tokens (MAX_PIECES)"
        raise RequestError(fault, param="with_pieces")
    pieces = {token: _piece(await engine.detokenize([token])) for token in set(tokens)}
    return {"tokens": [{"id": token, "piece": pieces[token]} for token in tokens]}


async def detokenize(service: Service, body: dict[str, Any]) -> dict[str, Any]:
    tokens = body.pop("tokens", [])
    if not isinstance(tokens, list) or not all(type(token) is int for token in tokens):
        raise RequestError("must be a list of token ids", param="tokens")
    _refuse_rest(service, body)
    return {"content": (await service.engine.detokenize(tokens)).decode(errors="replace")}


async def apply_template(service: Service, body: dict[str, Any]) -> dict[str, Any]:
    request = await asyncio.to_thread(plan_request, body, service, chat=True)
    (plan,) = request.plans
    if not isinstance(plan.prompt, Rendered):
        raise RequestError(f"{service.engine.name} renders its own template, and does not share it")
    return {"prompt": plan.prompt.text + plan.start}


async def count_input(service: Service, body: dict[str, Any]) -> dict[str, Any]:
    count = await _count(service, ResponsesRequest, body)
    return {"object": "response.input_tokens", "input_tokens": count}


async def count_messages(service: Service, body: dict[str, Any]) -> dict[str, Any]:
    return {"input_tokens": await _count(service, MessagesRequest, body)}


async def _count(
    service: Service, api: type[MessagesRequest | ResponsesRequest], body: dict[str, Any]
) -> int:
    """The tokens of a request's prompt. A server that cannot just count is asked for one token."""
    engine = service.engine

    def planned() -> Plan:
        given = api(body, engine)
        given.discard("n", "vote", "min_tokens", "thinking_budget", "max_completion_tokens")
        if given.effort_is_advice and not engine.template:  # The server may refuse it.
            given.discard("reasoning_effort")
        with given.naming_errors():
            return plan_request(given.body() | {"max_tokens": 1}, service, chat=True).plans[0]

    plan = await asyncio.to_thread(planned)
    try:
        if count := await engine.count_prompt(Request(plan.prompt, plan.params, plan.start)):
            return count
    except RequestError as error:
        # A prompt that does not fit is the one that a client most needs to have counted.
        text = plan.prompt_text + plan.start
        if error.code == "context_length_exceeded" and 0 < len(text) <= limits.MAX_TOKENIZED_TEXT:
            return len(await engine.tokenize(text, add_special=True))
        raise
    generation = await Generation.start(engine, [plan], time.monotonic())
    reply = await generation.reply()
    if reply.error or not reply.usage.prompt_tokens:
        raise reply.error or RequestError(f"{engine.name} does not say how long a prompt is")
    return reply.usage.prompt_tokens


def _piece(data: bytes) -> str | list[int]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return list(data)


def _refuse_rest(service: Service, body: dict[str, Any]) -> None:
    for name in body.keys() - {"model"}:
        if service.settings.unknown_params == "refuse":
            raise RequestError("unknown parameter", param=name[:100], code="unknown_parameter")
