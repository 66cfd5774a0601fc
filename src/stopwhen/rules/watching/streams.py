"""`watch`: a rule applied to somebody else's stream."""

from __future__ import annotations

import inspect
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Generator,
    Iterable,
    Iterator,
    Mapping,
)
from typing import Any, overload

from stopwhen.errors import RequestError, StopwhenError
from stopwhen.formats import THINK, Piece, Splitter
from stopwhen.rules.base import RuleLike
from stopwhen.rules.watching.queries import Query
from stopwhen.rules.watching.reader import Reader
from stopwhen.rules.watching.watcher import Watching, watchable


@overload
def watch(
    stream: AsyncIterable[Any], rule: RuleLike, *, start: str = "", min_tokens: int = 0
) -> AsyncWatched: ...
@overload
def watch(
    stream: Iterable[Any], rule: RuleLike, *, start: str = "", min_tokens: int = 0
) -> Watched: ...
def watch(
    stream: Iterable[Any] | AsyncIterable[Any],
    rule: RuleLike,
    *,
    start: str = "",
    min_tokens: int = 0,
) -> Watched | AsyncWatched:
    """Iterate over a stream's text until a rule fires, and close the stream then.

    The result is iterated as `stream` is, with `for` or `async for`. It has `stopped_by` and
    `finish_reason`, and is a context manager, for a loop that may be left early.

    Args:
        stream: Strings, or the OpenAI SDK's chat or completion chunks. Each counts as a token.
            A chat's thinking is read by the rules whose `scope` covers it, and is not yielded.
        rule: What to stop on.
        start: Text that came before the stream, as in `Watcher`.
        min_tokens: How many pieces cannot end it.
    """
    checked = watchable(rule, can_await=isinstance(stream, AsyncIterable), min_tokens=min_tokens)
    reader = Reader(checked, start=start, min_tokens=min_tokens)
    if isinstance(stream, AsyncIterable):
        return AsyncWatched(stream, reader)
    return Watched(stream, reader)


class Watched(Watching, Iterator[str]):
    """The safe text of a stream."""

    def __init__(self, stream: Iterable[Any], reader: Reader) -> None:
        self._reader = reader
        self._source = _Source(stream, iter(stream))
        # A generator, so that the source is closed when a loop is left and this is dropped.
        self._texts = _texts(self._source, reader)

    def __next__(self) -> str:
        return next(self._texts)

    def close(self) -> None:
        """Stop reading, and close the source."""
        self._texts.close()
        self._source.close()

    def __enter__(self) -> Watched:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncWatched(Watching, AsyncIterator[str]):
    """The safe text of an asynchronous stream."""

    def __init__(self, stream: AsyncIterable[Any], reader: Reader) -> None:
        self._reader = reader
        self._source = _Source(stream, aiter(stream))
        self._texts = _async_texts(self._source, reader)

    async def __anext__(self) -> str:
        return await anext(self._texts)

    async def aclose(self) -> None:
        """Stop reading, and close the source."""
        await self._texts.aclose()
        await self._source.aclose()

    async def __aenter__(self) -> AsyncWatched:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _Source:
    """A stream and its iterator, either of which may hold the connection. Each is closed once."""

    def __init__(self, stream: object, items: Any) -> None:
        self.items = items
        owners = [stream] if items is stream else [stream, items]
        methods = (getattr(one, "aclose", None) or getattr(one, "close", None) for one in owners)
        self._closers = [method for method in methods if method]

    def close(self) -> None:
        while self._closers:
            self._closers.pop()()

    async def aclose(self) -> None:
        while self._closers:
            if inspect.isawaitable(closing := self._closers.pop()()):
                await closing


# Both close the source before they yield the last text, so that the model does not go on while
# the caller is busy with it.


def _texts(source: _Source, reader: Reader) -> Generator[str, None, None]:
    items = _ItemReader(reader)
    try:
        for item in source.items:
            for query in items.read(item):
                query.run()
            if reader.hit:
                break
            if text := reader.take("answer"):
                yield text
        for query in items.finish():
            query.run()
    except StopwhenError as error:
        error.text = error.text or reader.text()
        raise
    finally:
        source.close()
    if text := reader.take("answer"):
        yield text


async def _async_texts(source: _Source, reader: Reader) -> AsyncGenerator[str, None]:
    items = _ItemReader(reader)
    try:
        async for item in source.items:
            for query in items.read(item):
                await query.run_async()
            if reader.hit:
                break
            if text := reader.take("answer"):
                yield text
        for query in items.finish():
            await query.run_async()
    except StopwhenError as error:
        error.text = error.text or reader.text()
        raise
    finally:
        await source.aclose()
    if text := reader.take("answer"):
        yield text


class _ItemReader:
    """Reads strings, and OpenAI chunks as SDK objects or dicts. Only a chat has thinking."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._splitter = Splitter(THINK, "answer" if reader.text() else "opening")

    def read(self, item: object) -> Iterable[Query]:
        """A chunk without text, such as the role or the usage, is no token. Nor is None."""
        self._reader.source = item
        if isinstance(item, str):
            return self._reader.read([Piece("answer", item)])
        choice = _only_choice(item)
        delta, scores = _field(choice, "delta"), _field(choice, "logprobs")
        reasoning = _field(delta, "reasoning_content") or _field(delta, "reasoning") or ""
        text = _field(delta, "content") or _field(choice, "text") or ""
        if not (reasoning or text):
            return ()
        logprobs = _field(scores, "token_logprobs") or [
            _field(token, "logprob") for token in _field(scores, "content") or ()
        ]
        if delta is None:
            return self._reader.read([Piece("answer", text)], None, logprobs)
        pieces = self._splitter.feed(text, reasoning=reasoning, token=True)
        return self._reader.read(pieces, None, logprobs)

    def finish(self) -> Iterator[Query]:
        yield from self._reader.read(self._splitter.flush(), ())
        yield from self._reader.finish()


def _only_choice(item: object) -> object:
    choices = _field(item, "choices")
    if item is not None and choices is None and _field(item, "usage") is None:
        raise RequestError(
            f"must yield strings or OpenAI chat or completion chunks, not {type(item).__name__}; "
            "pass a generator of the text instead",
            param="stream",
        )
    if choices and (len(choices) > 1 or _field(choices[0], "index")):
        raise RequestError(
            "has several choices, and closing it would end them all; ask for n=1, or give each "
            "choice a Watcher",
            param="stream",
        )
    return choices[0] if choices else None


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
