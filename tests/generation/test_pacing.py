"""What one request's rules may take of the event loop, and what its choices share."""

import asyncio
import threading

import pytest

import stopwhen as sw
from stopwhen.generation import plan
from stopwhen.rules.ban import _BanMatcher
from stopwhen.rules.watching import reader
from stopwhen.rules.watching.buffer import STRIDE
from tests.scripted import ScriptedEngine, scripted


def most_read_in_a_turn(monkeypatch, script, **params):
    """The characters that a ban reads between two turns of another task, at most and in all."""
    monkeypatch.setattr(reader, "SLICE", 0)  # So that any work at all uses it up.
    turns, feed = [0], _BanMatcher.feed

    def counted(matcher, text):
        turns[-1] += len(text)
        return feed(matcher, text)

    async def main():
        llm = sw.AsyncLLM(engine=ScriptedEngine(*script))
        reply = asyncio.create_task(llm.chat("Hi", **params))
        while not reply.done():
            turns.append(0)
            await asyncio.sleep(0)
        await reply

    monkeypatch.setattr(_BanMatcher, "feed", counted)
    asyncio.run(main())
    return max(turns), sum(turns)


def test_a_long_insert_is_read_a_stride_at_a_time(monkeypatch):
    rule = sw.ban("x") | sw.end(insert="a" * 65_536)
    assert most_read_in_a_turn(monkeypatch, [[]], stop_when=rule) == (STRIDE, 65_536)


def test_the_choices_of_a_request_take_turns_over_a_long_start(monkeypatch):
    params = {"stop_when": sw.ban("x"), "start": "a" * 2_000, "n": 8}
    assert most_read_in_a_turn(monkeypatch, ["b"], **params) == (STRIDE, 8 * 2_001)


def test_a_rule_is_compiled_and_a_start_split_once_and_off_the_loop(monkeypatch):
    threads, compile_rule = [], plan.compile_rule

    def noted(*rules):
        threads.append(threading.current_thread())
        return compile_rule(*rules)

    monkeypatch.setattr(plan, "compile_rule", noted)
    llm = sw.AsyncLLM(engine=ScriptedEngine("bc."))
    reply = asyncio.run(llm.chat("Hi", start="a", stop=".", n=4))
    assert [choice.text for choice in reply.choices] == ["abc"] * 4
    assert len(threads) == 1 and threads[0] is not threading.current_thread()


@pytest.mark.parametrize("words", range(200, 216, 3))
def test_a_ban_checks_what_a_stop_leaves_without_reading_it_all_again(words, monkeypatch):
    script = ["word "] * words + ["as ", "an ", "A", "I", "x", "."]
    params = {"stop_when": sw.ban("as an AI", retries=0), "stop": "x."}
    assert most_read_in_a_turn(monkeypatch, [script], **params)[0] < 100
    with scripted(script) as (llm, _):
        reply = llm.chat("Hi", **params)
    assert (reply.text, reply.stopped_by.match) == ("word " * words, "as an AI")
