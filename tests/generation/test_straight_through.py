"""Plain answer text takes a short way through the machine, with the same result as the long one."""

import random

import pytest

import stopwhen as sw
from stopwhen.engines.protocol import Step
from stopwhen.formats import Splitter
from stopwhen.generation.machine import Phase
from stopwhen.generation.output import ChunkBuilder
from stopwhen.generation.replies import Chunk
from stopwhen.rules.watching.queries import Query
from tests.generation.test_machine import machine_for

TOKENS = [*[" a", "b", " c"] * 9, "", "\n", "E", "ND", "7", "<think>", "</think>", "<", "x" * 200]
TERMS = [
    {},
    {"stop": "END"},
    {"stop_regex": r"E\w+7", "stop_when": sw.loop(), "min_tokens": 5},
    {"stop_when": sw.function(lambda output: "77" in output.text, every="line")},
    {"stop": "a\n", "thinking_budget": 3},
]


def chunks_of(terms, seed):
    chance, machine, chunks = random.Random(seed), machine_for(**terms), []
    texts = ["<think>", "b"] * (seed % 2) + chance.choices(TOKENS, k=60)
    for number, text in enumerate(texts, 1):
        ids = [number] if seed % 3 or chance.random() < 0.5 else []
        step = Step(text, ids, tokens=1, finish="stop" if number == len(texts) else None)
        outcome = machine.receive(step)
        for event in [outcome] if isinstance(outcome, Chunk) else outcome:
            if isinstance(event, Query):
                event.run()
            elif isinstance(event, Chunk):
                chunks.append(event)
        if machine.phase is Phase.ENDED:
            break
    counts = machine.generated, machine.thought
    return chunks, machine.last_chunk(), machine.transcript.spans(), counts


@pytest.mark.parametrize("terms", TERMS)
def test_the_chunks_are_the_same(monkeypatch, terms):
    passed, pass_on = [], ChunkBuilder.pass_on
    monkeypatch.setattr(ChunkBuilder, "pass_on", lambda *given: passed.append(1) or pass_on(*given))
    short = [chunks_of(terms, seed) for seed in range(60)]
    assert passed
    monkeypatch.setattr(Splitter, "pass_through", lambda *_: False)
    assert short == [chunks_of(terms, seed) for seed in range(60)]
