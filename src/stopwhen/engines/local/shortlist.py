"""The shortlist: the few tokens that a sampler chain could keep, found without sorting the rest."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stopwhen.engines.local.runner import Logits

#: Chooses a token in one pass over the row that it is bound to. With None, it has changed nothing.
Draw: TypeAlias = Callable[[], int | None]

#: The fewest columns that the logits are laid out in. Long rows suit the CPU's vector units.
_COLUMNS = 1024

#: From this size on, a vocabulary outgrows the CPU's nearer caches, and is folded into 16 rows.
_LARGE, _FOLDS = 65_536, 16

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

    Attributes:
        top_k: How many tokens the chain keeps, if it begins with `top_k`, and otherwise 0.
        recent: The tokens that its penalties read.
    """

    def __init__(self, settings: Mapping[str, Any], lookback: int) -> None:
        on = (name for name in settings["samplers"] if name in _SWITCHES)
        first = next((name for name in on if _SWITCHES[name](settings)), None)
        if settings["mirostat"]:
            first = None
        self.top_k: int = settings["top_k"] if first == "top_k" else 0
        plain_min_p = first == "min_p" and not lookback and settings["min_keep"] <= 1
        self._min_p: float = min(settings["min_p"], 1) if plain_min_p else 0
        self.recent: deque[int] = deque(maxlen=lookback)

    def accept(self, token: int) -> None:
        self.recent.append(token)

    def of(self, logits: Logits) -> tuple[NDArray[np.intp], Logits] | None:
        """The ids on the list, in order, and their logits. None if the chain needs them all."""
        penalised = np.unique(self.recent) if self.recent else ()
        if self.top_k:
            ids = _highest(logits, self.top_k + len(penalised))
        elif self._min_p:
            ids = _reaching(logits, logits.max() + math.log(self._min_p) - _MARGIN)
        else:
            return None
        if ids is None:
            return None
        if self.recent:
            ids = np.union1d(ids, penalised)
        listed = logits[ids]
        # The order in which llama.cpp's `top_k` leaves equal logits depends on all the others.
        return None if self.top_k and len(set(listed.tolist())) < len(ids) else (ids, listed)


def _highest(logits: Logits, count: int) -> NDArray[np.intp] | None:
    """The ids of the `count` highest logits and a few more, in order, if they are cheap to find."""
    if len(logits) < _LARGE or len(logits) % _FOLDS:
        return _reaching(logits, _floor(logits, count))
    # Only the few columns with a high peak are read twice.
    grid = logits.reshape(_FOLDS, -1)
    peaks = np.fmax.reduce(grid)
    floor = _floor(peaks, count)
    if (columns := _reaching(peaks, floor)) is None:
        return _reaching(logits, _floor(logits, count))
    rows, places = (grid.take(columns, 1) >= floor).nonzero()
    return rows * len(peaks) + columns[places]


def _reaching(logits: Logits, floor: np.float32) -> NDArray[np.intp] | None:
    return (logits >= floor).nonzero()[0] if math.isfinite(floor) else None


def _floor(logits: Logits, count: int) -> np.float32:
    """A logit that `count` tokens reach, and not many more; or -inf, if none is cheap to find."""
    columns = max(_COLUMNS, 4 * count)
    if (rows := len(logits) // columns) < 4:
        return np.float32(-np.inf)
    peaks = np.fmax.reduce(logits[: rows * columns].reshape(rows, columns))
    peaks.partition(-count)
    floor: np.float32 = peaks[-count]
    return floor
