"""The real 135M model, sampled as TensorRT-LLM's executor would sample it."""

from __future__ import annotations

import atexit
import functools
import json
import threading
from collections.abc import AsyncIterator, Iterator

from tests.integrations.triton.stand_ins.vocabularies import MODEL

#: The engine's `max_seq_len`.
CONTEXT = 2048

_LOADING = threading.Lock()


def real_tokens(request: dict, end_id: int) -> Iterator[tuple[int, float]]:
    """Yield tokens up to the request's end token. With none, the model's own is an ordinary one."""
    with _LOADING:
        engine, portal = _load()
    tokens = _tokens(engine, request, end_id)

    async def following():
        return await anext(tokens, None)

    async def close():
        await tokens.aclose()

    try:
        while made := portal.run(following()):
            yield made
    finally:
        portal.run(close())


@functools.cache
def _load():
    from stopwhen.engines import open_engine
    from stopwhen.generation.loop_thread import LoopThread

    engine, portal = open_engine(MODEL, None, {"context": CONTEXT, "parallel": 8}), LoopThread()
    atexit.register(lambda: portal.close(engine.close()))
    return engine, portal


async def _tokens(engine, request: dict, end_id: int) -> AsyncIterator[tuple[int, float]]:
    from stopwhen.engines.protocol import Request

    tokens = list(request["prompt"])
    if len(tokens) >= CONTEXT:
        raise ValueError(f"Prompt length ({len(tokens)}) exceeds maximum input length ({CONTEXT}).")
    if request["temperature"] <= 0 or request["top_k"] < 0 or not 0 <= request["top_p"] <= 1:
        raise ValueError("Incorrect sampling config")
    names = ("temperature", "seed", "repetition_penalty", "presence_penalty", "frequency_penalty")
    params = {name: request[name] for name in (*names, "min_tokens") if name in request}
    params |= {"top_k": request["top_k"], "top_p": request["top_p"] or 1, "min_p": 0}
    if not (request["top_k"] or request["top_p"]):
        params["top_k"] = 1

    end = len(tokens) + request["max_tokens"]
    while len(tokens) < min(end, CONTEXT):
        params["max_tokens"] = end - len(tokens)
        async with engine.generate(
            Request(list(tokens), params, grammar=_grammar(request))
        ) as steps:
            async for step in steps:
                for token in step.token_ids:
                    tokens.append(token)
                    yield token, 0.0
        if step.finish == "length" or request["end_id"] == end_id:
            return
        tokens.append(end_id)
        yield end_id, 0.0


def _grammar(request: dict):
    from stopwhen.grammar import Gbnf, JsonSchema, Regex

    kind, guide = request.get("guide", (None, None))
    kinds = {
        b"json_schema": lambda text: JsonSchema(json.loads(text)),
        b"regex": Regex,
        b"ebnf_grammar": Gbnf,
    }
    return kinds[kind](guide.decode()) if kind else None
