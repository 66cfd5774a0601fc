"""The other names that clients send: aliases, bookkeeping, and features that we do not have."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from stopwhen.errors import RequestError

ALIASES = {
    "max_completion_tokens": "max_tokens",
    "n_predict": "max_tokens",
    "n_cmpl": "n",
    "n_probs": "top_logprobs",
    "return_tokens": "return_token_ids",
    "reasoning_budget_message": "thinking_budget_message",
    "reasoning_budget_tokens": "thinking_budget",
    "thinking_budget_tokens": "thinking_budget",
    "thinking_token_budget": "thinking_budget",
    # SillyTavern sends each setting under the names of several servers at once.
    "ban_eos_token": "ignore_eos",
    "grammar_string": "grammar",
    "max_new_tokens": "max_tokens",
    "mirostat_mode": "mirostat",
    "nsigma": "top_n_sigma",
    "num_predict": "max_tokens",
    "rep_pen": "repeat_penalty",
    "rep_pen_range": "repeat_last_n",
    "repetition_penalty_range": "repeat_last_n",
    "sampler_seed": "seed",
    "stopping_strings": "stop",
    "typical": "typical_p",
}

#: vLLM's older names for the keys of `structured_outputs`.
GUIDED = {f"guided_{key}": key for key in ("regex", "choice", "json", "grammar")}

#: OpenAI's fields that ask nothing of the reply. A remote server is sent them.
BOOKKEEPING = frozenset(
    {"user", "metadata", "store", "service_tier", "safety_identifier"}
    | {"prompt_cache_key", "prompt_cache_retention"}
)

#: What SillyTavern says of its own connection, and of the length that it has cut the prompt to.
_CLIENT_NOTES = frozenset({"api_type", "api_server", "legacy_api", "truncation_length", "num_ctx"})
#: Its other way to say `dynatemp_range`.
_DYNATEMP = frozenset({"dynamic_temperature", "dynatemp_low", "dynatemp_high"})

#: Fields of other servers that are accepted only at these values, where they ask for nothing.
NEUTRAL_ONLY: dict[str, tuple[object, ...]] = {
    # OpenAI
    "best_of": (1,),
    "suffix": ("",),
    "modalities": (["text"],),
    "verbosity": ("medium",),
    # vLLM
    "skip_special_tokens": (True,),
    "use_beam_search": (False,),
    "length_penalty": (1,),
    "priority": (0,),
    "early_stopping": (False,),
    "spaces_between_special_tokens": (True,),
    # llama-server
    "backend_sampling": (False,),
    "chat_format": (0,),
    "chat_parser": ("",),
    "generation_prompt": ("",),
    "grammar_lazy": (False,),
    "grammar_triggers": ([],),
    "grammar_type": ("", "user"),
    "id_slot": (-1,),
    "lora": ([],),
    "n_cache_reuse": (0,),
    "n_discard": (0,),
    "n_indent": (0,),
    "n_keep": (0,),
    "parse_tool_calls": (True,),
    "post_sampling_probs": (False,),
    "preserved_tokens": ([],),
    "reasoning_budget_end_tag": ("",),
    "reasoning_budget_end_tags": ([],),
    "reasoning_budget_start_tag": ("",),
    "reasoning_control": (False,),
    "reasoning_format": ("auto", "deepseek"),
    "response_fields": ([],),
    "return_progress": (False,),
    "speculative.n_max": (0,),
    "speculative.n_min": (0,),
    "speculative.ngram_min_hits": (1,),
    "speculative.ngram_size_m": (48,),
    "speculative.ngram_size_n": (12,),
    "speculative.p_min": (0,),
    "speculative.type": ("none",),
    "sse_ping_interval": (15,),
    "t_max_predict_ms": (-1, 0),
    "timings_per_token": (False,),
    "verbose": (False,),
    # SillyTavern
    "add_bos_token": (True,),
    "custom_token_bans": ("", []),
    "epsilon_cutoff": (0,),
    "eta_cutoff": (0,),
    "guidance_scale": (1,),
    "include_reasoning": (True,),
    "max_tokens_second": (0,),
    "negative_prompt": ("",),
    "rep_pen_slope": (1, 0),
    "skew": (0,),
    "smoothing_curve": (1,),
    "smoothing_factor": (0,),
    "tfs": (1,),
    "tfs_z": (1,),
    "top_a": (0,),
}


def respell(given: Mapping[str, Any]) -> dict[str, Any]:
    """Put each value under its main name, and leave out what is null or asks for nothing."""
    params: dict[str, Any] = {}
    spelt: dict[str, str] = {}
    for spelling, value in without_copies(given).items():
        if value is None or value in NEUTRAL_ONLY.get(spelling, ()):
            continue
        if spelling == "n_probs" and value == 0:
            continue  # In llama.cpp this turns logprobs off, where `top_logprobs: 0` keeps them on.
        name = ALIASES.get(spelling, spelling)
        if spelling in GUIDED:
            name, value = "structured_outputs", {GUIDED[spelling]: value}
        if name in params and params[name] != value:
            raise RequestError(f"disagrees with {spelt[name]}; give only one", param=spelling)
        params[name], spelt[name] = value, spelling
    return params


def without_copies(given: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the fields that say only what the others, or the prompt, already say."""
    return {name: value for name, value in given.items() if not _is_copy(name, given)}


def _is_copy(spelling: str, given: Mapping[str, Any]) -> bool:
    if spelling == "best_of":
        return bool(given[spelling] == given.get("n"))
    if spelling == "repetition_penalty":  # To apply both would square it.
        return bool(given[spelling] == given.get("rep_pen"))
    if spelling == "custom_token_bans":  # For llama.cpp, SillyTavern has them in `logit_bias` too.
        return given.get("api_type") == "llamacpp" and bool(given.get("logit_bias"))
    if spelling in _DYNATEMP:
        return "dynatemp_range" in given or given.get("dynamic_temperature") is False
    return spelling in _CLIENT_NOTES and "api_type" in given


def main_name(spelling: str) -> str:
    return "structured_outputs" if spelling in GUIDED else ALIASES.get(spelling, spelling)


def merge(defaults: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Lay some parameters over others, whichever names each side uses."""
    given = {name: value for name, value in overrides.items() if value is not None}
    taken = {main_name(name) for name in given}
    return {name: value for name, value in defaults.items() if main_name(name) not in taken} | given
