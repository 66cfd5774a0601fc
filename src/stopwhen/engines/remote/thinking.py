"""Continues a reply that has thinking in it, in the markers of the server's own model.

A chat's prefix comes with `THINK`'s markers, whatever the model's are: a server that parses the
thinking does not send them.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple, TypeVar

from stopwhen.engines.protocol import Conversation, Request, Step
from stopwhen.engines.remote import ollama
from stopwhen.engines.remote.corrections import corrected
from stopwhen.engines.remote.faults import is_unanswered, optional_route
from stopwhen.engines.remote.server import Server
from stopwhen.errors import RequestError, StopwhenError, unsupported
from stopwhen.formats import THINK, Piece, Splitter, Thinking, place_after
from stopwhen.formats.thinking import speaks_of_thinking, thinking_of
from stopwhen.params import is_neutral
from stopwhen.rules.options import closes_thinking
from stopwhen.transcript import TokenSpan

Answer = TypeVar("Answer")

_SAMPLE = "SAMPLE-TEXT"


class Continuation(NamedTuple):
    """A request whose prefix is in the server's markers.

    Attributes:
        apart: Whether its thinking goes in a field of the message instead.
        closer: What will end that thinking in the server's text, if it has to be looked for here.
    """

    request: Request
    apart: bool = False
    closer: str = ""


async def translate_thinking(server: Server, request: Request) -> Continuation:
    dialect, given = server.dialect, request
    pieces = _pieces(request.prefix) if isinstance(request.prompt, Conversation) else []
    thinks = bool(pieces) and pieces[0].kind == "opener"
    if not (thinks or (pieces and dialect.appends_prefill)):
        return Continuation(request)
    markers, has_field = await _thinking_format(server, request)
    if has_field and dialect.parses_prefill:
        return Continuation(request, apart=True)
    writes_think = server.base(request.params.get("model")) in server.writes_think
    if writes_think:
        markers = THINK
    is_known = bool(markers or not has_field)
    if not (is_known or dialect.is_ollama):
        raise _unknown_markers(server, _source(request))
    markers = markers or THINK
    is_open = thinks and all(piece.kind != "closer" for piece in pieces)
    has_markers = writes_think or request.params.get("start", "").lstrip().startswith(THINK.opener)
    closer = markers.closer if is_open and not (markers == THINK and has_markers) else ""
    if thinks and markers != THINK:
        request = _with_markers(request, pieces, markers)

    if dialect.is_ollama and not (is_known and _is_plain(request)):
        await _refuse_unless_left_open(server, given, markers)
        return Continuation(given, apart=True, closer=closer)
    request = await _as_completion(server, request, markers, thinks=thinks)
    if isinstance(request.prompt, Conversation):
        return Continuation(request)
    return Continuation(request, closer=closer)


async def open_thinking(
    server: Server, request: Request, first: list[Step], rest: AsyncIterator[Step]
) -> None:
    """Put at the front of `first` the opener that the server's template has written, if it has."""
    is_new_message = isinstance(request.prompt, Conversation) and not request.prefix
    # Under a grammar, a server that does not parse the thinking leaves no room for it.
    may_think = is_new_message and _is_opened(server, request) and not request.grammar
    if may_think and not await _opens(THINK, first, rest) and not first[-1].calls:
        first.insert(0, Step(THINK.opener + THINK.before))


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
    if not (is_new_message and (has_budget or closes_thinking(params.get("stop_when")))):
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
    if dialect.is_ollama:
        return await _render_on_ollama(server, request, body["messages"])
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


async def _as_completion(
    server: Server, request: Request, markers: Thinking, *, thinks: bool
) -> Request:
    """Turn the chat into a completion, if nothing is lost, and fit the prefix to its prompt.

    Templates tend to drop or move the thinking of a message that is to be continued.
    """
    dialect, params = server.dialect, request.params
    assert isinstance(request.prompt, Conversation)
    if dialect.is_ollama:
        text = await _render_on_ollama(server, request, request.prompt.messages)
        return replace(_fitted(request, text, markers), prompt=text)
    is_plain = _is_plain(request) and not params.get("reasoning_effort")
    if not (dialect.appends_prefill or (dialect.tokenizes_chats and is_plain)):
        return request
    tokens, ending = None, markers.opener + markers.before if _is_opened(server, request) else ""
    with optional_route():
        tokens, ending = await _tokenize_chat(server, request) or (None, ending)
    fitted = _fitted(request, ending, markers)
    if tokens and is_plain and (thinks or fitted is not request):
        return replace(fitted, prompt=tokens)
    return fitted if dialect.appends_prefill else request


async def _tokenize_chat(server: Server, request: Request) -> tuple[list[int], str] | None:
    """The tokens of a chat's prompt, and the text of its end."""
    assert isinstance(request.prompt, Conversation)
    params, model = request.params, request.params.get("model")
    body = server.naming(model) | {"messages": request.prompt.messages}
    body["chat_template_kwargs"] = params.get("chat_template_kwargs")
    if effort := params.get("reasoning_effort"):
        body["reasoning_effort"] = effort
    question = server.ask("/tokenize", body, "tokens", list)
    # Only SGLang's later versions take messages there.
    tokens = await (question if server.dialect.tokenizes_chats else _if_answered(question))
    return (tokens, await server.detokenize(tokens[-32:], model)) if tokens else None


def _fitted(request: Request, prompt: str, markers: Thinking) -> Request:
    """Make the prefix mean the same after a prompt whose template has opened the thinking."""
    if place_after(prompt, markers) != "reasoning":
        return request
    rest = request.prefix.lstrip()
    if not rest.startswith(markers.opener):
        closing = markers.closing
        closed = _edited(request, 0, 0, closing)
        return replace(closed, grammar_from=request.grammar_from + len(closing))
    opened = prompt[prompt.rindex(markers.opener) :]
    rest = rest.removeprefix(opened if rest.startswith(opened) else markers.opener)
    return _edited(request, 0, len(request.prefix) - len(rest), "")


def _is_plain(request: Request) -> bool:
    """Whether a chat is all text, and has no tool calls for the server to parse."""
    assert isinstance(request.prompt, Conversation)
    contents = (message.get("content") for message in request.prompt.messages)
    parts = (part for content in contents if isinstance(content, list) for part in content)
    is_text = all(isinstance(part, Mapping) and part.get("type") == "text" for part in parts)
    return is_text and not request.params.get("tools")


def _is_opened(server: Server, request: Request) -> bool:
    """Whether the operator says that the template opens the thinking, and it is not turned off."""
    variables = request.params.get("chat_template_kwargs", {})
    is_off = False in (variables.get("enable_thinking"), variables.get("thinking"))
    return server.opens_thinking and not is_off and request.params.get("reasoning_effort") != "none"


async def _render_on_ollama(
    server: Server, request: Request, messages: Sequence[Mapping[str, Any]]
) -> str:
    params = request.params
    body = {**params.get("passed_on", {}), **server.naming(params.get("model"))}
    body |= {"messages": messages, "reasoning_effort": params.get("reasoning_effort")}
    if params.get("tools") and params.get("tool_choice") != "none":
        body["tools"] = params["tools"]
    if (
        text := await ollama.render(server.client, corrected(body, server.dialect.ignores))
    ) is None:
        fault = "this version of Ollama does not show its prompts, so cannot continue a message"
        raise unsupported(_source(request), fault)
    return text


async def _refuse_unless_left_open(server: Server, request: Request, markers: Thinking) -> None:
    """Ollama continues a final message of a chat only if the model's template does not end it."""
    assert isinstance(request.prompt, Conversation)
    thinking, answer, closed = split_thinking(request.prefix)
    last = {"role": "assistant", "content": answer, "reasoning": thinking}
    text = await _render_on_ollama(server, request, [*request.prompt.messages, last])
    if not text.rstrip().endswith(
        answer.strip() or (markers.closer if closed else thinking.strip())
    ):
        fault = "this model's template on Ollama cannot continue a message with tools or pictures"
        raise unsupported(_source(request), fault)


def _source(request: Request) -> str:
    return "start" if request.params.get("start") else "messages"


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
