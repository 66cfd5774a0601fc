"""Many prompts in one call."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, TypeAlias, TypeGuard

from stopwhen.engines.protocol import Engine
from stopwhen.errors import RequestError, StopwhenError
from stopwhen.generation.defaults import Defaults
from stopwhen.generation.generation import Generation
from stopwhen.generation.plan import Plan, Planner
from stopwhen.generation.replies import Choice, Reply, Usage
from stopwhen.generation.throttle import Throttle
from stopwhen.params import Params
from stopwhen.params.vote import choices_at_once
from stopwhen.threads import in_thread

RowParams: TypeAlias = Sequence[Params | Mapping[str, Any] | None]


class Batch:
    """Answers rows that share their default parameters, and a server's rate limit.

    Making one compiles the rule and the grammar, so it belongs off an event loop.
    """

    def __init__(self, engine: Engine, defaults: Defaults) -> None:
        self._engine = engine
        self._defaults = defaults
        self._planner = Planner(engine, defaults.params, chat=defaults.chat)
        self._throttle = Throttle()
        self._compiling = asyncio.Lock()

    def rows_at_once(self, *, timed: bool = False) -> int:
        """How many rows to start. One that is timed should not have to queue."""
        engine, params = self._engine, self._defaults.params
        if engine.slots and (timed or "max_time" in params):
            return max(1, engine.slots // choices_at_once(params))
        if "vote" in params:  # With a short queue, later samples still find the prompt cached.
            return max(2, engine.concurrency // choices_at_once(params))
        return engine.concurrency

    async def answer(self, prompt: object, overrides: Mapping[str, Any]) -> Reply:
        """Answer a row that brings `overrides`. A failure is the reply's `error`."""
        try:
            planner = await self._planner_under(overrides) if overrides else self._planner
            plan = await in_thread(planner.plan, prompt)
            # Throttling each request spares the choices that were accepted. But the wait would
            # count against `max_time`, so a row that is timed is throttled as a whole.
            if "max_time" in plan.params:
                started = self._throttle.send(partial(_started, self._engine, plan))
            else:
                started = _started(self._throttle.around(self._engine), plan)
            async with started as generation:
                return await generation.reply()
        except StopwhenError as error:
            return Reply([Choice(text=error.text)], Usage(), error)

    async def _planner_under(self, overrides: Mapping[str, Any]) -> Planner:
        def make() -> Planner:
            return Planner(self._engine, self._defaults.under(overrides), chat=self._defaults.chat)

        # In turn, so that a row finds in the caches what the row before it compiled.
        async with self._compiling:
            return await in_thread(make)


@asynccontextmanager
async def _started(engine: Engine, plan: Plan) -> AsyncIterator[Generation]:
    yield await Generation.start(engine, [plan], time.monotonic())


def is_batch(given: object) -> TypeGuard[Sequence[object]]:
    """Whether this is a list of prompts, rather than one prompt's token ids or messages."""
    return isinstance(given, list | tuple) and (
        not given or any(isinstance(row, str | list | tuple) for row in given)
    )


async def run_rows(
    batch: Batch, prompts: Sequence[object], row_params: RowParams | None
) -> list[Reply]:
    """Answer every row, in order. A row that fails has its `error` set, and the others go on."""
    overrides = _overrides(row_params, len(prompts))
    at_once = batch.rows_at_once(timed=any("max_time" in each for each in overrides))
    replies: dict[int, Reply] = {}
    waiting = enumerate(prompts)

    async def work(advance: Callable[[], None]) -> None:
        for index, prompt in waiting:
            replies[index] = await batch.answer(prompt, overrides[index])
            advance()

    with _progress(len(prompts)) as advance:
        await asyncio.gather(*(work(advance) for _ in range(min(at_once, len(prompts)))))
    return [replies[index] for index in range(len(prompts))]


def _overrides(row_params: RowParams | None, rows: int) -> list[Mapping[str, Any]]:
    if row_params is None:
        return [{}] * rows
    if not isinstance(row_params, list | tuple) or len(row_params) != rows:
        fault = f"must be a list with an item for each of the {rows:,} prompts"
        raise RequestError(fault, param="row_params")
    for index, each in enumerate(row_params):
        if not isinstance(each, Mapping | None):
            raise RequestError(
                "must be a dict of parameters, or None", param=f"row_params[{index}]"
            )
    return [each or {} for each in row_params]


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:
    if total < 2 or not (sys.stderr and sys.stderr.isatty()):
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("Generating", total=total)
        yield lambda: progress.advance(task)
