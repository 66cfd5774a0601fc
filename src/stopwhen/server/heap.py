"""Returns to the system the memory that large requests have finished with."""

from __future__ import annotations

import asyncio
import ctypes
import gc
import sys
from collections.abc import Callable

import psutil

from stopwhen.server import limits

_DELAY_SECONDS = 1

# glibc keeps what each thread has freed for that thread. Other allocators give it back unasked.
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_malloc_trim = getattr(_libc, "malloc_trim", None)
_M_ARENA_MAX = -8


def share_arenas() -> None:
    """Have new threads use the main arena, which is the only one that can be trimmed in full."""
    if _libc and _malloc_trim:
        _libc.mallopt(_M_ARENA_MAX, 1)


class Heap:
    """Collects garbage by its size, where Python goes by the number of objects.

    A failed request can leave a cycle in a library, of a few objects that hold megabytes.

    Args:
        is_idle: Says whether a collection would stall nobody.
    """

    def __init__(self, is_idle: Callable[[], bool]) -> None:
        self._is_idle = is_idle
        self._process = psutil.Process()
        self._least = self._size()  # since the last collection
        self._trim_is_due = False

    def tidy(self) -> None:
        """Collect now if the process has grown much, and trim within a second."""
        size = self._size()
        if size > self._least + limits.MAX_UNCOLLECTED_BYTES:
            self._collect()
        self._least = min(self._least, size)
        if not self._trim_is_due:
            self._trim_is_due = True
            asyncio.get_running_loop().call_later(_DELAY_SECONDS, self._trim)

    def _trim(self) -> None:
        self._trim_is_due = False
        if self._is_idle():
            self._collect()
        if _malloc_trim:
            asyncio.get_running_loop().run_in_executor(None, _malloc_trim, 0)

    def _collect(self) -> None:
        if gc.isenabled():
            gc.collect()
        self._least = self._size()

    def _size(self) -> int:
        return int(self._process.memory_info().rss)
