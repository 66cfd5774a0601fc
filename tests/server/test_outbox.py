"""Streamed bytes are gathered for one turn of the loop, and keep their order."""

import asyncio
import json
from unittest.mock import Mock, call

import httpx

from stopwhen.server.outbox import Outbox
from tests.engines.local.test_speculation import TEXT, over, reciter
from tests.serving import serving


def transport(closing=False, unsent=0):
    return Mock(is_closing=lambda: closing, get_write_buffer_size=lambda: unsent)


def test_each_open_or_draining_connection_gets_one_write_ahead_of_a_task_that_is_woken_later():
    closed, one, other = transport(closing=True), transport(), transport(closing=True, unsent=1)

    async def turn():
        outbox, woken = Outbox(), asyncio.Event()

        async def respond():
            await woken.wait()
            one.write(b"end")

        task = asyncio.create_task(respond())
        await asyncio.sleep(0)
        for target, data in (closed, b"x"), (one, b"a"), (other, b"b"), (one, b"c"):
            assert outbox.add(target, data)
        woken.set()
        await task

    asyncio.run(turn())
    assert one.write.mock_calls == [call(b"ac"), call(b"end")]
    assert other.write.mock_calls == [call(b"b")]
    assert not closed.write.called


def test_a_writer_that_never_pauses_is_turned_away_and_loses_nothing():
    async def flood(target):
        outbox = Outbox()
        taken = sum(outbox.add(target, b"x" * 100) for _ in range(10_000))
        await asyncio.sleep(0)
        assert outbox.add(target, b"again")
        await asyncio.sleep(0)
        return taken

    taken = asyncio.run(flood(target := transport()))
    assert 0 < taken < 1_000
    assert target.write.mock_calls == [call(b"x" * 100 * taken), call(b"again")]


def test_the_bursts_of_a_speculating_model_arrive_whole_and_before_the_finish(monkeypatch):
    add, added = Outbox.add, []
    monkeypatch.setattr(Outbox, "add", lambda *given: added.append(given) or add(*given))
    llm, _, _ = over(reciter(TEXT * 4))
    with serving(llm._inner._engine) as url:
        request = {"prompt": f"{TEXT * 4}=", "stream": True, "max_tokens": 2_000}
        lines = httpx.post(f"{url}/v1/completions", json=request, timeout=60).text.splitlines()
    choices = [json.loads(each[6:])["choices"][0] for each in lines if "{" in each]
    assert "".join(choice["text"] for choice in choices) == TEXT * 4
    assert choices[-1]["finish_reason"] == "stop"
    assert added
