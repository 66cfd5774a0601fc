"""The numpy samplers, against llama.cpp's."""

import numpy as np
import pytest

import stopwhen as sw
from stopwhen.engines import llama_package
from stopwhen.engines.local.sampler import DEFAULTS, Sampler

SIZE, DRAWS = 24, 1500
LOGITS = np.random.default_rng(0).normal(0, 1.2, SIZE).astype(np.float32)
PROMPT = np.argsort(-LOGITS)[[3, 0, 0, 1, 20, 0]].tolist()
OFF = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}


@pytest.fixture
def samplers(monkeypatch):
    """Makes a sampler as an install with llama.cpp would, or as one without."""

    def make(installed, **settings):
        monkeypatch.setattr(llama_package, "is_usable", lambda: installed)
        return Sampler({**DEFAULTS, **OFF, "seed": 1, **settings}, SIZE, PROMPT, 64)

    return make


def shares(sampler, logits):
    tokens = [sampler.pick(logits.copy(), masked=True) for _ in range(DRAWS)]
    return np.bincount(tokens, minlength=SIZE) / DRAWS


@pytest.mark.parametrize("masked", [[], [PROMPT[1], 2, 5]])
@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.5, "top_k": 5},
        {"top_p": 0.6},
        {"top_p": 0.1, "min_keep": 3},
        {"min_p": 0.3},
        {"min_p": 1.0, "min_keep": 4},
        {"typical_p": 0.4},
        {"temperature": 3.0, "top_p": 0.4},
        {"temperature": 3.0, "top_p": 0.4, "samplers": ["temperature", "top_p"]},
        {"top_k": 6, "repeat_penalty": 2.0, "repeat_last_n": 3},
        {"top_k": 6, "frequency_penalty": 0.3, "presence_penalty": 0.2, "repeat_last_n": -1},
        {"temperature": 1e-30},
    ],
    ids=str,
)
def test_each_token_has_the_chance_that_llama_cpp_gives_it(samplers, settings, masked):
    logits = LOGITS.copy()
    logits[masked] = -np.inf
    ours, theirs = (shares(samplers(installed, **settings), logits) for installed in (False, True))
    assert np.flatnonzero(ours).tolist() == np.flatnonzero(theirs).tolist()
    assert ours == pytest.approx(theirs, abs=0.06)


def test_greedy_replies_under_penalties_are_the_same(samplers):
    def reply(installed):
        sampler = samplers(installed, temperature=0, repeat_penalty=1.3, frequency_penalty=0.4)
        for _ in range(100):
            sampler.accept(token := sampler.pick(LOGITS.copy(), masked=False))
            yield token

    assert list(reply(False)) == list(reply(True))


def test_a_seed_repeats_its_draws(samplers):
    first, again, other = (shares(samplers(False, seed=seed), LOGITS) for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize(
    "settings",
    [{"repeat_penalty": 1e-300}, {"presence_penalty": -1e300}, {"temperature": 1e-300}],
    ids=str,
)
def test_settings_that_overflow_still_give_an_allowed_token(samplers, settings):
    logits = LOGITS.copy()
    logits[::2] = -np.inf
    every = {"top_p": 0.9, "min_p": 0.1, "typical_p": 0.9, "top_k": 9}
    assert samplers(False, **every, **settings).pick(logits, masked=True) % 2


@pytest.mark.parametrize(
    "name", ["top_n_sigma", "dynatemp_range", "xtc_probability", "mirostat", "adaptive_target"]
)
def test_llama_cpps_own_samplers_are_refused_by_name_with_how_to_get_them(samplers, name):
    with pytest.raises(sw.RequestError, match=f"{name}: .*pip install llama-cpp-python=="):
        samplers(False, **{name: 1})
