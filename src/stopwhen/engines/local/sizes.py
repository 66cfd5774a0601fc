"""The sizes of a local engine: its slots, context and threads."""

from __future__ import annotations

import logging
import math
import os
from pathlib import Path
from typing import NamedTuple

import psutil

from stopwhen.engines.options import DEFAULT_PARALLEL, EngineOptions
from stopwhen.errors import RequestError

logger = logging.getLogger("stopwhen")

DEFAULT_CONTEXT = 4096


class Sizes(NamedTuple):
    """Requests at once, tokens for each, and CPU threads."""

    slots: int
    context: int
    threads: int

    @classmethod
    def choose(cls, options: EngineOptions, *, trained: int) -> Sizes:
        """Fill in what `options` leaves unset, for a model trained on `trained` tokens."""
        context = options.get("context") or min(DEFAULT_CONTEXT, trained or DEFAULT_CONTEXT)
        if 0 < trained < context:
            logger.warning("a context of %d is past the model's own, %d", context, trained)
        slots = options.get("parallel") or DEFAULT_PARALLEL
        if slots * context >= 2**31:
            raise RequestError(f"{slots} requests of {context} tokens is too many", param="context")
        return cls(slots, context, options.get("threads") or _threads())


def _threads() -> int:
    """The default thread count: one for each usable core. More would spin against each other."""
    if given := os.environ.get("STOPWHEN_THREADS"):
        if not given.isdecimal() or not int(given):
            raise RequestError(f"{given!r} is not a number of threads", param="STOPWHEN_THREADS")
        return int(given)
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        pass  # not in a container, or in one without a quota
    return min(limits)
