"""The shortlist: the few tokens that a sampler chain could keep, found without sorting the rest."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stopwhen.engines.local.runner import Logits

#: The fewest columns that the logits are laid out in. Long rows suit the CPU's vector units.
_COLUMNS = 1024

#: How far under `min_p`'s floor the shortlist reaches, so that rounding cannot matter.
_MARGIN = 0.01

#: For each sampler that truncates or weighs the whole vocabulary, whether it is on.
_SWITCHES = {
    "top_n_sigma": lambda settings: settings["top_n_sigma"] > 0,
    "top_k": lambda settings: settings["top_k"] > 0,
    "typ_p": lambda settings: settings["typical_p"] < 1,
    "top_p": lambda settings: settings["top_p"] < 1,
    "min_p": lambda settings: settings["min_p"] > 0,
    "xtc": lambda settings: settings["xtc_probability"] > 0,
    "temperature": lambda settings: settings["temperature"] != 1 or settings["dynatemp_range"] > 0,
}


class Shortlist:
    """Narrows the vocabulary ahead of a chain, which then draws the token it would have anyway.

    That is possible where the first sampler to act, penalties aside, is `top_k` or `min_p`.

    Args:
        lookback: How many of the last tokens the chain's penalties read. They change no others.
    """

    def __init__(self, settings: Mapping[str, Any], lookback: int) -> None:
        on = (name for name in settings["samplers"] if name in _SWITCHES)
        first = next((name for name in on if _SWITCHES[name](settings)), None)
        if settings["mirostat"]:
            first = None
        self._top_k: int = settings["top_k"] if first == "top_k" else 0
        plain_min_p = first == "min_p" and not lookback and settings["min_keep"] <= 1
        self._min_p: float = min(settings["min_p"], 1) if plain_min_p else 0
        self._recent: deque[int] = deque(maxlen=lookback)

    def accept(self, token: int) -> None:
        self._recent.append(token)

    def of(self, logits: Logits) -> NDArray[np.intp] | None:
        """The ids on the list, in order, or None if the chain has to see every token."""
        if self._min_p:
            floor = logits.max() + math.log(self._min_p) - _MARGIN
            return (logits >= floor).nonzero()[0] if np.isfinite(floor) else None
        if not self._top_k:
            return None
        if not self._recent:
            return _likeliest(logits, self._top_k)
        penalised = np.unique(self._recent)
        ids = _likeliest(logits, self._top_k + len(penalised))
        return None if ids is None else np.union1d(ids, penalised)


def _likeliest(logits: Logits, count: int) -> NDArray[np.intp] | None:
    """The `count` likeliest tokens and a few more, or None if they tie or are hard to find."""
    columns = max(_COLUMNS, 4 * count)
    if (rows := len(logits) // columns) < 4:
        return None
    # So many columns reach the floor that at least `count` tokens do.
    peaks = logits[: rows * columns].reshape(rows, columns).max(axis=0)
    peaks.partition(-count)
    if not (floor := peaks[-count]) > -np.inf:
        return None
    ids = (logits >= floor).nonzero()[0]
    # The order in which llama.cpp leaves equal logits depends on all the others.
    return ids if len(set(logits[ids].tolist())) == len(ids) else None
