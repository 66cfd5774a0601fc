"""The order in which a burst of requests begins."""

import asyncio
from collections import Counter
from unittest import mock

import pytest

from stopwhen.server import limits
from stopwhen.server.gate import Gate


def begun(clients, leaving=(), seconds_a_turn=0.001):
    """Which of some requests began, in order, and in which turn of the loop."""

    async def main():
        gate, order, turn = Gate(), [], 0

        async def request(number, client):
            await gate.wait(client)
            order.append((number, turn))

        tasks = [asyncio.create_task(request(*each)) for each in enumerate(clients)]
        await asyncio.sleep(0)
        for number in leaving:
            tasks[number].cancel()
        while not all(task.done() for task in tasks):
            turn += 1
            clock.return_value += seconds_a_turn
            await asyncio.sleep(0)
        return order

    with mock.patch("stopwhen.server.gate.perf_counter", return_value=0.0) as clock:
        return asyncio.run(main())


def test_a_lone_request_begins_at_once():
    assert begun("a") == [(0, 0)]


def test_a_burst_begins_in_order_and_each_in_a_turn_of_its_own():
    numbers, turns = zip(*begun("a" * 50), strict=True)
    assert list(numbers) == list(range(50))
    assert len(set(turns)) == 50


@pytest.mark.parametrize(("seconds", "most"), [(0.01, 3), (1, limits.MAX_STARTS_PER_TURN)])
def test_more_begin_at_once_while_turns_are_long(seconds, most):
    numbers, turns = zip(*begun("a" * 50, seconds_a_turn=seconds), strict=True)
    assert list(numbers) == list(range(50))
    assert max(Counter(turns).values()) == most


def test_another_client_does_not_wait_behind_a_burst():
    assert 50 in [number for number, _ in begun("a" * 50 + "b")[:3]]


def test_a_request_that_has_gone_holds_no_place():
    assert [number for number, _ in begun("a" * 6, leaving=[1, 2, 5])] == [0, 3, 4]
