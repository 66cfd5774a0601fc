"""The remote engine, and the course of one request to its server."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any

from stopwhen.engines.control_tokens import CONTROL_TOKEN
from stopwhen.engines.extras import Json
from stopwhen.engines.limits import MAX_MODELS_REMEMBERED, MAX_RETRIES
from stopwhen.engines.memo import Memo
from stopwhen.engines.options import EngineOptions, check_options
from stopwhen.engines.protocol import Conversation, Engine, PromptInfo, Request, Status, Step
from stopwhen.engines.remote import ollama
from stopwhen.engines.remote.bodies import encode_shared
from stopwhen.engines.remote.client import Address, Client
from stopwhen.engines.remote.corrections import corrected, fields_refused
from stopwhen.engines.remote.dialects import ANY_SUPPORTS, DIALECTS, Dialect
from stopwhen.engines.remote.faults import UNAVAILABLE, optional_route
from stopwhen.engines.remote.leftovers import finite
from stopwhen.engines.remote.length import MaxTokens
from stopwhen.engines.remote.logprobs import read_logprobs
from stopwhen.engines.remote.payload import Payload, payload_of
from stopwhen.engines.remote.server import GATEWAY_MARK, PROBE_SECONDS, Server, identify, model_list
from stopwhen.engines.remote.shapes import checked, has_schema
from stopwhen.engines.remote.steps import ChunkReader
from stopwhen.engines.remote.thinking import open_thinking, refuse_unless_closable
from stopwhen.errors import RequestError, StopwhenError
from stopwhen.threads import in_thread

logger = logging.getLogger("stopwhen")

_OPTIONS = ("dialect", "engine_key", "engine_timeout", "opens_thinking", "parallel")
_DEFAULT_TIMEOUT_SECONDS = 300
_FIRST_PAUSE_SECONDS = 0.1
#: A model's name that, as the end of a URL, cannot lead to any other route.
_ONE_SEGMENT = re.compile(r"\w[\w.:@+-]{0,255}", re.ASCII)


class RemoteEngine(Engine):
    """A server with OpenAI's API. One that is not up yet is identified when it is needed."""

    relays = True

    def __init__(self, url: str, model: str | None, options: EngineOptions) -> None:
        check_options(options, "a remote server", _OPTIONS)
        name = options.get("dialect")
        dialect = DIALECTS.get(name.lower()) if name else None
        if name and not dialect:
            raise RequestError(f"{name!r} is not one of {', '.join(DIALECTS)}", param="dialect")
        timeout = options.get("engine_timeout") or _DEFAULT_TIMEOUT_SECONDS
        self._client = Client(Address.parse(url), options.get("engine_key"), timeout)
        self._given = dialect, model
        self._opens_thinking = bool(options.get("opens_thinking"))
        self._server: Server | None = None
        self._running = 0
        self.name, self.supports, self.model = "a remote server", ANY_SUPPORTS, model or ""
        self.concurrency = options.get("parallel") or self.concurrency
        if dialect:
            self._declare(dialect)
        try:
            with ThreadPoolExecutor(1) as thread:  # This thread may be running a loop already.
                thread.submit(asyncio.run, self._identified()).result()
        except StopwhenError as error:
            logger.warning("%s; it will be tried again with each request", error)

    async def _identified(self) -> Server:
        if self._server:
            return self._server
        server = await identify(self._client, *self._given)
        server = replace(server, opens_thinking=self._opens_thinking)
        if not server.is_guess:
            self._server, self.model = server, server.model
            self._declare(server.dialect)
        return server

    @asynccontextmanager
    async def generate(self, request: Request) -> AsyncIterator[AsyncIterator[Step]]:
        server = await self._identified()
        self._running += 1
        try:
            first, rest = await _start(server, request)
            async with aclosing(rest):
                await open_thinking(server, request, first, rest)
                await refuse_unless_closable(server, request, first, rest)
                steps = _Chain(first, rest)
                if has_schema(request):
                    async with aclosing(checked(steps, request, self._client.faults)) as passed:
                        yield passed
                else:
                    yield steps
        except StopwhenError as error:
            if error.status == 404:  # It may have been started again, with another model.
                self._server = None
            raise
        finally:
            self._running -= 1

    async def tokenize(
        self, text: str, *, add_special: bool = False, parse_special: bool = True
    ) -> list[int]:
        server = await self._identified()
        return await server.tokenize(
            text, None, add_special=add_special, parse_special=parse_special
        )

    async def detokenize(self, tokens: Sequence[int]) -> bytes:
        server = await self._identified()
        return (await server.detokenize(tokens, None)).encode()

    async def spell(self, text: str) -> list[tuple[int, bytes]]:
        server = await self._identified()
        if "return_token_ids" not in server.dialect.supports or CONTROL_TOKEN.search(text):
            return []
        with optional_route():
            ids = await server.tokenize(text, None, add_special=False)
            return [(token, b"" if index else text.encode()) for index, token in enumerate(ids)]
        return []

    async def models(self) -> list[str]:
        return [card["id"] for card in (await self.model_list())["data"]]

    async def model_list(self) -> Json:
        await self._identified()
        listed = await model_list(self._client) or {"data": []}
        cards = {card["id"]: card for card in listed["data"]}
        default = {self.model: {"id": self.model}} if self.model else {}
        return {**listed, "data": list((default | cards).values()), GATEWAY_MARK: True}

    async def model_card(self, name: str) -> Json | None:
        if _ONE_SEGMENT.fullmatch(name):
            with optional_route():  # vLLM and llama-server have only the list.
                card = await self._client.ask(f"models/{name}", within=PROBE_SECONDS)
                if isinstance(card, dict) and "id" in card:
                    return dict(finite(card))
        return await super().model_card(name)

    async def relay(self, route: str, body: bytes) -> bytes:
        return await self._client.fetch(route, body)

    async def status(self) -> Status:
        try:
            with optional_route():
                if route := (await self._identified()).dialect.health:
                    await self._client.ask(route, within=PROBE_SECONDS)
                else:
                    await model_list(self._client)
        except StopwhenError as error:
            return Status(self._running, fault=str(error))
        return Status(self._running)

    async def close(self) -> None:
        await self._client.close()

    def _declare(self, dialect: Dialect) -> None:
        self.name, self.supports = dialect.title, dialect.supports
        self.continues_chat = dialect.continuing is not None


async def _start(server: Server, request: Request) -> tuple[list[Step], AsyncGenerator[Step]]:
    """Send a request, and read up to its first token, until which a failure can be retried."""
    payload = await payload_of(server, request)
    echo = await _echo(server, request, payload)
    length = MaxTokens(server, request, payload)
    await length.choose()
    model, retries = payload.body.get("model", ""), 0
    refused = known = server.refuses.get(model, server.dialect.ignores)
    while True:
        body = payload.body | length.fields
        if refused:  # To correct it is to go over every message.
            body = await in_thread(corrected, body, refused)
        steps = _read(server, request, body, payload, echo)
        try:
            first = [await anext(steps)]
            if not (first[0].tokens or first[0].finish):  # Only the prompt has been counted so far.
                first.append(await anext(steps))
        except StopwhenError as error:
            if error.code == UNAVAILABLE and retries < MAX_RETRIES and not error.retry_after:
                await asyncio.sleep(_FIRST_PAUSE_SECONDS * 4**retries)
                retries += 1
            elif more := fields_refused(error, body):
                refused |= more
            elif not await length.correct(error):
                raise
        else:
            if refused != known and len(server.refuses) < MAX_MODELS_REMEMBERED:
                server.refuses[model] = refused
            return first, steps


async def _echo(server: Server, request: Request, payload: Payload) -> PromptInfo:
    """The prompt's text and logprobs. In a stream they would be mixed up with the reply's."""
    prompt = request.prompt
    if not request.echo or isinstance(prompt, Conversation):
        return PromptInfo(0)
    text = None
    if isinstance(prompt, list | tuple):
        text = await server.detokenize(prompt, request.params.get("model"))
    if request.alternatives is None:
        return PromptInfo(0, text=text)
    body = {name: payload.body[name] for name in payload.body.keys() & {"model", "logprobs"}}
    body |= {"prompt": payload.whole_prompt, "echo": True, "max_tokens": 1}
    answer: Any = await server.client.ask("completions", body)
    try:
        count = int(answer["usage"]["prompt_tokens"])
        scores = read_logprobs(answer["choices"][0]["logprobs"], request.alternatives, ())
    except (ValueError, TypeError, LookupError, AttributeError):
        scores, count = [], 1
    if len(scores) < count or scores[0].logprob is not None:
        raise server.client.faults.broken("did not give the prompt's logprobs")
    return PromptInfo(count, text=text, logprobs=scores[:count])


async def _read(
    server: Server, request: Request, body: Json, payload: Payload, echo: PromptInfo
) -> AsyncGenerator[Step]:
    route, translate = "chat/completions" if "messages" in body else "completions", None
    if server.dialect.is_ollama and ollama.needs_own_api(body):
        (route, body), translate = await in_thread(ollama.to_request, body), ollama.to_chunk
    reader = ChunkReader(server, request, payload.unwanted, echo, translate)
    data = await encode_shared(body, request.memo or Memo())
    try:
        async with server.client.stream(route, data) as stream:
            watch = stream.watch
            while not reader.is_done and (block := await stream.receive()):
                try:
                    events = stream.parse(block)
                except ValueError as error:
                    raise server.client.faults.broken(f"sent too much: {error}") from None
                for event in events:
                    steps = reader.read(event)
                    if steps or not reader.is_idle:
                        watch.is_paused = True
                        for step in steps:
                            yield step
                        watch.resume()
            await stream.linger()
    except StopwhenError:
        if reader.finish is None or reader.went_on:  # Else only the usage can have been lost.
            raise
    yield reader.last_step()


class _Chain:
    """The steps that were read ahead, and then the rest, with no generator in their way."""

    def __init__(self, first: list[Step], rest: AsyncIterator[Step]) -> None:
        self._first = first[::-1]
        self._rest = rest

    def __aiter__(self) -> _Chain:
        return self

    def __anext__(self) -> Awaitable[Step]:
        return self._read_ahead() if self._first else self._rest.__anext__()

    async def _read_ahead(self) -> Step:
        return self._first.pop()
