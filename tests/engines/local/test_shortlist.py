"""The shortlist, in numpy and in C, against llama.cpp's chain over the whole vocabulary."""

import random

import numpy as np
import pytest

import stopwhen as sw
from stopwhen.engines.local import llama_chain, top_k
from stopwhen.engines.local.sampler import DEFAULTS, Sampler
from stopwhen.engines.local.shortlist import Shortlist
from tests.quick_model import quick_model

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


@pytest.fixture
def every_way(compiled, monkeypatch):
    """Calls a function with the shortlist in C, in numpy, and with none."""

    def results(function):
        monkeypatch.setattr(llama_chain, "COMPILED", compiled)
        in_c = function()
        monkeypatch.setattr(llama_chain, "COMPILED", None)
        in_numpy = function()
        monkeypatch.setattr(Shortlist, "of", lambda *_: None)
        return in_c, in_numpy, function()

    return results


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
def test_any_chain_draws_the_tokens_that_it_would_from_the_whole_vocabulary(seed, every_way):
    rng = random.Random(seed)
    changed = rng.sample(sorted(CHOICES), rng.randint(0, 8))
    settings = {**DEFAULTS, "seed": seed, **{name: rng.choice(CHOICES[name]) for name in changed}}
    if rng.random() < 0.3:
        settings["samplers"] = rng.sample(DEFAULTS["samplers"], rng.randint(1, 9))
    if rng.random() < 0.2:
        settings |= {"samplers": [*settings["samplers"], "adaptive_p"], "adaptive_target": 0.3}
    in_c, in_numpy, whole = every_way(lambda: drawn(settings, seed))
    assert in_c == in_numpy == whole


LAYOUTS = {
    "rising": lambda row: np.sort(row),
    "falling": lambda row: np.sort(row)[::-1],
    "far below zero": lambda row: row - 1e3,
    "tiny": lambda row: row * 1e-30,
    "high in every 16th": lambda row: row + 9 * (np.arange(len(row)) % 16 == 3),
    "high at the very end": lambda row: row + 9 * (np.arange(len(row)) >= len(row) - 7),
    "one infinite": lambda row: np.where(np.arange(len(row)) == len(row) // 2, np.inf, row),
    "a few allowed": lambda row: np.where(np.arange(len(row)) % 997, -np.inf, row),
    "all equal": lambda row: row * 0,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("size", [1, 255, 256, 700, 4097, 32_003, 262_144])
def test_neither_the_size_nor_the_place_of_the_likely_tokens_matters(every_way, size, layout):
    noise = np.random.default_rng(size).normal(0, 1, size)
    row = np.ascontiguousarray(LAYOUTS[layout](noise), np.float32)

    def tokens():
        found = []
        for kept, penalty in (1, 1), (40, 1), (40, 1.5), (256, 1), (250, 1.5), (2**31 - 1, 1):
            changes = {"top_k": kept, "repeat_penalty": penalty, "top_p": 1, "min_p": 0, "seed": 1}
            sampler = Sampler({**DEFAULTS, **changes}, size, [0, size - 1], 4096)
            for _ in range(1 if kept > 256 else 4):
                found.append(sampler.pick(row, masked=False))
                sampler.accept(found[-1])
        return found

    in_c, in_numpy, whole = every_way(tokens)
    assert in_c == in_numpy == whole


def test_a_tie_that_a_penalty_makes_goes_to_the_same_token(every_way):
    row = next(rows(0)) - 20
    row[9], row[3] = 10, 9
    settings = {**DEFAULTS, "top_k": 1, "presence_penalty": 1}
    picks = every_way(lambda: Sampler(settings, len(row), [9], 64).pick(row, masked=False))
    assert picks == (3, 3, 3)


def test_dry_changes_the_same_tokens(every_way):
    with sw.LLM(quick_model(), parallel=1) as llm:

        def text(multiplier=2):
            likely = dict.fromkeys(map(str, range(500, 504)), 6)
            params = {"seed": 1, "max_tokens": 60, "logit_bias": likely, "cache_prompt": False}
            return llm.complete("Go on:", dry_multiplier=multiplier, **params).text

        in_c, in_numpy, whole = every_way(text)
        assert in_c == in_numpy == whole != text(0)


@pytest.mark.parametrize("size", SIZES)
def test_a_nan_hides_no_other_token(compiled, monkeypatch, size):
    row = np.random.default_rng(0).normal(0, 1, size).astype(np.float32)
    row[::3], row[7] = np.nan, 50
    for each in (compiled, None):
        monkeypatch.setattr(llama_chain, "COMPILED", each)
        assert Sampler(DEFAULTS, size, [], 4096).pick(row, masked=False) == 7


@pytest.mark.parametrize("changes", [{}, {"presence_penalty": 1.5}, {"top_k": 100}])
def test_the_usual_settings_need_only_the_call_to_c(compiled, monkeypatch, changes):
    monkeypatch.setattr(llama_chain, "COMPILED", compiled)
    monkeypatch.delattr(Shortlist, "of")
    # As in a real vocabulary, the likely tokens have low ids.
    row = next(rows(1)) - np.log1p(np.arange(SIZES[1], dtype=np.float32))
    sampler = Sampler({**DEFAULTS, **changes}, len(row), list(range(50)), 4096)
    assert row[sampler.pick(row, masked=False)] >= np.sort(row)[-200]


def test_a_library_that_is_missing_or_for_another_machine_is_done_without(tmp_path):
    library = tmp_path / "libtop_k.so"
    assert top_k.load(library) is None
    library.write_bytes(b"not a library")
    assert top_k.load(library) is None


@pytest.mark.parametrize(
    ("changes", "lookback"), [({}, 0), ({}, 64), ({"top_k": 0, "top_p": 1, "min_p": 0.1}, 0)]
)
@pytest.mark.parametrize("seed", [0, 1])
def test_the_usual_settings_leave_few_tokens_to_sort(changes, lookback, seed):
    shortlist = Shortlist({**DEFAULTS, **changes}, lookback)
    for token in range(100):
        shortlist.accept(token)
    assert 0 < len(shortlist.of(next(rows(seed)))[0]) < 250
