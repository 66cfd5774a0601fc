"""Builds the body of a request to a server, from its parameters, prompt, prefix and grammar."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from stopwhen.engines.healing import split_space
from stopwhen.engines.memo import Memo
from stopwhen.engines.protocol import Conversation, Request
from stopwhen.engines.remote.faults import optional_route
from stopwhen.engines.remote.fields import grammar_fields, parameter_fields, stop_fields
from stopwhen.engines.remote.filters import EchoFilter, StepFilter
from stopwhen.engines.remote.server import Server
from stopwhen.engines.remote.thinking import split_thinking, translate_thinking
from stopwhen.engines.template import Rendered
from stopwhen.errors import unsupported
from stopwhen.threads import in_thread


@dataclass
class Payload:
    """The body of a request, all but for its length.

    Attributes:
        unwanted: What to take out of the stream.
        whole_prompt: A completion's prompt with all of the prefix.
    """

    body: dict[str, Any]
    unwanted: StepFilter
    whole_prompt: str | list[int] = ""


async def payload_of(server: Server, request: Request) -> Payload:
    stops = stop_fields(request, server.dialect)
    request, thinking_apart, closer = await translate_thinking(server, request)
    dialect, prompt, params = server.dialect, request.prompt, request.params
    assert not isinstance(prompt, Rendered)
    if isinstance(prompt, str | Conversation) or dialect.is_stopwhen:
        request = replace(request, generated=())  # The server tokenizes the prefix.
    model, most = params.get("model"), params.get("max_tokens")
    body = {**params.get("passed_on", {}), **server.naming(model), **stops}
    body |= parameter_fields(request, dialect, server.context(model))
    if closer and dialect.revealing:
        body = {**dialect.revealing([closer]), **body}
    # Another stopwhen heals the end of a start itself, and a prompt's logprobs need all of it.
    whole = dialect.is_stopwhen or request.echo
    prefix, space = (request.prefix, "") if whole else split_space(request)
    if grammar := request.grammar:
        start = request.prefix[request.grammar_from :]
        asked: Any = params.get("response_format", {})
        translate = partial(grammar_fields, grammar, dialect, asked, start, space)
        memo = request.memo or Memo()
        async with memo.turn:
            body |= await in_thread(memo.once, (grammar, dialect.title, start, space), translate)
    unwanted = StepFilter(space=bool(space), tokens_left=most if space or most == 0 else None)
    unwanted.closer = closer
    payload = Payload(body, unwanted)
    if isinstance(prompt, Conversation):
        _add_chat(payload, server, prompt.messages, prefix, thinking_apart)
    else:
        await _add_completion(payload, server, replace(request, prefix=prefix), prompt)
    return payload


def _add_chat(
    payload: Payload,
    server: Server,
    messages: Sequence[Mapping[str, Any]],
    prefix: str,
    thinking_apart: bool,
) -> None:
    dialect, body = server.dialect, payload.body
    if not prefix:
        if messages and messages[-1].get("role") == "assistant":
            if dialect.continues_unasked:
                fault = f"{dialect.title} cannot answer a final assistant message"
                raise unsupported("messages", fault)
            if dialect.is_stopwhen:
                body["continue_final_message"] = False
        body["messages"] = messages
        return
    if dialect.continuing is None:
        raise unsupported("start", f"{dialect.title} does not support continuing a message")

    last = {"role": "assistant", "content": prefix}
    body |= {**dialect.continuing, "messages": [*messages, last]}
    if thinking_apart:
        last["reasoning_content"], last["content"], closed = split_thinking(prefix)
    if thinking_apart and dialect.parses_prefill:
        body["continue_final_message"] = "content" if closed else "reasoning_content"
        payload.unwanted.reasoning = EchoFilter(last["reasoning_content"])
        payload.unwanted.thinking_closed = closed
    if dialect.parses_prefill:
        payload.unwanted.text = EchoFilter(last["content"])


async def _add_completion(
    payload: Payload, server: Server, request: Request, prompt: str | Sequence[int]
) -> None:
    dialect, prefix, is_text = server.dialect, request.prefix, isinstance(prompt, str)
    if dialect.is_ollama and not is_text:
        raise unsupported("prompt", f"{dialect.title} takes no token ids; give the prompt as text")
    if request.echo and request.alternatives is not None and not dialect.scores_prompt:
        raise unsupported("echo", f"{dialect.title} does not give the prompt's logprobs")
    if not is_text and not dialect.tokenizing and (prefix or request.echo):
        fault = f"{dialect.title} does not share its tokenizer; give the prompt as text"
        raise unsupported("start" if prefix else "echo", fault)

    if isinstance(prompt, str):
        payload.whole_prompt = prompt + prefix
    elif isinstance(prompt, list) and not prefix:  # All the choices share it.
        payload.whole_prompt = prompt
    else:
        payload.whole_prompt = [*prompt, *await _prefix_tokens(server, request, prompt[-1:])]
    if dialect.is_stopwhen and prefix:
        payload.body |= {"prompt": prompt, "start": prefix}
        payload.unwanted.text = EchoFilter(prefix)
    else:
        payload.body["prompt"] = payload.whole_prompt


async def _prefix_tokens(server: Server, request: Request, before: Sequence[int]) -> list[int]:
    """Tokenize the prefix, keeping the model's own tokens wherever they spell their text.

    Args:
        before: The end of the prompt. Decoded with nothing before them, tokens may lose a space.
    """
    prefix, model = request.prefix, request.params.get("model")

    async def encode(text: str) -> list[int]:
        return await server.tokenize(text, model, add_special=False) if text else []

    async def decode(tokens: Sequence[int]) -> str:
        return await server.detokenize([*before, *tokens], model)

    if request.generated:
        with optional_route():
            lead, tokens, done = await decode([]), list[int](), 0
            for _, end, ids in request.generated:
                # After token healing, the first token also spells the space before it.
                spelt = (await decode(ids)).removeprefix(lead)
                if spelt and prefix.endswith(spelt, done, end):
                    tokens += [*await encode(prefix[done : end - len(spelt)]), *ids]
                    done = end
            tokens += await encode(prefix[done:])
            if await decode(tokens) == lead + prefix:  # SentencePiece adds a space to each part.
                return tokens
    return await encode(prefix)
