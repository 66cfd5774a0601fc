"""The binding of `top_k.c`, which an install compiles if it finds a C compiler."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Collection
from pathlib import Path
from typing import Any

import llama_cpp as llama

from stopwhen.engines.local.runner import Logits
from stopwhen.engines.local.shortlist import Draw

_APPLY = ctypes.cast(llama.llama_sampler_apply, ctypes.c_void_p)

#: More recent tokens than this would hardly ever leave a shortlist that is short enough.
_LONGEST_LOOKBACK = 1024


class CompiledTopK:
    """Finds the shortlist of a chain that begins with `top_k`, and draws from it, in one call."""

    def __init__(self, library: Path) -> None:
        # Neither has `argtypes`, which are slow to check. The second keeps the GIL, since to get it
        # back can take many times as long as the call. Only penalties can make the call long.
        self._draw = ctypes.CDLL(str(library)).stopwhen_draw
        self._draw_briefly = ctypes.PyDLL(str(library)).stopwhen_draw

    def bind(self, chain: Any, logits: Logits, top_k: int, recent: Collection[int]) -> Draw:
        """A draw from a row. If it gives None, the chain has to be given its candidates.

        Args:
            chain: A pointer to the `llama_sampler`.
            recent: The tokens that its penalties read.
        """
        row, size = ctypes.byref(ctypes.c_float.from_buffer(logits.data)), len(logits)

        def draw() -> int | None:
            if not recent:
                token: int = self._draw_briefly(_APPLY, chain, row, size, top_k, None, 0)
            elif len(recent) <= _LONGEST_LOOKBACK:
                ids = array("i", set(recent))
                token = self._draw(_APPLY, chain, row, size, top_k, ids.tobytes(), len(ids))
            else:
                return None
            return None if token < 0 else token

        return draw


def load(library: Path) -> CompiledTopK | None:
    try:
        return CompiledTopK(library)
    except (OSError, AttributeError):
        return None


COMPILED = load(Path(__file__).with_name("libtop_k.so"))
