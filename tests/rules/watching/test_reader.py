"""The reader behind every watcher: parts, slow functions and going back."""

from __future__ import annotations

import asyncio
import functools
import math
import random
import threading
from dataclasses import dataclass

import pytest

from stopwhen.errors import StopwhenError
from stopwhen.rules import StoppedBy, any_of, expr, function, loop, regex, text, watch
from stopwhen.rules.base import TokenRule
from stopwhen.rules.watching import reader
from tests.rules.watching.driven import Driven


def on_a_loop(test):
    return functools.wraps(test)(lambda **arguments: asyncio.run(test(**arguments)))


async def feed(watcher, pieces):
    return "".join([await watcher.feed(piece) for piece in pieces])


async def stream_of(*pieces):
    for piece in pieces:
        yield piece


async def think_then_answer(rule, reasoning, answer):
    watcher = Driven(rule, part="reasoning")
    thought = await feed(watcher, reasoning) + await watcher.enter("answer")
    return thought, await feed(watcher, answer) + await watcher.finish(), watcher.stopped_by


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (None, ("a.b", "c.d", None)),
        (text("."), ("a.b", "c", StoppedBy("text", ".", 1, 2))),
        (text(".", scope="reasoning"), ("a", "", StoppedBy("text", ".", 1, 2, "reasoning"))),
        (text("d", scope="reasoning"), ("a.b", "c.d", None)),
        (text("bc", scope="all"), ("a.b", "c.d", None)),
        (regex("^c", scope="all"), ("a.b", "c", StoppedBy("regex", "c", 0, 1))),
        (regex("b+", scope="all"), ("a.b", "", StoppedBy("regex", "b", 2, 3, "reasoning"))),
        (text(".", scope="all", count=2), ("a.b", "c", StoppedBy("text", ".", 1, 2))),
        (text("b", scope="all") & text("c"), ("a.b", "", StoppedBy("text", "c", 0, 1))),
        (regex("b+").then(text("d"), scope="all"), ("a.b", "c.", StoppedBy("text", "d", 2, 3))),
        (function(lambda out: len(out) == 2), ("a.b", "c.", StoppedBy("function", ".", 1, 2))),
    ],
    ids=lambda value: "" if isinstance(value, tuple) else repr(value),
)
@on_a_loop
async def test_a_rule_reads_the_parts_that_its_scope_covers(rule, expected):
    assert await think_then_answer(rule, "a.b", "c.d") == expected


@on_a_loop
async def test_offsets_go_on_when_a_part_is_entered_again():
    watcher = Driven(text("X"), start="ab")
    await watcher.enter("reasoning")
    await watcher.feed("thinking X")
    await watcher.enter("answer")
    await watcher.feed("cc")
    assert await watcher.feed("dX") == "d"
    assert (watcher.stopped_by.start, watcher.held) == (5, 1)


def test_it_does_not_suspend_without_a_function(monkeypatch):
    monkeypatch.setattr(reader, "SLICE", math.inf)
    watcher = Driven(text("X") | regex("y") | expr("tokens > 9"))
    with pytest.raises(StopIteration) as done:
        watcher.feed("aX").send(None)
    assert done.value.value == "a"


@on_a_loop
async def test_a_costly_expression_lets_the_loop_run():
    ran = []
    asyncio.get_running_loop().call_soon(ran.append, True)
    await Driven(expr('text.contains("needle")')).feed("hay" * 50_000)
    assert ran


@on_a_loop
async def test_async_functions_are_awaited_with_the_same_conventions():
    async def is_odd(out):
        await asyncio.sleep(0)
        return int(out) % 2

    async def broken(out):
        raise KeyError(out)

    for odd in (is_odd, lambda out: is_odd(out)):
        assert await feed(Driven(function(odd)), " 478") == " 47"
    with pytest.raises(StopwhenError, match="broken raised KeyError") as error:
        await anext(watch(stream_of("a"), broken))
    assert error.value.text == "a"


@on_a_loop
async def test_a_fast_function_does_not_queue_behind_slow_ones():
    gate = threading.Event()
    blocked = function(lambda out: gate.wait(60))
    slow = [asyncio.create_task(Driven(blocked).feed("s")) for _ in range(100)]
    await asyncio.sleep(0)

    assert await Driven(function(lambda out: True)).feed("f") == "f"
    assert not any(task.done() for task in slow)

    gate.set()
    assert await asyncio.gather(*slow) == ["s"] * 100


def detour(keep=True):
    """Asks to go back to `<`, on reaching `>`, up to twice."""
    return regex("<.*>", action="retry", retries=2, keep=keep)


@on_a_loop
async def test_a_reply_goes_back_until_its_retries_are_spent():
    watcher, released = Driven(detour()), ""
    for _ in range(2):
        released += await feed(watcher, ["a<b", ">\nc"])
        assert watcher.can_retry
        assert await watcher.rewind() == "<b>\nc"
        assert watcher.stopped_by is None
    released += await feed(watcher, ["a<b", ">\nc"])
    assert (released, watcher.can_retry, watcher.finish_reason) == ("aaa<b>", False, "length")


@on_a_loop
async def test_finish_accepts_a_recoverable_stop():
    watcher = Driven(detour(keep=False))
    assert [await watcher.feed("a<b>\n"), await watcher.finish()] == ["", "a"]


@on_a_loop
async def test_going_back_over_a_long_reply_lets_the_loop_run_and_can_be_cancelled(monkeypatch):
    monkeypatch.setattr(reader, "SLICE", 1e-5)
    watcher = Driven(detour())
    await feed(watcher, [*"a" * 1000, "<b>\n"])
    rewinding = asyncio.create_task(watcher.rewind())
    await asyncio.sleep(0)
    assert rewinding.cancel()
    await asyncio.wait([rewinding])
    assert watcher.can_retry
    assert await watcher.rewind() == "<b>\n"
    await watcher.feed("<c>\n")
    assert watcher.stopped_by.start == 1000


@on_a_loop
async def test_a_match_can_span_the_cut():
    watcher = Driven(detour() | text("END"))
    released = await watcher.feed("a EN<x>\n")
    await watcher.rewind()
    assert released + await watcher.feed("D") == "a "


@on_a_loop
async def test_going_back_leaves_every_rule_as_if_the_detour_had_not_been_taken():
    rng, compared = random.Random(1), 0
    for _ in range(100):
        asked = []

        def ends_in_b(out, asked=asked):
            asked.append((out, out.token_ids))
            return out.endswith("b")

        others = any_of(
            text("ab", count=6, keep=True),
            function(ends_in_b, count=3, scope="all").then(regex("c+a", count=2)),
            text("cc", scope="reasoning") & regex("bbb"),
        )
        thought, before, aside, after = (rng.choices("abc", k=size) for size in (4, 5, 3, 30))
        outcomes = []
        for taken in ([], ["<", *aside, ">", "\n"]):
            watcher = Driven(detour() | others, part="reasoning", start="b")
            released = await feed(watcher, thought) + await watcher.enter("answer")
            released += await feed(watcher, before + taken)
            if taken and not watcher.can_retry:
                break
            asked.clear()
            if taken:
                await watcher.rewind()
            released += await feed(watcher, after) + await watcher.finish()
            outcomes.append((released, watcher.stopped_by, list(asked)))
        else:
            compared += 1
            assert outcomes[0] == outcomes[1]
    assert compared > 60


@on_a_loop
async def test_going_back_drops_the_tokens_of_the_discarded_text():
    seen = []
    watcher = Driven(detour() | seen.append)
    for token, piece in enumerate(["a", "", "<", ">\n"]):
        await watcher.feed(piece, [token])
    await watcher.rewind()
    await watcher.feed("b", [9])
    assert (seen[-1], seen[-1].token_ids) == ("ab", [0, 9])


@on_a_loop
async def test_a_real_loop_is_undone_without_unsaying_anything():
    watcher, fed, released = Driven(loop(action="recover")), "", ""
    for word in ("I must check that once more. " * 200).split(" "):
        fed += word + " "
        released += await watcher.feed(word + " ")
        if watcher.stopped_by:
            break
    kept = fed.removesuffix(await watcher.rewind())
    assert released + await watcher.feed("Done.") + await watcher.finish() == kept + "Done."
    assert len(kept) < len(fed) / 2


@dataclass(frozen=True, repr=False)
class Twice(TokenRule):
    """Fires on the second of two equal tokens."""

    type = "twice"

    def reader(self):
        seen = []
        return lambda token: seen.append(token) or int(seen[-2:] == [token, token])


@on_a_loop
async def test_a_token_rule_reads_ids_or_else_pieces():
    by_id, by_piece = Driven(Twice(), min_tokens=2), Driven(Twice())
    for token, piece in zip([1, 1, 2, 2], ["a", "b", "", "é"], strict=True):
        await by_id.feed(piece, [token])
    assert (by_id.stopped_by, by_id.finish_reason) == (StoppedBy("twice", "é", 2, 3), "length")
    assert await feed(by_piece, ["aa", "b", "b", "c"]) == "aabb"
