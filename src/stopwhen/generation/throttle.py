"""Back-off from a server's rate limit, shared by all the requests of a batch."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from copy import copy
from functools import partial
from typing import Any, TypeVar, cast

from stopwhen.engines.protocol import Engine, Request, Step
from stopwhen.errors import EngineError, StopwhenError
from stopwhen.generation import limits

logger = logging.getLogger("stopwhen")

_Response = TypeVar("_Response")

#: The pause doubles from the first of these to the second, where the server names none.
_FIRST_GUESS, _LONGEST_GUESS = 1.0, 60.0
_SHORTEST_PAUSE = 0.05
#: Only the first pause is a warning, and any that is long enough to be taken for a hang.
_NOTICEABLE_PAUSE = 10.0
#: What each accepted request adds to the window.
_GROWTH = 0.25


class Throttle:
    """Lets requests through freely until one gets a 429, and then as TCP would (AIMD).

    A refusal pauses all requests and halves the window, the number that may be open at once. The
    refused request is sent again, and those that are accepted widen the window.
    """

    def __init__(self) -> None:
        self._window = math.inf
        self._open = 0
        self._halvings = 0
        self._paused_until = 0.0
        self._waited = 0.0  # The pauses since a request was last accepted.
        self._given_up: tuple[float, StopwhenError] | None = None
        self._queue = asyncio.Lock()
        self._closed_one = asyncio.Event()

    def around(self, engine: Engine) -> Engine:
        """Return the engine, with each of its requests sent through this throttle."""
        return cast(Engine, _Throttled(engine, self))

    @asynccontextmanager
    async def send(
        self, request: Callable[[], AbstractAsyncContextManager[_Response]]
    ) -> AsyncIterator[_Response]:
        """Enter what `request` returns, as often as it takes for the server to accept it."""
        while True:
            async with AsyncExitStack() as stack:
                await self._wait_for_room()
                stack.callback(self._leave)
                halvings = self._halvings
                try:
                    response = await stack.enter_async_context(request())
                except StopwhenError as error:
                    if not _is_rate_limit(error):
                        raise
                    self._back_off(error, is_news=halvings == self._halvings)
                    continue
                self._waited = 0
                if halvings == self._halvings:
                    self._window += _GROWTH
                yield response
                return

    async def _wait_for_room(self) -> None:
        async with self._queue:
            while True:
                if (pause := self._paused_until - time.monotonic()) > 0:
                    await asyncio.sleep(pause)
                elif self._open + 1 > self._window:
                    self._closed_one.clear()
                    await self._closed_one.wait()
                else:
                    break
        if self._given_up and time.monotonic() < self._given_up[0]:
            raise copy(self._given_up[1])  # Each row writes its own text into its error.
        self._open += 1

    def _leave(self) -> None:
        self._open -= 1
        self._closed_one.set()

    def _back_off(self, error: StopwhenError, *, is_news: bool) -> None:
        """Pause, or give up. Requests that were sent before the last halving bring no news."""
        now = time.monotonic()
        guess = min(max(self._waited, _FIRST_GUESS), _LONGEST_GUESS) if is_news else 0
        pause = max(error.retry_after or guess, _SHORTEST_PAUSE)
        longer = max(0, now + pause - max(now, self._paused_until))
        if self._waited + longer > limits.MAX_RATE_LIMIT_SECONDS:
            failure = _gave_up(error)
            self._given_up = now + (error.retry_after or 0), copy(failure)
            raise failure from None
        self._waited += longer
        self._paused_until = max(self._paused_until, now + pause)
        if is_news:
            self._window = max(1, min(self._window, self._open) / 2)
            is_noticed = not self._halvings or pause >= _NOTICEABLE_PAUSE
            level = logging.WARNING if is_noticed else logging.INFO
            logger.log(level, "%s; the batch waits %g s, and slows down", error, pause)
            self._halvings += 1


class _Throttled:
    """A proxy of an engine. A subclass would hide the engine's attributes behind the defaults."""

    def __init__(self, engine: Engine, throttle: Throttle) -> None:
        self._engine = engine
        self._throttle = throttle

    def generate(self, request: Request) -> AbstractAsyncContextManager[AsyncIterator[Step]]:
        return self._throttle.send(partial(self._engine.generate, request))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)


def _is_rate_limit(error: StopwhenError) -> bool:
    # OpenAI also answers 429 to an account with no credit, which no wait puts right.
    is_busy = error.status == 429 and error.code != "insufficient_quota"
    return is_busy or error.retry_after is not None


def _gave_up(error: StopwhenError) -> EngineError:
    asked = f"it asks for a wait of {error.retry_after:g} s, and " if error.retry_after else ""
    return EngineError(
        f"{error.message}; {asked}a batch waits {limits.MAX_RATE_LIMIT_SECONDS:g} s at most "
        "(MAX_RATE_LIMIT_SECONDS)",
        code=error.code,
        status=error.status,
        retry_after=error.retry_after,
    )
