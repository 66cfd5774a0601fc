"""The step loop's fast path, against its ordinary one."""

import weakref

import numpy as np
import pytest

import stopwhen as sw
from stopwhen.engines.local import llama_chain
from stopwhen.engines.local.job import Job
from tests.engines.local.test_scheduler import END, Toy, WithALongerToken, engine_over, expected


class WithMarkup(WithALongerToken):
    control_ids = frozenset({*range(1, 30), END})


class Noise(Toy):
    """As in llama.cpp, a result's array is used again for a while, and then another is."""

    def run(self, batch):
        super().run(batch)
        (entry,) = batch
        if len(self.passes) % 7 == 1:
            self.rows = np.empty((1, END + 1), np.float32)
        np.random.default_rng([*self.held[entry.slot], 1]).random(dtype=np.float32, out=self.rows)
        return [self.rows]


PENALISED = {"top_k": 2, "presence_penalty": 1, "repeat_last_n": 12}


@pytest.mark.parametrize("sampling", [{"temperature": 0}, {"top_k": 5}, PENALISED, {"top_k": 0}])
@pytest.mark.parametrize(
    ("params", "is_plain"),
    [
        ({}, True),
        ({"ignore_eos": True}, True),
        ({"min_tokens": 20, "stop_token_ids": list(range(100))}, True),
        ({"start": "a <"}, True),
        ({"stop_when": sw.ban("a", "b", "c")}, True),
        ({"max_tokens": 3}, True),
        ({"max_tokens": 10**6, "ignore_eos": True}, True),
        ({"stop_token_ids": list(range(8)), "include_stop_str_in_output": True}, True),
        ({"logit_bias": {"97": 0.3}}, False),
        ({"repetition_penalty": 1.01}, False),
        ({"grammar": "root ::= [a-m]{90}"}, False),
        ({"logprobs": 2}, False),
        ({"max_tokens": 0}, False),
    ],
)
def test_it_changes_no_reply(monkeypatch, compiled, sampling, params, is_plain):
    def outcome():
        with sw.LLM(engine=engine_over(Noise(context=300), WithMarkup)) as llm:
            usual = {"seed": 1, "max_tokens": 99, "return_token_ids": True}
            reply = llm.complete("x", **{**usual, **sampling, **params})
        return reply.choices, reply.usage

    advance, made = Job.advance_plainly, []
    monkeypatch.setattr(llama_chain, "COMPILED", compiled)
    monkeypatch.setattr(
        Job, "advance_plainly", lambda *args: made.append(advance(*args)) or made[-1]
    )
    fast = outcome()
    assert any(made) == (is_plain and sampling != {"top_k": 0})
    monkeypatch.setattr(Job, "advance_plainly", lambda *_: None)
    assert fast == outcome()


def test_a_failure_in_it_ends_only_its_own_job(monkeypatch):
    def advance(job, rows, least, advance=Job.advance_plainly):
        if job.tokens[0] == ord("!") and len(job.tokens) > 5:
            raise ValueError("a fault")
        return advance(job, rows, least)

    monkeypatch.setattr(Job, "advance_plainly", advance)
    with sw.LLM(engine=engine_over(Toy())) as llm:
        replies = llm.complete(["x", "!", "y"], temperature=0, max_tokens=200)
    assert "sampling failed: a fault" in str(replies[1].error)
    assert [replies[0].text, replies[2].text] == [expected("x", 200), expected("y", 200)]


@pytest.mark.parametrize(
    ("ending", "length"), [({}, 20), ({"max_tokens": 5}, 5), ({"stop_token_ids": [ord("u")]}, 5)]
)
def test_a_job_that_has_left_its_slot_keeps_no_logits(monkeypatch, ending, length):
    monkeypatch.setattr("stopwhen.engines.local.scheduler.MAX_IDLE_SLOT_SECONDS", 0.01)
    results, kept = [], []

    class Watched(Toy):
        def run(self, batch):
            (rows,) = super().run(batch)
            results.append(weakref.ref(rows))
            return [rows]

    def ask_for_its_slot(output):
        if len(output.text) == 5:
            llm.complete("?", max_tokens=1)
            kept.append(sum(each() is not None for each in results[:-1]))

    with sw.LLM(engine=engine_over(Watched(slots=1))) as llm:
        params = {"temperature": 0, "max_tokens": 20, **ending}
        reply = llm.complete("x", stop_when=ask_for_its_slot, **params)
    assert (reply.text, kept) == (expected("x", length), [0])
