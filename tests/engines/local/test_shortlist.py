"""The shortlist, against llama.cpp's chain over the whole vocabulary."""

import random

import numpy as np
import pytest

from stopwhen.engines.local.sampler import DEFAULTS, Sampler
from stopwhen.engines.local.shortlist import Shortlist

#: The larger is folded.
SIZES = 20_000, 80_000
CHOICES = {
    "temperature": [0, 0.3, 1, 2],
    "top_k": [0, 1, 5, 40, 300],
    "top_p": [0.5, 1, 1],
    "min_p": [0, 0.01, 0.3, 1],
    "typical_p": [0.7, 1, 1],
    "top_n_sigma": [-1, -1, -1, 2],
    "min_keep": [0, 0, 60],
    "dynatemp_range": [0, 0.5],
    "xtc_probability": [0, 0.5],
    "mirostat": [0, 0, 0, 0, 1, 2],
    "repeat_penalty": [1, 1, 0.2, 3],
    "presence_penalty": [0, 0, -2, 2],
    "frequency_penalty": [0, 0, 1],
}


def rows(seed):
    """Logits whose likely tokens stay so, as penalties need; some are masked, and some tie."""
    generator = np.random.default_rng(seed)
    size = SIZES[seed % 2]
    usual = generator.normal(0, 2, size)
    for step in range(12):
        row = (usual + generator.normal(0, 0.5, size)).astype(np.float32)
        if step % 4 == 2:
            row[generator.random(size) < generator.choice([0.2, 0.999])] = -np.inf
        yield row.round(1) if step % 4 == 3 else row


def drawn(settings, seed):
    sampler, tokens = Sampler(settings, SIZES[seed % 2], list(range(50)), 4096), []
    for row in rows(seed):
        tokens.append(sampler.pick(row, masked=bool(np.isinf(row).any())))
        sampler.accept(tokens[-1])
    return tokens


@pytest.mark.parametrize("seed", range(150))
def test_any_chain_draws_the_tokens_that_it_would_from_the_whole_vocabulary(seed, monkeypatch):
    rng = random.Random(seed)
    changed = rng.sample(sorted(CHOICES), rng.randint(0, 8))
    settings = {**DEFAULTS, "seed": seed, **{name: rng.choice(CHOICES[name]) for name in changed}}
    if rng.random() < 0.3:
        settings["samplers"] = rng.sample(DEFAULTS["samplers"], rng.randint(1, 9))
    shortlisted = drawn(settings, seed)
    monkeypatch.setattr(Shortlist, "of", lambda *_: None)
    assert shortlisted == drawn(settings, seed)


@pytest.mark.parametrize(
    ("changes", "lookback"), [({}, 0), ({}, 64), ({"top_k": 0, "top_p": 1, "min_p": 0.1}, 0)]
)
@pytest.mark.parametrize("seed", [0, 1])
def test_the_usual_settings_leave_few_tokens_to_sort(changes, lookback, seed):
    shortlist = Shortlist({**DEFAULTS, **changes}, lookback)
    for token in range(100):
        shortlist.accept(token)
    assert 0 < len(shortlist.of(next(rows(seed)))[0]) < 250
