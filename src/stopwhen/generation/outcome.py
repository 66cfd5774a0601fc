"""What choices came to: their tokens, and any failure."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterable
from typing import Any

from stopwhen.errors import EngineError, StopwhenError, forget_frames
from stopwhen.generation.driver import Driver
from stopwhen.generation.replies import Usage

logger = logging.getLogger("stopwhen")


def usage_of(*prompts: Iterable[Driver]) -> Usage:
    """The tokens so far of the choices for some prompts, with each prompt counted once."""
    prompt = completion = cached = reasoning = 0
    for drivers in prompts:
        usages = {driver: driver.usage() for driver in drivers}
        completion += sum(usage.completion_tokens for usage in usages.values())
        reasoning += sum(usage.reasoning_tokens for usage in usages.values())
        prompt += sum(driver.inserted for driver in usages)
        # One that failed may not know the prompt, and any one may be the first to read it.
        if known := [driver for driver, usage in usages.items() if usage.prompt_tokens]:
            prompt += usages[known[0]].prompt_tokens - known[0].inserted
            cached += min(usages[driver].cached_tokens for driver in known)
    return Usage(prompt, completion, cached, reasoning)


def failure_of(task: asyncio.Task[Any]) -> StopwhenError | None:
    """Why a task failed, if it did. One that its owner cancelled is to be ignored."""
    if task.cancelled():  # Then a stop function did.
        return EngineError("the request was cancelled from within")
    error = task.exception()
    if error is None or isinstance(error, StopwhenError):
        return error
    logger.error("a request failed", exc_info=error)
    forget_frames(error)
    return StopwhenError(f"an internal error: {error!r}")
