"""Continues a reply that has thinking in it, in the markers of the server's own model.

A chat's prefix comes with `THINK`'s markers, whatever the model's are: a server that parses the
thinking does not send them.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable
from dataclasses import replace
from itertools import count
from typing import TypeVar

from stopwhen.engines.protocol import Conversation, Request, Step
from stopwhen.engines.remote.faults import is_unanswered, optional_route
from stopwhen.engines.remote.server import Server
from stopwhen.errors import RequestError, StopwhenError, unsupported
from stopwhen.formats import THINK, Piece, Splitter, Thinking, place_after
from stopwhen.formats.thinking import speaks_of_thinking, thinking_of
from stopwhen.params import is_neutral
from stopwhen.rules.base import can_recover
from stopwhen.transcript import TokenSpan

Answer = TypeVar("Answer")

_SAMPLE = "SAMPLE-TEXT"


async def translate_thinking(server: Server, request: Request) -> tuple[Request, bool]:
    """The request in the server's markers, and whether the thinking goes in a field instead."""
    pieces = _pieces(request.prefix) if isinstance(request.prompt, Conversation) else []
    if not (pieces and pieces[0].kind == "opener"):
        return request, False
    markers, has_field = await _thinking_format(server, request)
    if has_field and server.dialect.parses_prefill:
        return request, True
    if server.base(request.params.get("model")) in server.writes_think:
        markers = THINK
    if markers is None and has_field:
        raise _unknown_markers(server, "start" if request.params.get("start") else "messages")
    if markers not in (None, THINK):
        request = _with_markers(request, pieces, markers)
    with optional_route():
        request = await _as_completion(server, request, markers or THINK)
    return request, False


def split_thinking(prefix: str) -> tuple[str, str, bool]:
    """A prefix's thinking and its answer, and whether the thinking has ended."""
    pieces = _pieces(prefix)
    thinking = "".join(piece.text for piece in pieces if piece.kind == "reasoning")
    answer = "".join(piece.text for piece in pieces if piece.kind == "answer")
    return thinking, answer, any(piece.kind == "closer" for piece in pieces)


async def refuse_unless_closable(
    server: Server, request: Request, first: list[Step], rest: AsyncIterator[Step]
) -> None:
    """Refuse a budget, or a rule that recovers, if the reply opens thinking that cannot be closed.

    Steps are moved from `rest` to `first` until that shows.
    """
    params = request.params
    has_budget = not is_neutral("thinking_budget", params)
    is_new_message = isinstance(request.prompt, Conversation) and not request.prefix
    if not (is_new_message and (has_budget or can_recover(params.get("stop_when")))):
        return
    thinks, model = await _opens(THINK, first, rest), server.base(params.get("model"))
    if any(step.reasoning for step in first):
        server.writes_think.discard(model)
        markers, has_field = await _thinking_format(server, request)
        if not (markers or (has_field and server.dialect.parses_prefill)):
            raise _unknown_markers(server, "thinking_budget" if has_budget else "stop_when")
    elif thinks:
        server.writes_think.add(model)
    elif has_budget:
        markers, _ = await _thinking_format(server, request)
        if markers and await _opens(markers, first, rest):
            fault = f"{server.dialect.title} leaves {markers.opener} in the answer"
            raise unsupported("thinking_budget", f"{fault}; start it with its reasoning parser on")


async def _opens(markers: Thinking, first: list[Step], rest: AsyncIterator[Step]) -> bool:
    """Whether the reply begins with thinking, parsed by the server or in these markers."""
    splitter, pieces = Splitter(markers, "opening"), list[Piece]()
    for index in count():
        if index == len(first):
            first.append(await anext(rest))
        step = first[index]
        if (
            (pieces := splitter.feed(step.text, reasoning=step.reasoning))
            or step.calls
            or step.finish
        ):
            break
    return any(piece.kind == "opener" for piece in pieces)


async def _thinking_format(server: Server, request: Request) -> tuple[Thinking | None, bool]:
    """The model's markers if they can be told, and whether its template has a field for thinking.

    As on a local engine, a template that says nothing of thinking is taken to mean `THINK`. So is
    a server that shares neither its template nor its tokenizer.
    """
    shown = await _if_answered(_render_sample(server, request)) or ""
    has_field = _SAMPLE in shown
    if server.dialect.parses_prefill and not has_field:
        shown += await _if_answered(server.ask("/props", None, "chat_template", str)) or ""
    if markers := thinking_of(shown):
        return markers, has_field
    # Another stopwhen that shows no template either has no markers, or translates these itself.
    if (shown or server.dialect.is_stopwhen) and not (has_field or speaks_of_thinking(shown)):
        return THINK, False
    model = request.params.get("model")
    tokens = await _if_answered(server.tokenize(THINK.closer, model, add_special=False))
    is_think = len(tokens) == 1 if tokens else not shown
    return THINK if is_think else None, has_field


async def _render_sample(server: Server, request: Request) -> str:
    """What the server's template makes of a message that has thinking."""
    dialect, model = server.dialect, request.params.get("model")
    last = {"role": "assistant", "content": "!", "reasoning_content": _SAMPLE}
    body = server.naming(model) | {"messages": [{"role": "user", "content": "?"}, last]}
    if variables := request.params.get("chat_template_kwargs"):
        body["chat_template_kwargs"] = variables
    if dialect.tokenizes_chats:
        last["reasoning"] = _SAMPLE  # vLLM's newer name for it
        return await server.detokenize(await server.ask("/tokenize", body, "tokens", list), model)
    if dialect.applies_template and dialect.continuing:
        return await server.ask("/apply-template", {**body, **dialect.continuing}, "prompt", str)
    return ""


async def _if_answered(question: Awaitable[Answer]) -> Answer | None:
    """None if the server lacks the route, or its template fails on the question."""
    try:
        return await question
    except StopwhenError as error:
        if is_unanswered(error):
            raise
        return None


async def _as_completion(server: Server, request: Request, markers: Thinking) -> Request:
    """Turn the chat into a completion of its tokens, if nothing is lost by that.

    Templates tend to drop or move the thinking of a message that is to be continued.
    """
    prompt, params, model = request.prompt, request.params, request.params.get("model")
    assert isinstance(prompt, Conversation)
    if (
        not server.dialect.tokenizes_chats
        or params.get("tools")
        or params.get("reasoning_effort")
        or any(isinstance(message.get("content"), list) for message in prompt.messages)
    ):
        return request
    body = server.naming(model) | {"messages": prompt.messages}
    body["chat_template_kwargs"] = params.get("chat_template_kwargs")
    tokens = await server.ask("/tokenize", body, "tokens", list)
    ending = await server.detokenize(tokens[-32:], model)
    if place_after(ending, markers) == "reasoning":  # The template has opened the thinking itself.
        opened = ending[ending.rindex(markers.opener) :]
        rest = request.prefix.lstrip()
        rest = rest.removeprefix(opened if rest.startswith(opened) else markers.opener)
        request = _edited(request, 0, len(request.prefix) - len(rest), "")
    return replace(request, prompt=tokens)


def _with_markers(request: Request, pieces: list[Piece], markers: Thinking) -> Request:
    """Replace `THINK`'s markers, and the white space that goes with them."""
    prefix, end = request.prefix, 0
    for piece in pieces:
        end += len(piece.text)
        if piece.kind == "closer":
            start = len(prefix[:end].removesuffix(THINK.closer).removesuffix(THINK.before))
            rest = prefix[end:].removeprefix(THINK.after)
            request = _edited(request, start, len(prefix) - len(rest), markers.closing)
    rest = request.prefix[len(pieces[0].text) :].removeprefix(THINK.before)
    return _edited(request, 0, len(request.prefix) - len(rest), markers.opener + markers.before)


def _edited(request: Request, start: int, end: int, text: str) -> Request:
    """Put `text` in the place of a stretch of the prefix, and move the offsets that follow."""

    def moved(offset: int) -> int:
        return offset if offset <= start else max(offset - end, 0) + start + len(text)

    return replace(
        request,
        prefix=request.prefix[:start] + text + request.prefix[end:],
        generated=[TokenSpan(moved(a), moved(b), ids) for a, b, ids in request.generated],
        grammar_from=moved(request.grammar_from),
    )


def _pieces(prefix: str) -> list[Piece]:
    splitter = Splitter(THINK, "opening")
    return splitter.feed(prefix) + splitter.flush()


def _unknown_markers(server: Server, param: str) -> RequestError:
    fault = f"{server.dialect.title} does not show the markers of this model's thinking"
    return unsupported(param, f"{fault}, so that cannot be closed or continued")
