"""Picks a token from a row of logits, with llama.cpp's samplers wherever they are installed."""

from __future__ import annotations

import functools
import secrets
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stopwhen.engines import llama_package
from stopwhen.engines.local.numpy_chain import NumpyChain
from stopwhen.engines.local.runner import Logits
from stopwhen.engines.local.shortlist import Draw, Shortlist
from stopwhen.params.samplers import DEFAULT_ORDER

if TYPE_CHECKING:
    from stopwhen.engines.local.llama_chain import DrySamplers, LlamaChain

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
        dry: The model's DRY samplers, if it is llama.cpp's.

    Attributes:
        reads_tokens: Whether `accept` has anything to do.
    """

    def __init__(
        self,
        settings: Mapping[str, Any],
        size: int,
        prompt: Sequence[int],
        context: int,
        dry: DrySamplers | None = None,
    ) -> None:
        self._settings = settings
        seed = settings["seed"]
        seed = secrets.randbelow(_RANDOM_SEED) if seed == -1 else seed % _RANDOM_SEED
        self._chain: LlamaChain | NumpyChain
        if dry or llama_package.is_usable():
            from stopwhen.engines.local import llama_chain

            self._chain = llama_chain.LlamaChain(settings, seed, size, context, dry)
        else:
            self._chain = NumpyChain(settings, seed, context)
        self._shortlist = Shortlist(settings, self._chain.lookback)
        self.reads_tokens = self._chain.lookback > 0 or "adaptive_p" in settings["samplers"]
        for token in prompt[max(0, len(prompt) - self._chain.lookback) :]:
            self.accept(token)
        self._plainly_greedy = (
            "temperature" in settings["samplers"]
            and "adaptive_p" not in settings["samplers"]
            and settings["temperature"] == settings["dynatemp_range"] == settings["mirostat"] == 0
            and settings["xtc_probability"] == self._chain.lookback == 0
            and settings["typical_p"] == 1
        )

    def pick(self, logits: Logits, *, masked: bool) -> int | None:
        """Choose a token, if any is left. `masked` says that a grammar has ruled some out."""
        token = draw() if (draw := self.bind(logits)) else None
        if token is not None or self._plainly_greedy:
            return token
        if shortlist := self._shortlist.of(logits):
            token = self._chain.draw(*shortlist)
        elif _likeliest(logits) is None:
            return None
        else:
            token = self._chain.draw(*self._candidates(logits, masked))
        return _likeliest(logits) if token is None else token

    def bind(self, logits: Logits) -> Draw | None:
        """A quick draw from a row, if these samplers allow one. It is good until `close`."""
        if self._plainly_greedy:
            return functools.partial(_likeliest, logits)
        chain, shortlist = self._chain, self._shortlist
        if shortlist.top_k and not isinstance(chain, NumpyChain):
            return chain.bind_top_k(logits, shortlist.top_k, shortlist.recent)
        return None

    def accept(self, token: int) -> None:
        if self.reads_tokens:
            self._chain.accept(token)
            self._shortlist.accept(token)

    def close(self) -> None:
        """Free the chain on this thread, rather than on whichever lets go of the job last."""
        del self._chain

    def _candidates(self, logits: Logits, masked: bool) -> tuple[NDArray[np.int32], Logits]:
        ids = _every_id(len(logits))
        # Leaving tokens out pays only if they are many, but `typical_p` cannot weigh them at all.
        if masked and (
            np.count_nonzero(allowed := logits > -np.inf) < len(logits) // 2
            or self._settings["typical_p"] < 1
        ):
            return ids[allowed], logits[allowed]
        return ids, logits


def _likeliest(logits: Logits) -> int | None:
    token = int(logits.argmax())
    return token if logits[token] > -np.inf else None
