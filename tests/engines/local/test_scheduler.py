"""The step loop, over a toy model that shows what it was asked to do."""

import asyncio
import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import stopwhen as sw
from stopwhen.engines.lease import Lease
from stopwhen.engines.local import LocalEngine, Model
from stopwhen.engines.local.batch import schedule
from stopwhen.engines.local.runner import BATCH_TOKENS
from stopwhen.engines.local.scheduler import Scheduler
from stopwhen.engines.local.slots import Slot
from stopwhen.engines.protocol import Request
from stopwhen.engines.template import CHATML, ChatTemplate
from tests.serving import eventually

END = 256


class Bytes:
    pieces = (*(bytes([byte]) for byte in range(256)), b"<end>")
    control_ids = end_ids = frozenset({END})
    begin_id = None
    suppressed_ids = ()

    def encode(self, text, *, parse_special):
        return list(text.encode())

    def encode_fragment(self, data):
        return list(data)


class WithALongerToken(Bytes):
    """A start that ends in "<" is healed, since "<<" could span its end."""

    pieces = (*Bytes.pieces[:255], b"<<", b"<end>")


class Toy:
    """Predicts a letter from all that a slot holds, so any mistake in the cache shows."""

    def __init__(self, slots=2, context=4096, rewinds=True):
        self.slots, self.context, self.rewinds = slots, context, rewinds
        self.held = [[] for _ in range(slots)]
        self.passes = []
        self.before_pass = lambda: None

    def run(self, batch):
        self.before_pass()
        self.passes.append(batch)
        results = []
        for entry in batch:
            assert entry.position == len(self.held[entry.slot])
            self.held[entry.slot] += entry.tokens
            rows = np.zeros((entry.wanted, END + 1), np.float32)
            rows[:, following(self.held[entry.slot])] = 100
            results.append(rows)
        return results

    def truncate(self, slot, length):
        del self.held[slot][length if self.rewinds else 0 :]
        return len(self.held[slot])

    def copy(self, source, target):
        if self.rewinds:
            self.held[target] = self.held[source].copy()
        return self.rewinds

    def close(self):
        pass

    @property
    def tokens_read(self):
        return sum(len(entry.tokens) for batch in self.passes for entry in batch)


def following(tokens):
    return ord("a") + (sum(tokens) + len(tokens)) % 26


def expected(prompt, count):
    tokens = list(prompt.encode())
    for _ in range(count):
        tokens.append(following(tokens))
    return bytes(tokens[-count:]).decode()


def engine_over(toy, tokenizer=Bytes):
    model, template = Model(tokenizer(), toy.context, {}), ChatTemplate(CHATML)
    return LocalEngine(name="toy", model_name="toy", model=model, runner=toy, template=template)


def over(toy):
    engine = engine_over(toy)
    return sw.LLM(engine=engine), engine.scheduler


@pytest.mark.parametrize("rewinds", [True, False])
def test_replies_are_right_whatever_is_queued_cached_and_copied(rewinds):
    toy = Toy(slots=3, rewinds=rewinds)
    llm, _ = over(toy)
    prompts = ["x" * (70 * (row % 4)) + "y" * (row % 3) * 300 + str(row % 7) for row in range(40)]
    replies = llm.complete(prompts, max_tokens=6)
    assert [reply.text for reply in replies] == [expected(prompt, 6) for prompt in prompts]
    assert max(map(len, toy.passes)) == 3
    assert max(sum(len(entry.tokens) for entry in batch) for batch in toy.passes) <= BATCH_TOKENS


def test_a_prompt_waits_while_more_jobs_are_decoding_than_a_pass_has_tokens():
    def stream(length):
        return Mock(ready=True, job=SimpleNamespace(tokens=[1] * length, draft=[], scoring=False))

    decoding = [stream(1) for _ in range(BATCH_TOKENS + 8)]
    running = {each: Slot(number) for number, each in enumerate([stream(5), *decoding])}
    assert list(schedule(running, 4096)) == decoding


def test_a_cached_prefix_is_not_read_again_unless_asked():
    toy = Toy()
    llm, _ = over(toy)
    llm.complete("x" * 500 + "a", max_tokens=1)
    assert llm.complete("x" * 500 + "b", max_tokens=1).usage.cached_tokens == 500
    assert toy.tokens_read == 502
    assert llm.complete("x" * 500, max_tokens=1, cache_prompt=False).usage.cached_tokens == 0


def test_choices_share_one_reading_of_their_prompt():
    toy = Toy(slots=4)
    over(toy)[0].complete("x" * 1000, n=4, max_tokens=1)
    assert toy.tokens_read == 1003


def test_at_most_one_token_is_sampled_past_a_stop_however_slow_the_rule():
    llm, scheduler = over(Toy())
    llm.complete("x", stop_when=lambda out: threading.Event().wait(0.02) or len(out) == 5)
    eventually(lambda: not scheduler.status().running)
    assert scheduler.sampled in (5, 6)


def test_a_function_that_blocks_holds_up_only_its_own_request():
    llm, _ = over(Toy())
    entered, released = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(
            llm.complete, "x", stop_when=lambda _: entered.set() or released.wait()
        )
        entered.wait()
        assert llm.complete("y", max_tokens=50).text == expected("y", 50)
        released.set()
        assert slow.result().text == expected("x", 1)


def test_leaving_while_a_prompt_is_read_frees_the_slot_within_a_pass():
    toy = Toy()
    llm, scheduler = over(toy)
    reading, left = threading.Event(), threading.Event()
    toy.before_pass = lambda: reading.set() or left.wait()
    stream = llm.complete("x" * 4000, stream=True)
    reading.wait()
    stream.cancel()
    eventually(lambda: all(stream.cancelled for stream in scheduler._running))
    left.set()
    eventually(lambda: not scheduler.status().running)
    assert len(toy.passes) == 1


def test_leaving_the_queue_means_never_running():
    toy = Toy(slots=1)
    llm, scheduler = over(toy)
    with llm.complete("x", stream=True), llm.complete("Q", stream=True) as queued:
        eventually(lambda: scheduler.status().waiting == 1)
        queued.cancel()
        eventually(lambda: scheduler.status().waiting == 0)
    assert not any(ord("Q") in entry.tokens for batch in toy.passes for entry in batch)


def test_a_reply_that_fills_the_context_is_cut_short_and_a_longer_prompt_refused():
    llm, _ = over(Toy(context=20))
    reply = llm.complete("x" * 15)
    assert (len(reply.text), reply.finish_reason) == (5, "length")
    with pytest.raises(sw.RequestError, match=r"has 21 tokens.* context of 20") as caught:
        llm.complete("x" * 21)
    assert caught.value.code == "context_length_exceeded"


def test_a_failed_pass_fails_its_requests_and_shows_until_one_succeeds():
    toy = Toy()
    llm, scheduler = over(toy)
    toy.before_pass = lambda: len(toy.passes) == 2 and 1 / 0
    with pytest.raises(sw.EngineError, match="division by zero") as caught:
        llm.complete("x")
    assert caught.value.text == expected("x", 2)
    assert "division by zero" in scheduler.status().fault
    toy.before_pass = lambda: None
    assert llm.complete("x", max_tokens=3).text == expected("x", 3)
    assert scheduler.status().fault is None


def test_a_slot_that_a_failed_copy_has_spoilt_is_not_reused():
    toy = Toy()
    llm, scheduler = over(toy)
    llm.complete(["x" * 100, "y" * 100], max_tokens=1)
    toy.copy = lambda _, target: toy.held[target].clear() or 1 / 0
    with llm.complete("x" * 100, stream=True):
        eventually(lambda: scheduler.status().running)
        with pytest.raises(sw.EngineError, match="division by zero"):
            llm.complete("x" * 100)
    assert llm.complete("y" * 100, max_tokens=3).text == expected("y" * 100, 3)


def test_closing_fails_the_requests_in_hand():
    llm, scheduler = over(Toy(slots=1))
    with ThreadPoolExecutor() as threads:
        slowly = {"stop_when": lambda _: threading.Event().wait(0.01)}
        requests = [threads.submit(llm.complete, "x", **slowly) for _ in range(2)]
        eventually(lambda: scheduler.status().waiting == 1 and scheduler.status().running == 1)
        llm.close()
        assert all("closed" in str(request.exception()) for request in requests)


def test_closing_returns_though_it_lands_just_as_the_loop_clears_its_wake_up(monkeypatch):
    clearing, signalled = threading.Event(), threading.Event()

    class Wake(threading.Event):
        def set(self):
            super().set()
            signalled.set()

        def clear(self):
            signalled.clear()
            clearing.set()
            signalled.wait()
            super().clear()

    patched = SimpleNamespace(**vars(threading) | {"Event": Wake})
    monkeypatch.setattr("stopwhen.engines.local.scheduler.threading", patched)
    scheduler = Scheduler(Toy())
    closer = threading.Thread(target=scheduler.close, daemon=True)
    scheduler._wake.set()
    assert clearing.wait(30)
    closer.start()
    eventually(lambda: not closer.is_alive())


def test_a_grammars_forced_tokens_share_a_pass():
    toy = Toy()
    grammar = 'root ::= "a long and fixed opening: " [a-z] " and a fixed close"'
    reply = over(toy)[0].complete("x", grammar=grammar)
    assert (len(reply.text), reply.usage.completion_tokens) == (45, 45)
    assert len(toy.passes) <= 3


def test_ruling_out_every_token_is_an_error_and_not_a_crash():
    with pytest.raises(sw.RequestError, match="no token is left"):
        over(Toy())[0].complete("x", grammar="root ::= [ab]", logit_bias={97: False, 98: False})


@pytest.mark.parametrize(
    "params", [{}, {"echo": True, "logprobs": 1}, {"grammar": "root ::= [a-z]+"}]
)
def test_a_stop_function_may_ask_the_same_model_though_every_slot_is_taken(params, monkeypatch):
    monkeypatch.setattr("stopwhen.engines.local.scheduler.MAX_IDLE_SLOT_SECONDS", 0.01)
    llm, scheduler = over(Toy(slots=1))
    prompts = ["first", "second", "third"]
    plain = llm.complete(prompts, max_tokens=6, **params)
    judged = llm.complete(
        prompts, max_tokens=6, stop_when=lambda _: not llm.complete("?", max_tokens=1), **params
    )
    assert [reply.choices for reply in judged] == [reply.choices for reply in plain]
    eventually(lambda: scheduler.status().running == scheduler.status().waiting == 0)


def test_a_model_that_is_dropped_without_closing_is_freed():
    toy, freed = Toy(), threading.Event()
    toy.close = freed.set
    asyncio.run(sw.AsyncLLM(engine=engine_over(toy)).complete("x", max_tokens=2))
    eventually(lambda: (gc.collect(), freed.is_set())[1])


@pytest.mark.parametrize(
    "params",
    [
        {"stop_token_ids": [ord("<")]},
        {"stop_token_ids": [ord("<")], "min_tokens": 1},
        {"logit_bias": {ord("<"): False}},
    ],
)
def test_a_start_may_end_in_a_token_that_stops_or_is_banned(params):
    llm = sw.LLM(engine=engine_over(Toy(), WithALongerToken))
    params.setdefault("logit_bias", {})[255] = False
    reply = llm.complete("x", start="<", max_tokens=3, **params)
    assert reply.text == "<" + expected("x<", 3)


def test_the_texts_of_a_bias_are_limited():
    with pytest.raises(sw.RequestError, match="MAX_BIAS_TEXT"):
        over(Toy())[0].complete("x", logit_bias={"a" * 100_000: 1})


@pytest.mark.parametrize("logprobs", [False, True])
def test_a_start_that_finishes_its_grammar_generates_nothing(logprobs):
    llm = sw.LLM(engine=engine_over(Toy(), WithALongerToken))
    reply = llm.complete("x", start="<", grammar='root ::= "<"', logprobs=logprobs)
    assert (reply.text, reply.finish_reason) == ("<", "stop")
    assert (reply.usage.completion_tokens, reply.choices[0].logprobs) == (0, [])


@pytest.fixture
def patient(monkeypatch):
    """However busy the machine is, no slot is taken for having waited too long."""
    for limit in ("MAX_IDLE_SLOT_SECONDS", "MAX_RESERVED_SECONDS"):
        monkeypatch.setattr(f"stopwhen.engines.local.scheduler.{limit}", 600)


@pytest.mark.usefixtures("patient")
def test_the_samples_of_a_vote_read_their_prompt_once_even_with_others_waiting():
    toy = Toy(slots=2)
    llm, _ = over(toy)
    prompts, numbers = [letter * 200 for letter in "pqrs"], itertools.count()
    # No two samples agree, so each vote runs to its cap, with one sample at a time.
    vote = {"lead": 3, "width": 1, "key": lambda _: next(numbers)}
    replies = llm.complete(prompts, vote=vote, n=5, stop_regex="[a-z]{3}")
    assert [len(reply.choices) for reply in replies] == [5] * 4
    assert [reply.text for reply in replies] == [expected(prompt, 3) for prompt in prompts]
    assert toy.tokens_read < 5 * 200


def test_the_samples_of_a_vote_that_run_together_read_their_prompt_once():
    toy = Toy(slots=4)
    llm, _ = over(toy)
    reply = llm.complete("p" * 200, vote=True, stop_regex="[a-z]{3}")
    assert (reply.vote.settled, reply.usage.cached_tokens) == (True, 0)
    assert toy.tokens_read < 2 * 200


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize("ends_itself", [True, False])
def test_the_next_job_of_a_lease_gets_its_slot_back_ahead_of_the_queue(ends_itself):
    toy, lease = Toy(slots=1), Lease()
    engine = engine_over(toy)

    async def run(prompt, lease=None, queued=lambda: None, max_tokens=2):
        request = Request(prompt, {"max_tokens": max_tokens}, lease=lease)
        async with engine.generate(request) as steps:
            first = await anext(steps)
            await asyncio.to_thread(queued)
            await anext(steps)
        return first.prompt_info.cached

    async def main():
        def others_wait():
            others.append(asyncio.run_coroutine_threadsafe(run("q" * 100), loop))
            eventually(lambda: engine.scheduler.status().waiting)

        others, loop = [], asyncio.get_running_loop()
        await run("p" * 100, lease, others_wait, 2 if ends_itself else 1000)
        assert await run("p" * 100 + "more", lease) >= 100
        lease.end()
        assert await asyncio.wrap_future(others[0]) == 0
        await engine.close()

    asyncio.run(asyncio.wait_for(main(), 60))


@pytest.mark.usefixtures("patient")
def test_a_choice_that_inserts_reads_nothing_again_though_others_are_waiting():
    toy = Toy(slots=2)
    llm, _ = over(toy)
    rule = sw.regex("[a-z]{3}", insert="!")
    replies = llm.complete([letter * 200 for letter in "pqrs"], stop_when=rule, max_tokens=13)
    assert [len(reply.actions) for reply in replies] == [4] * 4
    assert toy.tokens_read < 5 * 200


def test_a_key_can_ask_the_model_whose_only_slot_its_vote_has_reserved():
    llm, _ = over(Toy(slots=1))
    vote = {"key": lambda _: llm.complete("judge", max_tokens=2).text}
    reply = llm.complete("p", vote=vote, stop_regex="[a-z]{3}")
    assert reply.vote.counts == {expected("judge", 2): 4}
