"""The pre-tokenizers that llama.cpp has built in, and which one a ``tokenizer.json`` describes.

The match is exact, since a near miss gives a model that loads, runs and is quietly worse.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from stopwhen.models.convert.refusal import UnsupportedError

_LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def _bytes(*, use_regex: bool) -> dict[str, Any]:
    return {"type": "ByteLevel", "add_prefix_space": False, "use_regex": use_regex}


def _split(pattern: str) -> list[dict[str, Any]]:
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
    return [{**split, "invert": False}, _bytes(use_regex=False)]


#: llama.cpp's name; the steps; and whether a word that is a token skips the merges.
_BYTE_LEVEL = (
    ("smollm", [{"type": "Digits", "individual_digits": True}, _bytes(use_regex=True)], False),
    ("gpt-2", [_bytes(use_regex=True)], False),
    ("llama-bpe", _split(_LLAMA_3_WORDS), True),
    ("dbrx", _split(_LLAMA_3_WORDS), False),
    ("qwen2", _split(_LLAMA_3_WORDS.replace("{1,3}", "")), False),
)
_SENTENCEPIECE_NORMALIZER = [
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
]


def identify(tokenizer: Mapping[str, Any]) -> tuple[str, str]:
    """Return llama.cpp's names for the tokenizer and for its pre-tokenizer."""
    model = tokenizer["model"]
    affixed = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    if model.get("type", "BPE") != "BPE" or affixed:
        raise UnsupportedError("its tokenizer is not plain BPE")
    normalizer = _steps(tokenizer.get("normalizer"), "normalizers")
    steps = _steps(tokenizer.get("pre_tokenizer"), "pretokenizers")
    skips_merges = bool(model.get("ignore_merges"))
    if model.get("byte_fallback"):
        if normalizer == _SENTENCEPIECE_NORMALIZER and not steps and not skips_merges:
            return "llama", "default"
    elif not normalizer:
        for name, *known in _BYTE_LEVEL:
            if known == [steps, skips_merges]:
                return "gpt2", name
    raise UnsupportedError("its pre-tokenizer or normalizer is not one that is known to convert")


def _steps(stage: Mapping[str, Any] | None, sequence_key: str) -> list[dict[str, Any]]:
    """Flatten a stage, leaving out what has no effect on the tokens."""
    if stage is None:
        return []
    if stage["type"] == "Sequence":
        return [step for inner in stage[sequence_key] for step in _steps(inner, sequence_key)]
    defaults = {"use_regex": True} if stage["type"] == "ByteLevel" else {}
    return [defaults | {key: value for key, value in stage.items() if key != "trim_offsets"}]
