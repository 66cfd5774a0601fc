"""One request to a server, from its body to its last step."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

from stopwhen.engines.protocol import Conversation, PromptInfo, Request, Step
from stopwhen.engines.remote.client import Stream
from stopwhen.engines.remote.draft import Draft, draft_of
from stopwhen.engines.remote.faults import UNAVAILABLE
from stopwhen.engines.remote.length import Length
from stopwhen.engines.remote.limits import MAX_RETRIES
from stopwhen.engines.remote.logprobs import read_logprobs
from stopwhen.engines.remote.server import Server
from stopwhen.engines.remote.steps import Decoder
from stopwhen.engines.remote.thinking import past_the_template
from stopwhen.errors import StopwhenError

_FIRST_PAUSE_SECONDS = 0.1


class Exchange:
    """`open` it, read the steps that that returns, and `close` it whatever happened."""

    def __init__(self, server: Server, request: Request) -> None:
        self._server = server
        self._request = request
        self._stream: Stream | None = None

    async def open(self) -> AsyncGenerator[Step]:
        """Send the request, and wait for its first token, until which a failure can be retried."""
        self._request = await past_the_template(self._server, self._request)
        draft = await draft_of(self._server, self._request)
        echo = await self._echo(draft)
        length = Length(self._server, self._request, draft)
        await length.choose()
        retries = 0
        while True:
            try:
                return await self._attempt(draft, length.fields, echo)
            except StopwhenError as error:
                self.close()
                if error.code == UNAVAILABLE and retries < MAX_RETRIES:
                    await asyncio.sleep(_FIRST_PAUSE_SECONDS * 4**retries)
                    retries += 1
                elif not await length.correct(error):
                    raise

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    async def _attempt(
        self, draft: Draft, length: dict[str, int], echo: PromptInfo
    ) -> AsyncGenerator[Step]:
        client, dialect = self._server.client, self._server.dialect
        chat = isinstance(self._request.prompt, Conversation)
        route = "chat/completions" if chat else "completions"
        self._stream = await client.stream(route, draft.body | length)
        decoder = Decoder(self._request, dialect, client.faults, draft.surplus, echo)
        steps = _read(self._stream, decoder)
        first = await anext(steps)
        if not (first.tokens or first.finish):  # Only the prompt has been counted so far.
            return _chain([first, await anext(steps)], steps)
        return _chain([first], steps)

    async def _echo(self, draft: Draft) -> PromptInfo:
        """The prompt's text and logprobs. In a stream they would be mixed up with the reply's."""
        request, prompt = self._request, self._request.prompt
        if not request.echo or isinstance(prompt, Conversation):
            return PromptInfo(0)
        text = None
        if isinstance(prompt, list | tuple):
            text = await self._server.detokenize(prompt, request.params.get("model"))
        if request.alternatives is None:
            return PromptInfo(0, text=text)
        body = draft.only("model", "logprobs")
        body |= {"prompt": draft.whole_prompt, "echo": True, "max_tokens": 1}
        answer: Any = await self._server.client.ask("completions", body)
        try:
            count = int(answer["usage"]["prompt_tokens"])
            scores = read_logprobs(answer["choices"][0]["logprobs"], request.alternatives, ())
        except (ValueError, TypeError, LookupError, AttributeError):
            scores, count = [], 1
        if len(scores) < count or scores[0].logprob is not None:
            raise self._server.client.faults.broken("did not give the prompt's logprobs")
        return PromptInfo(count, text=text, logprobs=scores[:count])


async def _read(stream: Stream, decoder: Decoder) -> AsyncGenerator[Step]:
    try:
        while not decoder.done and (events := await stream.read()):
            for event in events:
                for step in decoder.read(event):
                    yield step
    except StopwhenError:
        if decoder.finish is None:  # After that, no more than the usage can have been lost.
            raise
    last = decoder.last_step()
    await stream.linger()
    yield last


async def _chain(first: list[Step], rest: AsyncGenerator[Step]) -> AsyncGenerator[Step]:
    for step in first:
        yield step
    async for step in rest:
        yield step
