"""Which rows of llama.cpp's output each entry of a batch is given."""

import numpy as np
import pytest

import stopwhen as sw
from stopwhen.engines.local.runner import BatchEntry
from tests.engines.contract import engine_of
from tests.models.tiny_gguf import write_model


@pytest.fixture
def runner(tmp_path):
    with sw.LLM(write_model(tmp_path / "tiny.gguf"), parallel=3) as llm:
        yield engine_of(llm).scheduler._runner


def logits_after_each(runner, tokens):
    rows = runner.run([BatchEntry(0, 0, tokens, len(tokens))])[0].copy()
    runner.truncate(0, 0)
    return rows


def places(rows, among):
    return [np.abs(among - row).sum(1).argmin() for row in rows]


def test_each_slot_gets_the_rows_that_it_has_not_skipped(runner):
    tokens = list(b"a draft")
    whole = logits_after_each(runner, tokens)
    for skipped, left in ([4], [3, 5, 6]), ([3, 5], [4, 6]):
        batch = [BatchEntry(1, 0, tokens, 5, [3, 6]), BatchEntry(0, 0, tokens, 4, skipped)]
        assert [places(rows, whole) for rows in runner.run(batch)] == [[2, 4, 5], left]
        runner.truncate(0, 0)
        runner.truncate(1, 0)


def test_the_results_follow_a_batch_that_changes_and_an_output_that_moves(runner):
    tokens = list(range(40, 100))
    lengths, found, expected = [0, 0, 0], [], []
    two, swapped, gap = {0: 1, 1: 1}, {1: 1, 0: 1}, {0: 1, 2: 1}
    for counts in ({1: 1}, two, two, swapped, gap, gap, {2: 3, 1: 30}, two, two):
        batch = [
            BatchEntry(slot, lengths[slot], tokens[lengths[slot] :][:count], count)
            for slot, count in counts.items()
        ]
        for (slot, position, _, count, _), rows in zip(batch, runner.run(batch), strict=True):
            lengths[slot] += count
            found += list(rows.copy())
            expected += range(position, position + count)
    runner.truncate(0, 0)
    assert places(found, logits_after_each(runner, tokens)) == expected


def test_a_batch_of_the_same_shape_gets_the_same_arrays(runner):
    (first,), (second,) = (runner.run([BatchEntry(0, at, [65], 1)]) for at in range(2))
    assert first is second
