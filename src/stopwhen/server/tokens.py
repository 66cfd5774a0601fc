"""The routes `/tokenize`, `/detokenize` and `/apply-template`, as llama-server has them."""

from __future__ import annotations

import asyncio
from typing import Any

from stopwhen.engines.template import Rendered
from stopwhen.errors import RequestError
from stopwhen.params.unicode import refuse_surrogates
from stopwhen.server import limits
from stopwhen.server.request import flag, plan_request
from stopwhen.server.service import Service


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


def _piece(data: bytes) -> str | list[int]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return list(data)


def _refuse_rest(service: Service, body: dict[str, Any]) -> None:
    for name in body.keys() - {"model"}:
        if not service.settings.ignore_unknown_params:
            raise RequestError("unknown parameter", param=name[:100], code="unknown_parameter")
