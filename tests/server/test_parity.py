"""Every parameter changes the output, and does so equally on the three routes."""

import pytest

from stopwhen.params.catalogue import NAMES, is_chat_only

MESSAGES = [{"role": "user", "content": "Say: the cat and the cat and the cat and the cat and 42."}]
BASE = {"max_tokens": 14, "seed": 3, "temperature": 1.0, "cache_prompt": False}
HOT = {"temperature": 3.0, "top_k": 0, "top_p": 1, "min_p": 0}
ECHOING = {"temperature": 0, "start": "the cat and the cat and the cat and"}
DRY = ECHOING | {"dry_multiplier": 0.01}
STRONG_DRY = ECHOING | {"dry_multiplier": 5}
CAT_OR_DOG = {"grammar": 'root ::= " cat" | " dog"', "logit_bias": [[" cat", 30]]}
WORDS = {"type": "string", "enum": ["red"]}

#: For each parameter: a value, and the other parameters under which it makes a difference.
CASES = {
    "stop": ("a", {}),
    "stop_when": ({"type": "expr", "expr": "tokens > 2"}, {}),
    "stop_regex": (r"\s", {}),
    "stop_token_ids": ([260, 284], ECHOING),
    "banned_strings": (["CA"], CAT_OR_DOG),
    "bad_words": (["cat"], CAT_OR_DOG),
    "include_stop_str_in_output": (True, {"stop": "a"}),
    "repetition_detection": ({"max_pattern_size": 1, "min_count": 2}, {"logit_bias": {"260": 99}}),
    "max_tokens": (3, {}),
    "min_tokens": (4, {"logit_bias": {"2": 99}}),
    "max_time": (1e-9, {}),
    "ignore_eos": (True, {"logit_bias": {"2": 99}}),
    "temperature": (5, HOT | {"temperature": 0.5}),
    "top_k": (2, HOT),
    "top_p": (0.3, HOT),
    "min_p": (0.3, HOT),
    "typical_p": (0.2, HOT),
    "top_n_sigma": (1, HOT),
    "min_keep": (50, HOT | {"min_p": 1}),
    "dynatemp_range": (2.9, HOT),
    "dynatemp_exponent": (0.01, HOT | {"dynatemp_range": 2.9}),
    "xtc_probability": (1, {}),
    "xtc_threshold": (0.6, {"xtc_probability": 1}),
    "dry_multiplier": (5, ECHOING),
    "dry_base": (10, DRY | {"max_tokens": 3}),
    "dry_allowed_length": (50, STRONG_DRY),
    "dry_penalty_last_n": (1, STRONG_DRY),
    "dry_sequence_breakers": ([" and", " cat", " the"], STRONG_DRY),
    "mirostat": (2, HOT),
    "mirostat_tau": (20, HOT | {"mirostat": 2}),
    "mirostat_eta": (5, HOT | {"mirostat": 2}),
    "adaptive_target": (0.1, {}),
    "adaptive_decay": (0, {"adaptive_target": 0.3, "min_p": 0}),
    "samplers": (["temperature", "top_p"], HOT | {"top_p": 0.5}),
    "repeat_penalty": (3, ECHOING),
    "repeat_last_n": (1, ECHOING | {"repeat_penalty": 3}),
    "repetition_penalty": (3, ECHOING),
    "presence_penalty": (9, ECHOING),
    "frequency_penalty": (9, ECHOING),
    "logit_bias": ([[" dog", 30]], {}),
    "seed": (4, HOT),
    "grammar": ("root ::= [0-9]{3}", {}),
    "json_schema": (WORDS, {}),
    "response_format": ({"type": "json_schema", "json_schema": {"schema": WORDS}}, {}),
    "structured_outputs": ({"choice": ["up", "down"]}, {}),
    "start": ("Never", {}),
    "n": (2, {"grammar": 'root ::= "a"'}),
    "vote": ({"lead": 1}, {"n": 3, "grammar": 'root ::= "a"'}),
    "logprobs": (True, {}),
    "top_logprobs": (2, {"logprobs": True}),
    "return_token_ids": (True, {}),
}
#: These are meant to differ by route or to leave the output alone, and are tested elsewhere.
EXEMPT = {"model", "echo", "cache_prompt"}


def outputs(http, route, params):
    """Each choice's text, stop, token ids and number of alternatives for each token."""
    if route == "/v1/chat/completions":
        reply = http.post(route, json={"messages": MESSAGES, **params}).raise_for_status().json()
    else:
        prompt = http.post("/apply-template", json={"messages": MESSAGES}).json()["prompt"]
        reply = http.post(route, json={"prompt": prompt, **params}).raise_for_status().json()
    found = []
    for choice in reply if isinstance(reply, list) else reply.get("choices", [reply]):
        logprobs = choice.get("logprobs") or {}
        entries = logprobs.get("content") or choice.get("completion_probabilities", [])
        scores = logprobs.get("token_logprobs") or [entry["logprob"] for entry in entries]
        tops = logprobs.get("top_logprobs") or [entry["top_logprobs"] for entry in entries]
        text = choice.get("message", choice).get("content", choice.get("text"))
        ids = choice.get("token_ids") or choice.get("tokens") or []
        found.append((text, choice["stopped_by"], ids, scores, [len(top) > 1 for top in tops]))
    return found


def test_no_parameter_is_left_out():
    assert {name for name in NAMES if not is_chat_only(name)} == CASES.keys() | EXEMPT


@pytest.mark.parametrize("name", CASES)
def test_a_parameter_changes_the_output_equally_on_every_route(http, name):
    value, setting = CASES[name]
    params = BASE | setting | {name: value}
    chat = outputs(http, "/v1/chat/completions", params)
    assert chat != outputs(http, "/v1/chat/completions", BASE | setting)
    assert chat == outputs(http, "/v1/completions", params) == outputs(http, "/completion", params)


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/completions", "/completion"])
def test_top_k_of_one_is_greedy_on_every_route(http, route):
    hot = outputs(http, route, BASE | {"temperature": 2, "top_k": 1})
    assert hot == outputs(http, route, BASE | {"temperature": 0})
