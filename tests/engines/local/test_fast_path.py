"""The step loop's fast path, against its ordinary one."""

import numpy as np
import pytest

import stopwhen as sw
from stopwhen.engines.local import llama_chain
from stopwhen.engines.local.job import Job
from tests.engines.local.test_scheduler import END, Toy, WithALongerToken, engine_over, expected


class Noise(Toy):
    def run(self, batch):
        super().run(batch)
        seeds = [[*self.held[entry.slot], 1] for entry in batch]
        return [np.random.default_rng(seed).random((1, END + 1), np.float32) for seed in seeds]


@pytest.mark.parametrize("sampling", [{"temperature": 0}, {"top_k": 5}, {"top_k": 0}])
@pytest.mark.parametrize(
    ("params", "is_plain"),
    [
        ({}, True),
        ({"ignore_eos": True}, True),
        ({"min_tokens": 20, "stop_token_ids": list(range(100))}, True),
        ({"start": "a <"}, True),
        ({"stop_when": sw.ban("a", "b", "c")}, True),
        ({"logit_bias": {"97": 0.3}}, False),
        ({"repetition_penalty": 1.01}, False),
        ({"grammar": "root ::= [a-m]{90}"}, False),
        ({"logprobs": 2}, False),
        ({"max_tokens": 0}, False),
    ],
)
def test_it_changes_no_reply(monkeypatch, compiled, sampling, params, is_plain):
    def choices():
        with sw.LLM(engine=engine_over(Noise(), WithALongerToken)) as llm:
            return llm.complete("x", **{"seed": 1, "max_tokens": 99, **sampling, **params}).choices

    advance, made = Job.advance_plainly, []
    monkeypatch.setattr(llama_chain, "COMPILED", compiled)
    monkeypatch.setattr(
        Job, "advance_plainly", lambda *args: made.append(advance(*args)) or made[-1]
    )
    fast = choices()
    assert any(made) == (is_plain and sampling != {"top_k": 0})
    monkeypatch.setattr(Job, "advance_plainly", lambda *_: None)
    assert fast == choices()


def test_a_failure_in_it_ends_only_its_own_job(monkeypatch):
    def guess(job, least):
        if job.tokens[0] == ord("!"):
            raise ValueError("a fault")

    monkeypatch.setattr(Job, "_guess", guess)
    with sw.LLM(engine=engine_over(Toy())) as llm:
        replies = llm.complete(["x", "!", "y"], temperature=0, max_tokens=200)
    assert "sampling failed: a fault" in str(replies[1].error)
    assert [replies[0].text, replies[2].text] == [expected("x", 200), expected("y", 200)]
