"""Waiting for another thread's work, in such a way that an abandoned request stops waiting."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stopwhen.grammar.limits import MAX_CONCURRENT_GRAMMAR_LENGTH
from stopwhen.threads import checkpoint

#: Seconds between two looks at whether a thread that waits is still wanted.
_PATIENCE = 0.05

#: By process, as a fork would copy a lock that is held.
_large_grammar: dict[int, threading.Lock] = {}


def acquire(lock: threading.Lock) -> None:
    while not lock.acquire(timeout=_PATIENCE):
        checkpoint()


@contextmanager
def large_grammar_turn() -> Iterator[Callable[[int], None]]:
    """Gives a function that waits for the turn, once it is told of a length that needs one.

    Several large graphs at once would take much memory, and make each garbage collection long.
    """
    lock, has_turn = _large_grammar.setdefault(os.getpid(), threading.Lock()), False

    def on_read(length: int) -> None:
        nonlocal has_turn
        if length > MAX_CONCURRENT_GRAMMAR_LENGTH and not has_turn:
            acquire(lock)
            has_turn = True

    try:
        yield on_read
    finally:
        if has_turn:
            lock.release()
