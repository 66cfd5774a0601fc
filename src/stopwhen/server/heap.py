"""Returns to the system the memory that large requests have freed."""

from __future__ import annotations

import asyncio
import ctypes
import gc
import sys
from collections.abc import Callable

_DELAY_SECONDS = 1

# glibc keeps what each thread has freed for that thread. Other allocators give it back unasked.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


class Heap:
    """Trims the heap shortly after it is asked to, and so at most once a second.

    Args:
        is_idle: Says whether a collection would stall nobody.
    """

    def __init__(self, is_idle: Callable[[], bool]) -> None:
        self._is_idle = is_idle
        self._is_due = False

    def trim_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_later(_DELAY_SECONDS, self._trim)

    def _trim(self) -> None:
        self._is_due = False
        if self._is_idle() and gc.isenabled():
            gc.collect()
        if _malloc_trim:
            asyncio.get_running_loop().run_in_executor(None, _malloc_trim, 0)
