"""Drives a runner as the step loop might, and measures it against the model itself."""

import random

import numpy as np

from stopwhen.engines.local import BatchEntry


def worst_error(model, runner, passes=25, seed=0):
    """The largest error of any row of logits, as a share of that row's spread."""
    import torch

    chance = random.Random(seed)
    held = [[] for _ in range(runner.slots)]
    errors = []
    for _ in range(passes):
        source, slot = chance.sample(range(runner.slots), 2)
        if chance.random() < 0.15 and runner.copy(source, slot):
            held[slot] = held[source].copy()
        if chance.random() < 0.2:
            del held[slot][runner.truncate(slot, chance.randint(0, len(held[slot]))) :]

        batch = []
        for slot in chance.sample(range(runner.slots), chance.randint(1, runner.slots)):
            count = chance.choice([1, 1, 1, 2, 9])
            tokens = chance.choices(range(3, 300), k=count)
            batch.append(BatchEntry(slot, len(held[slot]), tokens, chance.choice([0, 1, 1, count])))
            held[slot] += tokens
        for entry, found in zip(batch, runner.run(batch), strict=True):
            assert len(found) == entry.wanted
            if entry.wanted:
                with torch.no_grad():
                    logits = model(
                        input_ids=torch.tensor([held[entry.slot]]), use_cache=False
                    ).logits
                expected = logits[0, -entry.wanted :].numpy()
                errors.append(np.abs(found - expected).max() / expected.std())
    return np.max(errors)
