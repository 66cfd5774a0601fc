"""Shares out the files that the process may have open."""

from __future__ import annotations

import contextlib
import sys
from typing import NamedTuple

from stopwhen.server import limits

#: Files for the process itself, its listeners, and the connections that they have just accepted.
_OWN_FILES = 96
#: Connections that no generating request can take, so that a health check or a 429 always has one.
_SPARE_CONNECTIONS = 64


class Capacity(NamedTuple):
    """How many connections, and how many choices, the open files are enough for."""

    connections: int
    choices: int


def raise_file_limit() -> int:
    """Raise the soft limit on open files as far as is of use, and return it."""
    wanted = 2 * limits.MAX_CONNECTIONS + _OWN_FILES
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    for attempt in (wanted, 10_240):  # macOS allows less than its hard limit says.
        if soft < (more := attempt if hard == resource.RLIM_INFINITY else min(attempt, hard)):
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (more, hard))
                return more
    return soft


def capacity(files: int, *, relays: bool) -> Capacity:
    """In front of a remote server, each choice has a connection to that one too."""
    own, spare = min(_OWN_FILES, files // 2), min(_SPARE_CONNECTIONS, files // 4)
    choices = min((files - own - spare) // (2 if relays else 1), limits.MAX_CONNECTIONS - spare)
    return Capacity(choices + spare, choices)
