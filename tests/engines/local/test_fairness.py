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
