"""llama.cpp's log, which is also the only place where it says why something failed."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import llama_cpp as llama

logger = logging.getLogger("stopwhen.llama_cpp")

_ERROR = 4
_errors: deque[str] = deque(maxlen=3)
_recorded: ContextVar[list[str] | None] = ContextVar("recorded", default=None)


def _log(level: int, text: bytes, _: object) -> None:
    line = text.decode(errors="replace").strip()
    logger.debug("%s", line)
    if (lines := _recorded.get()) is not None:
        lines.append(line)
    if level == _ERROR and line:
        _errors.append(line)


_callback = llama.llama_log_callback(_log)


def capture() -> None:
    """Send the log to `logging`, rather than the terminal, and forget earlier errors."""
    llama.llama_log_set(_callback, None)
    _errors.clear()


@contextmanager
def recording() -> Iterator[list[str]]:
    """Collect the lines that this thread's calls log, apart from those of other models."""
    lines: list[str] = []
    token = _recorded.set(lines)
    try:
        yield lines
    finally:
        _recorded.reset(token)
        _errors.clear()


def last_errors() -> str:
    errors = "; ".join(_errors) or "llama.cpp gave no reason"
    _errors.clear()
    return errors
