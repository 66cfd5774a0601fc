import asyncio
import gc
import threading
import weakref

import pytest

from stopwhen.threads import checkpoint, in_thread


def test_work_ends_when_its_caller_is_cancelled():
    began, ended = threading.Event(), threading.Event()

    def endless():
        began.set()
        try:
            while True:
                checkpoint()
        finally:
            ended.set()

    async def leave():
        task = asyncio.create_task(in_thread(endless))
        await asyncio.to_thread(began.wait)
        task.cancel()

    asyncio.run(leave())
    assert ended.is_set()


def test_a_checkpoint_does_nothing_to_work_that_is_wanted():
    def count():
        return sum(checkpoint() or 1 for _ in range(200_000))

    async def several():
        return await asyncio.gather(*(in_thread(count) for _ in range(3)))

    assert asyncio.run(several()) == [count()] * 3


def test_a_failure_keeps_no_argument_for_the_collector():
    class Large:
        pass

    def fail(_):
        raise ValueError

    async def failing(given):
        with pytest.raises(ValueError):
            await in_thread(fail, given.pop())

    given = [Large()]
    kept = weakref.ref(given[0])
    gc.disable()
    try:
        asyncio.run(failing(given))
        assert kept() is None
    finally:
        gc.enable()
