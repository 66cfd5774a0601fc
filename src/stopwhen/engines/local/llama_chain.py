"""llama.cpp's sampler chain, built as llama-server builds it, over any row of logits."""

from __future__ import annotations

import ctypes
import math
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from stopwhen.engines.local.limits import MAX_CACHED_DRY_SAMPLERS
from stopwhen.engines.local.runner import Logits
from stopwhen.engines.local.shortlist import Draw
from stopwhen.engines.local.top_k import COMPILED
from stopwhen.grammar.cache import Cache

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])

#: The candidates that a chain keeps room for, which is enough for a usual shortlist.
_ROOM = 256


class _Candidates:
    """A `llama_token_data_array`, with numpy's views of its fields."""

    def __init__(self, room: int) -> None:
        self._rows = np.zeros(room, _CANDIDATE)
        self._ids, self._logits = self._rows["id"], self._rows["logit"]
        self._first: Any = ctypes.cast(self._rows.ctypes.data, llama.llama_token_data_p)
        self._array = llama.llama_token_data_array()
        self._pointer = ctypes.pointer(self._array)

    def draw(self, chain: Any, ids: NDArray[np.integer], logits: Logits) -> int | None:
        array, size = self._array, len(ids)
        self._ids[:size], self._logits[:size] = ids, logits
        # A sampler may change any of these: XTC moves `data` on.
        array.data, array.size, array.selected, array.sorted = self._first, size, -1, False
        llama.llama_sampler_apply(chain, self._pointer)
        if 0 <= array.selected < array.size:
            chosen = array.data[array.selected]
            return int(chosen.id) if chosen.logit > -math.inf else None
        return None


class _Owned:
    """A `llama_sampler` that is freed with this."""

    def __init__(self, handle: Any, free: Callable[[Any], None] = llama.llama_sampler_free) -> None:
        self.handle = handle
        # Not at exit, when the step loop may still be sampling.
        weakref.finalize(self, free, handle).atexit = False


class _DryPool:
    """Clones of a DRY sampler, which may take megabytes each, for one chain after another."""

    def __init__(self, original: _Owned) -> None:
        self._original = original
        self._spare: list[_Owned] = []
        self._lending = threading.Lock()  # Several threads that clone would starve all others.

    def lend(self) -> _Owned:
        with self._lending:
            if self._spare:
                return self._spare.pop()
            return _Owned(llama.llama_sampler_clone(self._original.handle))

    def free_chain(self, clone: _Owned, place: int, chain: Any) -> None:
        """Free a chain, and return its clone, which is at index `place`, to the pool."""
        llama.llama_sampler_reset(llama.llama_sampler_chain_remove(chain, place))
        self._spare.append(clone)
        llama.llama_sampler_free(chain)


class DrySamplers:
    """A model's DRY samplers, to be cloned: setting one up reads the whole vocabulary."""

    def __init__(self, vocabulary: Any) -> None:
        self._vocabulary = vocabulary
        self._made = Cache[_Owned](MAX_CACHED_DRY_SAMPLERS)
        self._pools = weakref.WeakValueDictionary[_Owned, _DryPool]()

    def get(self, settings: Mapping[str, Any], window: int) -> _DryPool:
        """The pool for some settings, which lasts while any job has them."""
        numbers = [settings[f"dry_{name}"] for name in ("multiplier", "base", "allowed_length")]
        breakers = [text.encode() for text in settings["dry_sequence_breakers"]]

        def make() -> _Owned:
            texts = (ctypes.c_char_p * len(breakers))(*breakers)
            init = llama.llama_sampler_init_dry
            return _Owned(init(self._vocabulary, *numbers, window, texts, len(breakers)))

        original = self._made.get((*numbers, window, *breakers), make)
        return self._pools.setdefault(original, _DryPool(original))


class LlamaChain:
    """All of llama.cpp's samplers. The arguments are `Sampler`'s.

    Attributes:
        lookback: How many of the last tokens its penalties read.
    """

    def __init__(
        self,
        settings: Mapping[str, Any],
        seed: int,
        size: int,
        context: int,
        dry: DrySamplers | None,
    ) -> None:
        self._settings = settings
        self._seed = seed
        self._size = size
        self._context = context
        self._chain: _Owned | None = None
        self._dry: _DryPool | None = None
        self._accepted: list[int] = []
        self._candidates = _Candidates(_ROOM)
        self.lookback = 0

        order = () if settings["mirostat"] else settings["samplers"]
        self._weights = [
            settings[f"{kind}_penalty"] for kind in ("repeat", "frequency", "presence")
        ]
        if "penalties" in order and self._weights != [1, 0, 0]:
            self.lookback = self._window("repeat_last_n")
        if "dry" in order and settings["dry_multiplier"]:
            assert dry, "an engine without llama.cpp's vocabulary refuses DRY"
            window = self._window("dry_penalty_last_n")
            self.lookback = max(self.lookback, window)
            # A job that only waits in the queue is not lent a clone.
            self._dry = dry.get(settings, window)
        else:
            self._assemble()

    def draw(self, ids: NDArray[np.integer], logits: Logits) -> int | None:
        """One of `ids`, or None if the settings overflowed and left no token that is allowed."""
        candidates = self._candidates if len(ids) <= _ROOM else _Candidates(len(ids))
        return candidates.draw(self._handle(), ids, logits)

    def bind_top_k(self, logits: Logits, top_k: int, recent: Collection[int]) -> Draw | None:
        """The draw of `top_k.c`, if that is compiled. It can be called while this chain lasts."""
        return COMPILED.bind(self._handle(), logits, top_k, recent) if COMPILED else None

    def accept(self, token: int) -> None:
        if self._chain:
            llama.llama_sampler_accept(self._chain.handle, token)
        else:
            self._accepted.append(token)

    def _handle(self) -> Any:
        return (self._chain or self._assemble()).handle

    def _assemble(self) -> _Owned:
        options = llama.llama_sampler_chain_params(no_perf=True)
        handle, free = llama.llama_sampler_chain_init(options), llama.llama_sampler_free
        for place, stage in enumerate(self._stages()):
            if isinstance(stage, _DryPool):
                clone = stage.lend()
                stage, free = clone.handle, partial(stage.free_chain, clone, place)
            llama.llama_sampler_chain_add(handle, stage)
        self._chain = chain = _Owned(handle, free)
        for token in self._accepted:
            self.accept(token)
        return chain

    def _stages(self) -> Iterator[Any]:
        settings, seed = self._settings, self._seed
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

    def _stage(self, name: str) -> Any:
        settings, keep = self._settings, self._settings["min_keep"]
        match name:
            case "penalties" if self._weights != [1, 0, 0]:
                window = self._window("repeat_last_n")
                return llama.llama_sampler_init_penalties(self._size, window, *self._weights)
            case "dry":
                return self._dry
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
        return self._context if asked < 0 else min(asked, self._context)
