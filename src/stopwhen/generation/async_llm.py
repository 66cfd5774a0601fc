"""`AsyncLLM`: the library's way into the one path."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, overload

from typing_extensions import Unpack

from stopwhen.engines import Engine, EngineOptions, open_engine
from stopwhen.errors import RequestError
from stopwhen.generation.batches import Batch, RowParams, is_batch, run_rows
from stopwhen.generation.defaults import Defaults
from stopwhen.generation.generation import Generation
from stopwhen.generation.plan import Planner
from stopwhen.generation.replies import Reply
from stopwhen.generation.streams import AsyncStream
from stopwhen.params import Params, parse_params
from stopwhen.threads import in_thread

Prompt: TypeAlias = str | Sequence[int]
Messages: TypeAlias = str | Sequence[Mapping[str, Any]]
ModelName: TypeAlias = "str | os.PathLike[str] | None"


class AsyncLLM:
    """A model, for async code. Making one loads it, which blocks.

    Args:
        model: A hub repo (`repo:Q4_K_M` picks a file), a folder or a `.gguf`; for a remote engine,
            the name to ask it for.
        engine: `llama.cpp` (the default), `transformers`, or an `http(s)://` or `triton://` URL.
        **options: `parallel`, `context`, `threads`, `gpu_layers`, `mmap`, `speculation`,
            `chat_template`, `tokenizer`, `dialect`, `engine_key`, `engine_timeout` and
            `opens_thinking`, where the engine has a use for them.
    """

    def __init__(
        self,
        model: ModelName = None,
        *,
        engine: str | Engine | None = None,
        **options: Unpack[EngineOptions],
    ) -> None:
        name = None if model is None else os.fspath(model)
        self._engine = engine if isinstance(engine, Engine) else open_engine(name, engine, options)

    @property
    def model(self) -> str:
        """The model's name."""
        return self._engine.model

    @overload
    async def complete(  # type: ignore[overload-overlap]
        self, prompt: Prompt, *, stream: Literal[False] = False, **params: Unpack[Params]
    ) -> Reply: ...
    @overload
    async def complete(
        self, prompt: Prompt, *, stream: Literal[True], **params: Unpack[Params]
    ) -> AsyncStream: ...
    @overload
    async def complete(
        self,
        prompt: Sequence[Prompt],
        *,
        stream: Literal[False] = False,
        row_params: RowParams | None = None,
        **params: Unpack[Params],
    ) -> list[Reply]: ...
    async def complete(
        self,
        prompt: Prompt | Sequence[Prompt],
        *,
        stream: bool = False,
        row_params: RowParams | None = None,
        **params: Unpack[Params],
    ) -> Reply | AsyncStream | list[Reply]:
        """Continue a text, a list of token ids, or each of a list of them.

        Keyword arguments are the HTTP API's parameters. One prompt gives a `Reply` or, with
        `stream`, its chunks, and raises a `StopwhenError` if it fails. A list gives a list, in
        which a failed row has its `error` set. `row_params` has a dict, or None, for each row:
        parameters that replace the call's for that row.
        """
        return await self._answer(prompt, params, row_params, chat=False, stream=stream)

    @overload
    async def chat(  # type: ignore[overload-overlap]
        self, messages: Messages, *, stream: Literal[False] = False, **params: Unpack[Params]
    ) -> Reply: ...
    @overload
    async def chat(
        self, messages: Messages, *, stream: Literal[True], **params: Unpack[Params]
    ) -> AsyncStream: ...
    @overload
    async def chat(
        self,
        messages: Sequence[Messages],
        *,
        stream: Literal[False] = False,
        row_params: RowParams | None = None,
        **params: Unpack[Params],
    ) -> list[Reply]: ...
    async def chat(
        self,
        messages: Messages | Sequence[Messages],
        *,
        stream: bool = False,
        row_params: RowParams | None = None,
        **params: Unpack[Params],
    ) -> Reply | AsyncStream | list[Reply]:
        """Answer a user's message, a list of OpenAI messages, or each of a list of them.

        It is otherwise like `complete`.
        """
        return await self._answer(messages, params, row_params, chat=True, stream=stream)

    async def close(self) -> None:
        """End all requests and free the model."""
        await self._engine.close()

    async def __aenter__(self) -> AsyncLLM:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _answer(
        self,
        given: object,
        keywords: Mapping[str, Any],
        row_params: RowParams | None,
        *,
        chat: bool,
        stream: bool,
    ) -> Reply | AsyncStream | list[Reply]:
        if is_batch(given):
            if stream:
                raise RequestError("takes one prompt, not a list of them", param="stream")
            # Parameters that no row could use are the call's fault, and are raised once.
            batch = await self._batch(await in_thread(lambda: Defaults(keywords, chat=chat)))
            return await run_rows(batch, given, row_params)
        if row_params is not None:
            raise RequestError("takes a list of prompts, and this is one", param="row_params")
        params = await in_thread(lambda: parse_params(keywords, chat=chat))
        arrived = time.monotonic()
        plan = await in_thread(lambda: Planner(self._engine, params, chat=chat).plan(given))
        generation = await Generation.start(self._engine, [plan], arrived)
        if stream:
            return AsyncStream(generation)
        reply = await generation.reply()
        if reply.error:
            raise reply.error
        return reply

    async def _batch(self, defaults: Defaults) -> Batch:
        return await in_thread(Batch, self._engine, defaults)
