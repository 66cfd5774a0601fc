"""A concurrent map that delivers its results in order."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from stopwhen.cli.limits import MAX_ROWS_AHEAD

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


async def map_in_order(
    work: Callable[[_Item], Awaitable[_Result]],
    items: Iterable[_Item],
    deliver: Callable[[_Result], None],
    concurrency: int,
) -> None:
    """Deliver each result as soon as those before it have been. An exception cancels the rest."""
    numbered = enumerate(items)
    waiting: dict[int, _Result] = {}
    delivered = 0
    # Taken before an item is, and given back on delivery, so the earliest item always has one.
    places = asyncio.Semaphore(concurrency + MAX_ROWS_AHEAD)

    async def worker() -> None:
        nonlocal delivered
        while await places.acquire() and (taken := next(numbered, None)):
            index, item = taken
            waiting[index] = await work(item)
            while delivered in waiting:
                deliver(waiting.pop(delivered))
                delivered += 1
                places.release()
            await asyncio.sleep(0)  # Work that never waits would not notice being cancelled.
        places.release()

    workers = [asyncio.create_task(worker()) for _ in range(concurrency)]
    try:
        await asyncio.gather(*workers)
    finally:
        for each in workers:
            each.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
