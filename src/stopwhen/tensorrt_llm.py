"""The conventions of TensorRT-LLM's Triton models, across layouts and releases."""

from __future__ import annotations

from collections.abc import Container, Sequence
from itertools import accumulate

#: Inputs that mean the same. The first of each group is the name in today's `ensemble`.
_SYNONYMS = (
    ("max_tokens", "request_output_len", "sampling_param_max_tokens"),
    ("stream", "streaming"),
    ("temperature", "sampling_param_temperature"),
    ("top_k", "runtime_top_k", "sampling_param_top_k"),
    ("top_p", "runtime_top_p", "sampling_param_top_p"),
    ("presence_penalty", "sampling_param_presence_penalty"),
    ("frequency_penalty", "sampling_param_frequency_penalty"),
    ("length_penalty", "len_penalty"),
    ("seed", "random_seed", "sampling_param_seed"),
    ("min_tokens", "min_length"),
    ("exclude_input_in_output", "sampling_param_exclude_input_from_output"),
    ("return_perf_metrics", "sampling_param_return_perf_metrics"),
)
_GROUPS = {name: group for group in _SYNONYMS for name in group}


def spelling(name: str, inputs: Container[str]) -> str | None:
    """What a model with these inputs calls `name`, or None if it has no such input."""
    return next((each for each in (name, *_GROUPS.get(name, ())) if each in inputs), None)


def is_core(inputs: Container[str]) -> bool:
    """Whether a model with these inputs is the generator itself, classic or LLM-API."""
    classic = "input_ids" in inputs and "request_output_len" in inputs
    return classic or "sampling_param_max_tokens" in inputs


def is_filled(parameter: str) -> bool:
    """Whether a config parameter has a value. Upstream's templates leave `${name}` in the rest."""
    return bool(parameter) and not parameter.startswith("${")


def is_true(parameter: str) -> bool:
    return parameter.lower() in ("true", "t", "yes", "y", "1")


def word_list(words: Sequence[Sequence[int]]) -> list[list[int]]:
    """Token sequences as `stop_words_list` takes them: all the ids, and where each one ends."""
    tokens = [token for word in words for token in word]
    ends = list(accumulate(len(word) for word in words if word))
    return [tokens, ends + [-1] * (len(tokens) - len(ends))]
