"""Calls that code without I/O hands to its driver, because they may block or have to be awaited."""

from __future__ import annotations

import contextvars
import inspect
import os
from collections.abc import Awaitable, Callable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

from stopwhen.errors import RequestError
from stopwhen.rules.limits import MAX_FUNCTION_THREADS

if TYPE_CHECKING:
    from concurrent.futures import Executor


class Query(NamedTuple):
    """A call, such as a stop function's. Run it before asking its source for more."""

    call: Callable[[], object]
    may_block: Callable[[], bool]
    answer: Callable[[Any], object]

    def run(self) -> None:
        """Make the call on this thread."""
        verdict = self.call()
        if _is_pending(verdict):
            if inspect.iscoroutine(verdict):
                verdict.close()
            raise cannot_await("that returned an awaitable")
        self.answer(verdict)

    async def run_async(self) -> None:
        """Make the call without holding up the event loop."""
        if self.may_block():
            import asyncio  # Already loaded by now, and slow to load for those who never need it.

            loop, context = asyncio.get_running_loop(), contextvars.copy_context()
            verdict = await loop.run_in_executor(function_threads(), context.run, self.call)
        else:
            verdict = self.call()
        self.answer(await verdict if _is_pending(verdict) else verdict)


def _is_pending(verdict: object) -> TypeGuard[Awaitable[object]]:
    return not isinstance(verdict, bool) and inspect.isawaitable(verdict)


#: Asks for nothing, where the next thing to do is to ask for more.
READ_ON = Query(lambda: True, lambda: False, lambda _: None)


def cannot_await(label: str) -> RequestError:
    return RequestError(
        f"the stop function {label} is async, and nothing can await it here; "
        "make it a plain function, or use LLM, AsyncLLM or watch on an async stream",
        param="stop_when",
    )


@cache
def function_threads() -> Executor:
    from concurrent.futures import ThreadPoolExecutor

    # The loop's own pool is a few threads wide, so slow functions would make fast ones queue.
    # This one starts a thread only when none is idle.
    return ThreadPoolExecutor(MAX_FUNCTION_THREADS, thread_name_prefix="stopwhen-function")


if hasattr(os, "register_at_fork"):  # A child would wait for threads that it does not have.
    os.register_at_fork(after_in_child=function_threads.cache_clear)
