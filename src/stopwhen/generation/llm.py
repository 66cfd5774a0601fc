"""`LLM`: a thin, blocking shell over `AsyncLLM`."""

from __future__ import annotations

import weakref
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any, Literal, overload

from typing_extensions import Unpack

from stopwhen.engines import Engine, EngineOptions
from stopwhen.generation.async_llm import AsyncLLM, Messages, ModelName, Prompt
from stopwhen.generation.batches import RowParams
from stopwhen.generation.loop_thread import LoopThread, Result
from stopwhen.generation.replies import Reply
from stopwhen.generation.streams import AsyncStream, Stream
from stopwhen.params import Params


class LLM:
    """A model. Any number of threads may use it at once, and their requests are batched.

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
        self._inner = inner = AsyncLLM(model, engine=engine, **options)
        self._thread = thread = LoopThread()
        self._close = weakref.finalize(self, lambda: thread.close(inner.close()))

    @property
    def model(self) -> str:
        """The model's name."""
        return self._inner.model

    @overload
    def complete(  # type: ignore[overload-overlap]
        self, prompt: Prompt, *, stream: Literal[False] = False, **params: Unpack[Params]
    ) -> Reply: ...
    @overload
    def complete(
        self, prompt: Prompt, *, stream: Literal[True], **params: Unpack[Params]
    ) -> Stream: ...
    @overload
    def complete(
        self,
        prompt: Sequence[Prompt],
        *,
        stream: Literal[False] = False,
        row_params: RowParams | None = None,
        **params: Unpack[Params],
    ) -> list[Reply]: ...
    def complete(
        self,
        prompt: Prompt | Sequence[Prompt],
        *,
        stream: bool = False,
        row_params: RowParams | None = None,
        **params: Unpack[Params],
    ) -> Reply | Stream | list[Reply]:
        """Continue a text, a list of token ids, or each of a list of them.

        Keyword arguments are the HTTP API's parameters. One prompt gives a `Reply` or, with
        `stream`, its chunks, and raises a `StopwhenError` if it fails. A list gives a list, in
        which a failed row has its `error` set. `row_params` has a dict, or None, for each row:
        parameters that replace the call's for that row.
        """
        return self._answer(prompt, params, row_params, chat=False, stream=stream)

    @overload
    def chat(  # type: ignore[overload-overlap]
        self, messages: Messages, *, stream: Literal[False] = False, **params: Unpack[Params]
    ) -> Reply: ...
    @overload
    def chat(
        self, messages: Messages, *, stream: Literal[True], **params: Unpack[Params]
    ) -> Stream: ...
    @overload
    def chat(
        self,
        messages: Sequence[Messages],
        *,
        stream: Literal[False] = False,
        row_params: RowParams | None = None,
        **params: Unpack[Params],
    ) -> list[Reply]: ...
    def chat(
        self,
        messages: Messages | Sequence[Messages],
        *,
        stream: bool = False,
        row_params: RowParams | None = None,
        **params: Unpack[Params],
    ) -> Reply | Stream | list[Reply]:
        """Answer a user's message, a list of OpenAI messages, or each of a list of them.

        It is otherwise like `complete`.
        """
        return self._answer(messages, params, row_params, chat=True, stream=stream)

    def close(self) -> None:
        """End all requests and free the model."""
        self._close()

    def __enter__(self) -> LLM:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(
        self,
        given: object,
        keywords: Mapping[str, Any],
        row_params: RowParams | None,
        *,
        chat: bool,
        stream: bool,
    ) -> Reply | Stream | list[Reply]:
        result = self._run(
            self._inner._answer(given, keywords, row_params, chat=chat, stream=stream)
        )
        return Stream(result, self._run) if isinstance(result, AsyncStream) else result

    def _run(self, work: Coroutine[Any, Any, Result]) -> Result:
        """A stream calls this rather than the loop thread, and so keeps the model open."""
        return self._thread.run(work)
