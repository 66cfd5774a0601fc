"""What choices came to: their tokens, and any failure."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterable
from typing import Any

from stopwhen.errors import EngineError, StopwhenError
from stopwhen.generation.driver import Driver
from stopwhen.generation.replies import Usage

logger = logging.getLogger("stopwhen")


def usage_of(*prompts: Iterable[Driver]) -> Usage:
    """The tokens so far of the choices for some prompts, with each prompt counted once."""
    prompt = completion = cached = reasoning = 0
    for drivers in prompts:
        is_counted = False
        for driver in drivers:
            usage = driver.usage()
            completion += usage.completion_tokens
            reasoning += usage.reasoning_tokens
            if is_counted:
                prompt += driver.inserted
            else:
                prompt += usage.prompt_tokens
                cached += usage.cached_tokens
                is_counted = bool(usage.prompt_tokens)  # A sample that failed may not know it.
    return Usage(prompt, completion, cached, reasoning)


def failure_of(task: asyncio.Task[Any]) -> StopwhenError | None:
    """Why a task failed, if it did. One that its owner cancelled is to be ignored."""
    if task.cancelled():  # Then a stop function did.
        return EngineError("the request was cancelled from within")
    error = task.exception()
    if error is None or isinstance(error, StopwhenError):
        return error
    logger.error("a request failed", exc_info=error)
    return StopwhenError(f"an internal error: {error!r}")
