"""One request in the step loop does not hold up the others."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import stopwhen as sw
from stopwhen.grammar.constraint import Constraint
from tests.engines.local.test_scheduler import Toy, expected, over
from tests.serving import eventually

LETTERS = "root ::= [a-z]+"


@pytest.fixture
def stuck_mask(monkeypatch):
    """Two events: that a mask has begun, and that it may end."""
    entered, released, mask = threading.Event(), threading.Event(), Constraint.mask

    def stuck(self, logits):
        entered.set()
        assert released.wait(60)
        mask(self, logits)

    monkeypatch.setattr(Constraint, "mask", stuck)
    yield entered, released
    released.set()


def test_others_go_on_while_a_mask_is_worked_out(stuck_mask):
    (entered, released), (llm, _) = stuck_mask, over(Toy())
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(llm.complete, "x", grammar=LETTERS, max_tokens=5)
        assert entered.wait(60)
        assert llm.complete("y", max_tokens=50).text == expected("y", 50)
        released.set()
        assert slow.result().text == expected("x", 5)


def test_a_request_that_leaves_during_a_mask_gives_its_slot_back_after_it(stuck_mask):
    (entered, released), (llm, scheduler) = stuck_mask, over(Toy(slots=1))
    with llm.complete("x", grammar=LETTERS, stream=True):
        assert entered.wait(60)
    released.set()
    eventually(lambda: not scheduler.status().running)
    assert llm.complete("y", max_tokens=5).text == expected("y", 5)


def test_a_pass_that_fails_during_a_mask_fails_that_request_too(stuck_mask):
    toy = Toy()
    (entered, released), (llm, _) = stuck_mask, over(toy)
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(llm.complete, "x", grammar=LETTERS, max_tokens=5)
        assert entered.wait(60)
        toy.before_pass = lambda: 1 / 0
        with pytest.raises(sw.EngineError):
            llm.complete("y")
        toy.before_pass = lambda: None
        released.set()
        assert isinstance(slow.exception(), sw.EngineError)
    assert llm.complete("y", max_tokens=5).text == expected("y", 5)


@pytest.mark.parametrize("params", [{}, {"grammar": LETTERS}, {"echo": True, "logprobs": 0}])
def test_many_choices_make_way_for_a_newcomer_and_lose_nothing(params):
    toy, all_queued, newcomer_queued = Toy(slots=4), threading.Event(), threading.Event()
    llm, scheduler = over(toy)
    prompt, status = "x" * 200, scheduler.status
    toy.before_pass = lambda: (all_queued if status().running < 4 else newcomer_queued).wait(60)
    with ThreadPoolExecutor() as threads:
        many = threads.submit(llm.complete, prompt, n=12, max_tokens=40, **params)
        eventually(lambda: status().running + status().waiting == 12)
        all_queued.set()
        eventually(lambda: status().running == 4)
        small = threads.submit(llm.complete, "!", max_tokens=3)
        eventually(lambda: status().waiting == 9)
        newcomer_queued.set()
        assert small.result().text == expected("!", 3)
        choices = many.result().choices
    assert any(entry.tokens == [ord("!")] for batch in toy.passes[:20] for entry in batch)
    assert {choice.text.removeprefix(prompt) for choice in choices} == {expected(prompt, 40)}
    if "echo" in params:
        assert {len(choice.logprobs) for choice in choices} == {240}


def test_requests_that_share_the_slots_evenly_are_not_preempted():
    toy = Toy(slots=2)
    llm, _ = over(toy)
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda row: llm.complete(f"{row}", max_tokens=30), range(6)))
    assert toy.tokens_read == 6 * 30


def test_a_run_of_small_requests_preempts_a_large_one_once():
    toy, turn = Toy(slots=4), threading.Semaphore(0)
    llm, scheduler = over(toy)
    prompts = [letter * 300 for letter in "abcd"]
    toy.before_pass = lambda: turn.acquire(timeout=60)
    with ThreadPoolExecutor() as threads:
        large = threads.submit(llm.complete, prompts, max_tokens=2000)
        eventually(lambda: turn.release() or scheduler.status().running == 4)
        for _ in range(5):
            small = threads.submit(llm.complete, "!", max_tokens=1)
            eventually(lambda: turn.release() or small.done())  # noqa: B023
            turn.release(3)
        turn.release(10_000)
        large.result()
    starts = [entry for batch in toy.passes for entry in batch if not entry.position]
    assert sum(entry.tokens[0] != ord("!") for entry in starts) == 4 + 1


def test_requests_take_turns_at_a_single_slot():
    toy, queued = Toy(slots=1), threading.Event()
    toy.before_pass = lambda: queued.wait(60)
    llm, scheduler = over(toy)
    with ThreadPoolExecutor() as threads:
        threads.submit(llm.complete, "x", n=16, max_tokens=5)
        eventually(lambda: scheduler.status().waiting == 15)
        threads.submit(llm.complete, "!", max_tokens=1)
        eventually(lambda: scheduler.status().waiting == 16)
        queued.set()
    assert [batch[0].tokens for batch in toy.passes].index([ord("!")]) <= 10


def test_a_request_that_waits_for_a_shared_prefix_does_not_block_the_queue(monkeypatch):
    entered, released, forced = threading.Event(), threading.Event(), Constraint.forced
    monkeypatch.setattr(
        Constraint, "forced", lambda self: entered.set() or (released.wait(60) and forced(self))
    )
    llm, scheduler = over(Toy(slots=4))
    with ThreadPoolExecutor() as threads:
        threads.submit(llm.complete, "x" * 200, grammar=LETTERS, max_tokens=1)
        assert entered.wait(60)
        sharing = threads.submit(llm.complete, "x" * 200, max_tokens=1)
        eventually(lambda: scheduler.status().waiting == 1)
        assert llm.complete("y", max_tokens=5).text == expected("y", 5)
        assert not sharing.done()
        released.set()
