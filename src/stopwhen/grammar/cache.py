"""An LRU cache of what is costly to make."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from stopwhen.grammar.turns import acquire

Value = TypeVar("Value")


class Cache(Generic[Value]):
    """Unlike `functools.lru_cache`, it makes a value once however many threads ask together.

    If the one that is making it fails, or is abandoned, the next takes over.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: dict[Hashable, tuple[threading.Lock, list[Value]]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        with self._lock:
            entry = self._entries.pop(key, None) or (threading.Lock(), [])
            making, made = self._entries[key] = entry
        if not made:
            acquire(making)
            try:
                if not made:
                    made.append(make())
            finally:
                making.release()
                self._trim(key)
        return made[0]

    def _trim(self, key: Hashable) -> None:
        """Only a value that was made takes another's place."""
        with self._lock:
            if key in self._entries and not self._entries[key][1]:
                del self._entries[key]
            while len(self._entries) > self._size:
                del self._entries[next(iter(self._entries))]
