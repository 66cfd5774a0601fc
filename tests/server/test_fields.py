"""The fields of a body that stopwhen, or its engine, cannot act on."""

from types import SimpleNamespace

import pytest

import stopwhen as sw
from stopwhen.engines.local.engine import SUPPORTS
from stopwhen.engines.remote.dialects import DIALECTS
from stopwhen.generation.plan import Planner
from stopwhen.server.fields import read_params

#: What SillyTavern sends to either kind of server for a text completion, with a usual preset.
TAVERN = {
    "max_tokens": 300,
    "temperature": 0.7,
    "top_p": 0.9,
    "min_p": 0.05,
    "top_k": 40,
    "repetition_penalty": 1.1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "min_tokens": 0,
    "stop": ["\nAnn:"],
    "skip_special_tokens": True,
    "ignore_eos": False,
    "n": 2,
}
TO_VLLM = TAVERN | {"model": "m", "spaces_between_special_tokens": True, "best_of": 2}
TO_LLAMA = TAVERN | {
    "max_new_tokens": 300,
    "n_predict": 300,
    "num_predict": 300,
    "stopping_strings": ["\nAnn:"],
    "typical_p": 1,
    "typical": 1,
    "seed": 3,
    "sampler_seed": 3,
    "nsigma": 0,
    "top_n_sigma": 0,
    "rep_pen": 1.1,
    "repeat_penalty": 1.1,
    "rep_pen_slope": 1,
    "rep_pen_range": 0,
    "repetition_penalty_range": 0,
    "repeat_last_n": 0,
    "ban_eos_token": False,
    "min_keep": 0,
    "mirostat_mode": 0,
    "mirostat": 0,
    "mirostat_tau": 5,
    "mirostat_eta": 0.1,
    "skew": 0,
    "dry_multiplier": 0,
    "dry_base": 1.75,
    "dry_allowed_length": 2,
    "dry_penalty_last_n": 0,
    "dry_sequence_breakers": ["\n", ":"],
    "xtc_threshold": 0.1,
    "xtc_probability": 0,
    "smoothing_factor": 0,
    "smoothing_curve": 1,
    "top_a": 0,
    "tfs": 1,
    "guidance_scale": 1,
    "dynamic_temperature": True,
    "dynatemp_low": 0.2,
    "dynatemp_high": 1.2,
    "dynatemp_range": 0.5,
    "dynatemp_exponent": 1,
    "adaptive_target": -0.01,
    "adaptive_decay": 0.9,
    "add_bos_token": True,
    "max_tokens_second": 0,
    "negative_prompt": "",
    "custom_token_bans": "",
    "banned_strings": [],
    "logit_bias": [],
    "include_reasoning": True,
    "truncation_length": 8192,
    "num_ctx": 8192,
    "grammar": "",
    "grammar_string": "",
    "api_type": "llamacpp",
    "api_server": "http://127.0.0.1:8080",
    "cache_prompt": True,
    "samplers": ["penalties", "dry", "top_k", "typ_p", "tfs_z", "typical_p", "xtc", "temperature"],
}


def engine(dialect=None):
    supports = DIALECTS[dialect].supports if dialect else SUPPORTS
    return SimpleNamespace(name="it", supports=supports, relays=bool(dialect), template=None)


def read(body, dialect=None, unknown="refuse"):
    return read_params(body, engine(dialect), unknown, chat=False, functions={})


@pytest.mark.parametrize(
    ("body", "dialect"),
    [(TO_LLAMA, None), (TO_LLAMA, "llama-server"), (TO_VLLM, None), (TO_VLLM, "vllm")],
)
def test_sillytaverns_bodies_are_served_with_their_penalty_applied_once(body, dialect):
    params = read(body, dialect)
    Planner(engine(dialect), params, chat=False)
    assert (params["max_tokens"], params["stop"]) == (300, ["\nAnn:"])
    assert params.get("repeat_penalty", 1) * params.get("repetition_penalty", 1) == 1.1


def test_sillytaverns_token_bans_are_taken_from_its_logit_bias():
    body = TO_LLAMA | {"custom_token_bans": "5,6", "legacy_api": False}
    assert len(read(body | {"logit_bias": [[5, False], [6, False]]})["logit_bias"]) == 2
    with pytest.raises(sw.RequestError, match="custom_token_bans"):
        read(body)


def test_one_error_lists_every_refused_field_and_the_ways_out():
    body = {"temprature": 1, "top_a": 0.5, "tfs": 1, "mine": None, "yours": 1, "mirostat": 2}
    with pytest.raises(sw.RequestError) as refusal:
        read(body, "vllm")
    assert (refusal.value.param, refusal.value.code) == ("temprature", "unknown_parameter")
    assert "did you mean temperature? Also refused: top_a, yours, mirostat." in str(refusal.value)
    assert all(f"--unknown-params {way}" in str(refusal.value) for way in ("ignore", "forward"))


def test_ignoring_drops_only_what_is_unknown():
    assert read({"mine": 1, "seed": 1}, unknown="ignore") == {"seed": 1}
    with pytest.raises(sw.RequestError, match=r"top_a: 0\.5 is not supported"):
        read({"mine": 1, "top_a": 0.5}, unknown="ignore")


def test_forwarding_sends_on_what_the_dialect_does_not_list():
    params = read({"mine": 1, "top_k": 5, "user": "a", "seed": 1}, "openai", "forward")
    assert params == {"seed": 1, "passed_on": {"mine": 1, "top_k": 5, "user": "a"}}


def test_a_client_cannot_forward_fields_by_itself():
    with pytest.raises(sw.RequestError, match="passed_on: unknown parameter"):
        read({"passed_on": {"mine": 1}}, "openai")
