"""The routes that tokenize, render or count a prompt, rather than answer it."""

from __future__ import annotations

import asyncio
import time
from functools import partial
from typing import Any

from stopwhen.engines.protocol import Engine, Request
from stopwhen.engines.template import Rendered
from stopwhen.errors import RequestError
from stopwhen.generation.generation import Generation
from stopwhen.generation.plan import Plan
from stopwhen.params.unicode import refuse_surrogates
from stopwhen.server import limits
from stopwhen.server.admission import Admission
from stopwhen.server.request import flag, plan_request
from stopwhen.server.service import Service
from stopwhen.server.wire.anthropic_request import MessagesRequest
from stopwhen.server.wire.responses_request import ResponsesRequest

#: How many ids the engine is given to spell at a time.
_SLICE = 8_192


async def tokenize(service: Service, admission: Admission) -> dict[str, Any]:
    def read(body: dict[str, Any]) -> tuple[str, bool, bool, bool]:
        content = body.pop("content", "")
        if not isinstance(content, str):
            raise RequestError("must be a string", param="content")
        if len(content) > limits.MAX_TOKENIZED_TEXT:
            fault = f"may have {limits.MAX_TOKENIZED_TEXT} characters (MAX_TOKENIZED_TEXT)"
            raise RequestError(fault, param="content")
        refuse_surrogates(content, "content")
        flags = flag(body, "add_special"), flag(body, "parse_special", default=True)
        with_pieces = flag(body, "with_pieces")
        _refuse_rest(service, body)
        return content, *flags, with_pieces

    content, add_special, parse_special, with_pieces = await admission.prepare(read)
    tokens = await admission.attend(
        service.engine.tokenize(content, add_special=add_special, parse_special=parse_special)
    )
    if not with_pieces:
        return {"tokens": tokens}
    if len(tokens) > limits.MAX_PIECES:
        fault = f"takes at most {limits.MAX_PIECES} tokens (MAX_PIECES)"
        raise RequestError(fault, param="with_pieces")
    distinct = list(set(tokens))
    spelt = await admission.attend(_spell(service.engine, distinct, 1))

    def entries() -> list[dict[str, Any]]:
        pieces = zip(distinct, map(_piece, spelt), strict=False)
        entry = {token: {"id": token, "piece": piece} for token, piece in pieces}
        return [entry[token] for token in tokens]

    return {"tokens": await admission.run(entries)}


async def detokenize(service: Service, admission: Admission) -> dict[str, Any]:
    def read(body: dict[str, Any]) -> list[int]:
        tokens = body.pop("tokens", [])
        if not isinstance(tokens, list) or not all(type(token) is int for token in tokens):
            raise RequestError("must be a list of token ids", param="tokens")
        _refuse_rest(service, body)
        return tokens

    engine, tokens = service.engine, await admission.prepare(read)
    # A remote server answers with text, so a slice could end inside a character.
    size = len(tokens) + 1 if engine.relays else _SLICE
    spelt = await admission.attend(_spell(engine, tokens, size))
    return {"content": await admission.run(lambda: b"".join(spelt).decode(errors="replace"))}


async def _spell(engine: Engine, tokens: list[int], size: int) -> list[bytes]:
    """The bytes of each slice of the tokens. Other requests have their turn between two."""
    spelt, total = [], 0
    for start in range(0, len(tokens) or 1, size):
        spelt.append(await engine.detokenize(tokens[start : start + size]))
        if (total := total + len(spelt[-1])) > limits.MAX_DETOKENIZED_BYTES:
            fault = f"spell more than {limits.MAX_DETOKENIZED_BYTES} bytes (MAX_DETOKENIZED_BYTES)"
            raise RequestError(fault, param="tokens")
        await asyncio.sleep(0)
    return spelt


async def apply_template(service: Service, admission: Admission) -> dict[str, Any]:
    (plan,) = (await admission.prepare(partial(plan_request, service=service, chat=True))).plans
    if not isinstance(plan.prompt, Rendered):
        raise RequestError(f"{service.engine.name} renders its own template, and does not share it")
    return {"prompt": plan.prompt.text + plan.start}


async def count_input(service: Service, admission: Admission) -> dict[str, Any]:
    plan = await admission.prepare(_plan_to_count, service, ResponsesRequest)
    count = await admission.attend(_count(service.engine, plan))
    return {"object": "response.input_tokens", "input_tokens": count}


async def count_messages(service: Service, admission: Admission) -> dict[str, Any]:
    plan = await admission.prepare(_plan_to_count, service, MessagesRequest)
    return {"input_tokens": await admission.attend(_count(service.engine, plan))}


def _plan_to_count(
    body: dict[str, Any], service: Service, api: type[MessagesRequest | ResponsesRequest]
) -> Plan:
    given = api(body, service.engine)
    given.discard("n", "vote", "min_tokens", "thinking_budget", "max_completion_tokens")
    if given.effort_is_advice and not service.engine.template:  # The server may refuse it.
        given.discard("reasoning_effort")
    with given.naming_errors():
        return plan_request(given.body() | {"max_tokens": 1}, service, chat=True).plans[0]


async def _count(engine: Engine, plan: Plan) -> int:
    """The tokens of a plan's prompt. A server that cannot just count is asked for one token."""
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
