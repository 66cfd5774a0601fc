"""llama.cpp's sampler chain, built as llama-server builds it, over any row of logits."""

from __future__ import annotations

import ctypes
import functools
import secrets
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from stopwhen.engines.local.runner import Logits
from stopwhen.params.samplers import DEFAULT_ORDER

#: llama.cpp's defaults. A model's file may override some.
DEFAULTS: Mapping[str, Any] = {
    "temperature": 0.8,
    "top_k": 40,
    "top_p": 0.95,
    "min_p": 0.05,
    "typical_p": 1.0,
    "top_n_sigma": -1.0,
    "min_keep": 0,
    "dynatemp_range": 0.0,
    "dynatemp_exponent": 1.0,
    "xtc_probability": 0.0,
    "xtc_threshold": 0.1,
    "dry_multiplier": 0.0,
    "dry_base": 1.75,
    "dry_allowed_length": 2,
    "dry_penalty_last_n": 64,
    "dry_sequence_breakers": ("\n", ":", '"', "*"),
    "mirostat": 0,
    "mirostat_tau": 5.0,
    "mirostat_eta": 0.1,
    "adaptive_target": -1.0,
    "adaptive_decay": 0.9,
    "repeat_penalty": 1.0,
    "repeat_last_n": 64,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "samplers": DEFAULT_ORDER,
    "seed": -1,
}

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
_RANDOM_SEED = 2**32 - 1  # llama.cpp takes this seed to mean none


@functools.cache
def _every_id(size: int) -> NDArray[np.int32]:
    return np.arange(size, dtype=np.int32)


class Sampler:
    """The sampler chain of one sequence.

    Args:
        settings: A value for every key of `DEFAULTS`.
        size: How many tokens the vocabulary has.
        prompt: The tokens that the penalties start from.
        context: The most tokens that there can be to look back on.
        vocabulary: llama.cpp's handle, which only DRY needs.
    """

    def __init__(
        self,
        settings: Mapping[str, Any],
        size: int,
        prompt: Sequence[int],
        context: int,
        vocabulary: Any = None,
    ) -> None:
        self._settings = settings
        self._size = size
        self._context = context
        self._vocabulary = vocabulary
        seed = settings["seed"]
        self._seed = secrets.randbelow(_RANDOM_SEED) if seed == -1 else seed % _RANDOM_SEED
        self._lookback = 0

        self._chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_params(no_perf=True))
        # Not at exit, when the step loop may still be sampling.
        weakref.finalize(self, llama.llama_sampler_free, self._chain).atexit = False
        for stage in self._stages():
            llama.llama_sampler_chain_add(self._chain, stage)
        for token in prompt[max(0, len(prompt) - self._lookback) :]:
            self.accept(token)

    def pick(self, logits: Logits, *, masked: bool) -> int:
        """Choose a token. `masked` says that a grammar has ruled some out."""
        if self._plainly_greedy:
            return int(logits.argmax())
        ids = _every_id(len(logits))
        # Leaving tokens out pays only if they are many, but `typical_p` cannot weigh them at all.
        if masked and (
            np.count_nonzero(allowed := logits > -np.inf) < len(logits) // 2
            or self._settings["typical_p"] < 1
        ):
            ids, logits = ids[allowed], logits[allowed]
        candidates = np.zeros(len(ids), _CANDIDATE)
        candidates["id"] = ids
        candidates["logit"] = logits
        data = ctypes.cast(candidates.ctypes.data, llama.llama_token_data_p)
        array = llama.llama_token_data_array(data, len(ids), -1, False)
        llama.llama_sampler_apply(self._chain, ctypes.byref(array))
        # Extreme settings can overflow and leave nothing chosen, or something that was ruled out.
        if 0 <= array.selected < array.size and array.data[array.selected].logit > -np.inf:
            return int(array.data[array.selected].id)
        return int(ids[logits.argmax()])

    def accept(self, token: int) -> None:
        llama.llama_sampler_accept(self._chain, token)

    def _stages(self) -> Iterator[Any]:
        settings, seed = self._settings, self._seed
        self._plainly_greedy = False
        if version := settings["mirostat"]:
            target = (seed, settings["mirostat_tau"], settings["mirostat_eta"])
            yield llama.llama_sampler_init_temp(settings["temperature"])
            if version == 1:
                yield llama.llama_sampler_init_mirostat(self._size, *target, 100)
            else:
                yield llama.llama_sampler_init_mirostat_v2(*target)
            return

        order = settings["samplers"]
        yield from filter(None, map(self._stage, order))
        if "adaptive_p" in order:
            target = (settings["adaptive_target"], settings["adaptive_decay"], seed)
            yield llama.llama_sampler_init_adaptive_p(*target)
            return
        yield llama.llama_sampler_init_dist(seed)
        self._plainly_greedy = (
            "temperature" in order
            and settings["temperature"] == settings["dynatemp_range"] == 0
            and settings["xtc_probability"] == self._lookback == 0
            and settings["typical_p"] == 1
        )

    def _stage(self, name: str) -> Any:
        settings, keep = self._settings, self._settings["min_keep"]
        match name:
            case "penalties":
                weights = [
                    settings[f"{kind}_penalty"] for kind in ("repeat", "frequency", "presence")
                ]
                if weights != [1, 0, 0]:
                    window = self._window("repeat_last_n")
                    return llama.llama_sampler_init_penalties(self._size, window, *weights)
            case "dry" if settings["dry_multiplier"]:
                breakers = [text.encode() for text in settings["dry_sequence_breakers"]]
                return llama.llama_sampler_init_dry(
                    self._vocabulary,
                    settings["dry_multiplier"],
                    settings["dry_base"],
                    settings["dry_allowed_length"],
                    self._window("dry_penalty_last_n"),
                    (ctypes.c_char_p * len(breakers))(*breakers),
                    len(breakers),
                )
            case "top_n_sigma":
                return llama.llama_sampler_init_top_n_sigma(settings["top_n_sigma"])
            case "top_k":
                return llama.llama_sampler_init_top_k(settings["top_k"])
            case "typ_p":
                return llama.llama_sampler_init_typical(settings["typical_p"], keep)
            case "top_p":
                return llama.llama_sampler_init_top_p(settings["top_p"], keep)
            case "min_p":
                return llama.llama_sampler_init_min_p(settings["min_p"], keep)
            case "xtc":
                chance, threshold = settings["xtc_probability"], settings["xtc_threshold"]
                return llama.llama_sampler_init_xtc(chance, threshold, keep, self._seed)
            case "temperature":
                spread = (settings["dynatemp_range"], settings["dynatemp_exponent"])
                return llama.llama_sampler_init_temp_ext(settings["temperature"], *spread)
        return None

    def _window(self, name: str) -> int:
        """How far a penalty looks back. llama.cpp allocates that much, so it is capped."""
        asked: int = self._settings[name]
        window = self._context if asked < 0 else min(asked, self._context)
        self._lookback = max(self._lookback, window)
        return window
