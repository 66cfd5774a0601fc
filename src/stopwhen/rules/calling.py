"""Calls to a user's function, plain or async, whose failures end only the reply that made them."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread
from typing import TypeVar

from stopwhen.errors import StopwhenError

Result = TypeVar("Result")
Exceptions = tuple[type[Exception], ...]


def is_async(function: object) -> bool:
    """Whether a function is declared `async`."""
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def call(
    function: Callable[[], object],
    label: str,
    convert: Callable[[object], Result],
    meaning_none: Exceptions = (),
) -> Result | Awaitable[Result]:
    """Call a function and convert its result, which may first have to be awaited.

    Args:
        label: What errors call it.
        meaning_none: The exceptions that count as a result of None.
    """

    def converted(result: object) -> Result:
        with _naming_failures(label, ()):
            return convert(result)

    async def later(pending: Awaitable[object]) -> Result:
        result = None
        with _naming_failures(label, meaning_none):
            result = await pending
        return converted(result)

    result = None
    with _naming_failures(label, meaning_none):
        result = function()
    return later(result) if inspect.isawaitable(result) else converted(result)


@contextmanager
def _naming_failures(label: str, ignored: Exceptions) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # One of ours may be a ValueError too, but is never an answer.
        if isinstance(error, ignored) and not isinstance(error, StopwhenError):
            return
        from asyncio import CancelledError  # It is slow to load for those who never need it.

        # A cancel has to pass, and so has what may be a real Ctrl-C. Anything else would end the
        # thread that serves every request.
        is_ctrl_c = isinstance(error, KeyboardInterrupt) and current_thread() is main_thread()
        if is_ctrl_c or isinstance(error, CancelledError):
            raise
        raise StopwhenError(
            f"{label} raised {type(error).__name__}: {error}", code="stop_function_failed"
        ) from error
