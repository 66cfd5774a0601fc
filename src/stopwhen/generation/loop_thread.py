"""An event loop on a thread of its own, so that blocking code can use one even in a notebook."""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from stopwhen.errors import EngineError, forked

Result = TypeVar("Result")


class LoopThread:
    """Runs coroutines for callers on any other thread of the process that made it."""

    def __init__(self) -> None:
        self._process = os.getpid()
        self._loop = asyncio.new_event_loop()
        self._closed = False
        self._lock = threading.RLock()  # Work is either refused, or is there for `close` to end.
        self._thread = threading.Thread(target=self._serve, name="stopwhen-loop", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Wait for a coroutine's result. If the wait is interrupted, the coroutine is cancelled."""
        if os.getpid() != self._process:
            work.close()
            raise forked()
        with self._lock:
            if self._closed or threading.current_thread() is self._thread:
                work.close()
                blocked = "an async stop function cannot call the LLM that is waiting for it"
                raise EngineError("the engine is closed" if self._closed else blocked)
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise EngineError("the engine was closed") from None
        finally:
            future.cancel()

    def close(self, last: Coroutine[Any, Any, None]) -> None:
        """Run one last coroutine, give the other tasks a moment to end, and stop."""
        if os.getpid() != self._process:  # It is the parent's to close.
            last.close()
            return

        async def wind_down() -> None:
            try:
                await last
            finally:
                if others := asyncio.all_tasks() - {asyncio.current_task()}:
                    await asyncio.wait(others, timeout=1)
                    for task in others:
                        task.cancel()
                    await asyncio.wait(others, timeout=1)  # Their callers have yet to be told.
                self._loop.call_soon(self._loop.stop)

        with self._lock:
            self._closed = True
        asyncio.run_coroutine_threadsafe(wind_down(), self._loop)
        if threading.current_thread() is not self._thread:  # The collector can call from any.
            self._thread.join(timeout=30)

    def _serve(self) -> None:
        self._loop.run_forever()
        self._loop.close()
