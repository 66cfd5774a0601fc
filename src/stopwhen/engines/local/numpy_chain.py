"""The common samplers in numpy, for an install without llama.cpp."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stopwhen.engines.llama_package import HOW_TO_INSTALL
from stopwhen.engines.local.runner import Logits
from stopwhen.engines.local.scores import log_softmax
from stopwhen.errors import unsupported
from stopwhen.params import is_neutral

#: The parameters that turn on a sampler that only llama.cpp has.
_LLAMA_CPP_ONLY = (
    "top_n_sigma",
    "dynatemp_range",
    "xtc_probability",
    "mirostat",
    "adaptive_target",
)


class NumpyChain:
    """Gives each token the chance that llama.cpp's chain would, though a seed draws differently.

    Attributes:
        lookback: How many of the last tokens its penalties read.
    """

    def __init__(self, settings: Mapping[str, Any], seed: int, context: int) -> None:
        for name in _LLAMA_CPP_ONLY:
            if not is_neutral(name, settings):
                fault = f"is one of llama.cpp's own samplers; add them with {HOW_TO_INSTALL}"
                raise unsupported(name, fault)
        self._settings = settings
        self._random = np.random.default_rng(seed)
        self._penalties = [
            settings[f"{kind}_penalty"] for kind in ("repeat", "frequency", "presence")
        ]
        window = context if settings["repeat_last_n"] < 0 else settings["repeat_last_n"]
        self.lookback = 0 if self._penalties == [1, 0, 0] else min(window, context)
        self._recent: deque[int] = deque(maxlen=self.lookback)

    def draw(self, ids: NDArray[np.integer], logits: Logits) -> int | None:
        """One of `ids`, or None if the settings overflowed and left no token that is allowed."""
        allowed = logits > -np.inf
        ids, logits = ids[allowed], logits[allowed]
        with np.errstate(all="ignore"):
            for name in self._settings["samplers"]:
                if name == "penalties" and self._recent:
                    logits = self._penalised(ids, logits)
                elif name == "temperature" and self._settings["temperature"]:
                    logits = (logits - logits.max()) / self._settings["temperature"]
                elif (kept := self._survivors(name, logits)) is not None:
                    ids, logits = ids[kept], logits[kept]
            totals = np.exp(logits - logits.max()).cumsum(dtype=np.float64)
        if not np.isfinite(totals[-1]):
            return None
        return int(ids[totals.searchsorted(self._random.random() * totals[-1], side="right")])

    def accept(self, token: int) -> None:
        self._recent.append(token)

    def _penalised(self, ids: NDArray[np.integer], logits: Logits) -> Logits:
        repeat, frequency, presence = self._penalties
        counts = np.bincount(self._recent, minlength=ids.max() + 1)[ids]
        lowered = np.where(logits > 0, logits / repeat, logits * repeat)
        return np.where(counts > 0, lowered - counts * frequency - presence, logits)

    def _survivors(self, name: str, logits: Logits) -> NDArray[np.intp] | None:
        """The places of the candidates that a truncating sampler keeps. None if it is off."""
        settings = self._settings
        fewest = max(settings["min_keep"], 1)
        match name:
            case "temperature":
                return _likeliest(logits, 1)
            case "top_k" if settings["top_k"] > 0:
                return _likeliest(logits, settings["top_k"])
            case "min_p" if settings["min_p"] > 0:
                floor = logits.max() + np.log(settings["min_p"])
                return _likeliest(logits, max(int(np.count_nonzero(logits >= floor)), fewest))
            case "top_p" if settings["top_p"] < 1:
                scores = log_softmax(logits)
                return _nucleus(np.argsort(-scores), scores, settings["top_p"], fewest)
            case "typ_p" if settings["typical_p"] < 1:
                scores = log_softmax(logits)
                entropy = -np.nansum(np.exp(scores) * scores)
                order = np.argsort(np.abs(scores + entropy))
                return _nucleus(order, scores, settings["typical_p"], fewest)
        return None


def _likeliest(logits: Logits, count: int) -> NDArray[np.intp]:
    count = min(count, len(logits))
    return np.argpartition(logits, -count)[-count:]


def _nucleus(order: NDArray[np.intp], scores: Logits, mass: float, fewest: int) -> NDArray[np.intp]:
    """The first candidates in `order` whose probabilities add up to `mass`."""
    needed = int(np.exp(scores[order]).cumsum(dtype=np.float64).searchsorted(mass)) + 1
    return order[: max(needed, fewest)]
