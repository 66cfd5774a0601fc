"""The `Runner` that makes forward passes with `llama_decode`."""

from __future__ import annotations

import ctypes
import itertools
from array import array
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, TypeAlias

import llama_cpp as llama
import numpy as np

from stopwhen.engines.llama_cpp import log
from stopwhen.engines.local.runner import BATCH_TOKENS, SCORED_TOKENS, BatchEntry, Logits
from stopwhen.engines.local.sizes import Sizes
from stopwhen.errors import EngineError, ModelError

#: The widest gap between slots in use that is cheaper to fill than to make a second pass for.
_WIDEST_PADDING = 2

_WHOLE_STATE = 0

#: What decides where an entry's logits are.
_Layout: TypeAlias = tuple[int, int, Sequence[int]]
_layout_of = attrgetter("slot", "wanted", "skipped")


def context_settings(sizes: Sizes) -> Any:
    settings = llama.llama_context_default_params()
    settings.n_ctx = sizes.slots * -(-sizes.context // 256) * 256  # llama.cpp pads each slot to 256
    settings.n_seq_max = sizes.slots
    settings.n_batch = BATCH_TOKENS + sizes.slots
    settings.n_ubatch = BATCH_TOKENS
    settings.n_outputs_max = SCORED_TOKENS + sizes.slots
    settings.n_threads = settings.n_threads_batch = sizes.threads
    settings.kv_unified = False  # With a cache each, no sequence pays for the others' length.
    settings.swa_full = True  # Tokens that a sliding window has passed stay, so a slot can go back.
    settings.no_perf = True
    return settings


def is_recurrent(model: Any) -> bool:
    return bool(llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model))


def make_runner(model: Any, sizes: Sizes) -> LlamaRunner:
    return (RecurrentLlamaRunner if is_recurrent(model) else LlamaRunner)(model, sizes)


class _Batch:
    """A `llama_batch` over arrays of our own, which are quicker to write than its pointers."""

    def __init__(self, room: int) -> None:
        self._tokens, self._positions, self._slots = (array("i", [0] * room) for _ in range(3))
        self._wanted = array("b", [0] * room)
        self._ones = array("i", [1] * room)
        first = self._slots.buffer_info()[0]
        self._slot_addresses = (ctypes.c_void_p * room)(*range(first, first + 4 * room, 4))
        self.struct = llama.llama_batch()
        kinds: dict[str, Any] = {field[0]: field[1] for field in llama.llama_batch._fields_}
        for name, values in {
            "token": self._tokens,
            "pos": self._positions,
            "n_seq_id": self._ones,
            "logits": self._wanted,
        }.items():
            setattr(self.struct, name, ctypes.cast(values.buffer_info()[0], kinds[name]))
        self.struct.seq_id = ctypes.cast(self._slot_addresses, kinds["seq_id"])

    def fill(self, entries: Sequence[BatchEntry]) -> int:
        """Put some entries in it, and return how many rows of logits they want."""
        index = rows = 0
        for slot, position, tokens, wanted, skipped in entries:
            if len(tokens) == 1:  # As nearly all are.
                self._tokens[index], self._positions[index] = tokens[0], position
                self._slots[index], self._wanted[index] = slot, wanted
                index, rows = index + 1, rows + wanted
                continue
            first, first_wanted = index, index + len(tokens) - wanted
            for token in tokens:
                self._tokens[index], self._positions[index] = token, position
                self._slots[index], self._wanted[index] = slot, index >= first_wanted
                index, position = index + 1, position + 1
            for each in skipped:
                self._wanted[first + each] = False
            rows += wanted - len(skipped)
        self.struct.n_tokens = index
        return rows


class LlamaRunner:
    """A `Runner` over a `llama_model`, which it frees when it is closed."""

    def __init__(self, model: Any, sizes: Sizes) -> None:
        self.slots, self.context = sizes.slots, sizes.context
        self._model = model
        self._width = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        settings = context_settings(sizes)
        self._context = llama.llama_init_from_model(model, settings)
        if not self._context:
            raise ModelError(
                f"there is no room for {self.slots} requests of {self.context} tokens; lower "
                f"`parallel`, `context` or, on a GPU, `gpu_layers` ({log.last_errors()})"
            )
        self._memory = llama.llama_get_memory(self._context)
        self._batch = _Batch(settings.n_batch)
        self._outputs: Logits = np.empty((0, self._width), np.float32)
        self._outputs_address = 0
        self._layout: list[_Layout] = []  # That of the last batch, which `_results` are for.
        self._results: list[Logits] = []

    def run(self, batch: Sequence[BatchEntry]) -> list[Logits]:
        ordered = sorted(batch)
        has_gaps = ordered[-1].slot - ordered[0].slot >= len(ordered)
        if padding := self._padding(ordered) if has_gaps else ():
            ordered = sorted([*ordered, *padding])
        wanted = self._batch.fill(ordered)
        failure = llama.llama_decode(self._context, self._batch.struct)
        for entry in padding:
            llama.llama_memory_seq_rm(self._memory, entry.slot, entry.position, -1)
        if failure:
            raise EngineError(f"llama_decode returned {failure}: {log.last_errors()}")

        rows, layout = self._logits(wanted), [*map(_layout_of, batch)]
        if layout != self._layout:
            by_slot, start = {}, 0
            for slot, count, skipped in sorted(layout):
                end = start + count - len(skipped)
                by_slot[slot], start = rows[start:end], end
            self._layout, self._results = layout, [by_slot[entry.slot] for entry in batch]
        return self._results

    def truncate(self, slot: int, length: int) -> int:
        if length and llama.llama_memory_seq_rm(self._memory, slot, length, -1):
            return length
        llama.llama_memory_seq_rm(self._memory, slot, -1, -1)
        return 0

    def copy(self, source: int, target: int) -> bool:
        self.truncate(target, 0)
        llama.llama_memory_seq_cp(self._memory, source, target, -1, -1)
        return True

    def close(self) -> None:
        llama.llama_free(self._context)
        llama.llama_model_free(self._model)

    def _logits(self, rows: int) -> Logits:
        """A view of at least so many rows of llama.cpp's output, which moves only to grow."""
        if rows:
            address = ctypes.addressof(llama.llama_get_logits(self._context).contents)
            if address != self._outputs_address or rows > len(self._outputs):
                floats = (ctypes.c_float * (rows * self._width)).from_address(address)
                self._outputs = np.ndarray((rows, self._width), np.float32, memoryview(floats))
                self._outputs_address = address
                self._layout = []  # `_results` may be views of memory that has been freed.
        return self._outputs

    def _padding(self, batch: Sequence[BatchEntry]) -> list[BatchEntry]:
        """A throwaway token for each slot in a narrow gap of a sorted batch.

        llama.cpp runs only consecutive slots together, so one idle or paused slot in the middle
        would otherwise double the passes over the weights.
        """
        padding = []
        for low, high in itertools.pairwise(entry.slot for entry in batch):
            if high - low - 1 <= _WIDEST_PADDING:
                for slot in range(low + 1, high):
                    position = llama.llama_memory_seq_pos_max(self._memory, slot) + 1
                    if position < self.context:
                        padding.append(BatchEntry(slot, position, [0], 0))
        return padding


class RecurrentLlamaRunner(LlamaRunner):
    """A `RecurrentRunner`, for models such as Mamba, LFM2 and Qwen3.5."""

    def save(self, slot: int, parts: int = llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY) -> bytearray:
        state = bytearray(llama.llama_state_seq_get_size_ext(self._context, slot, parts))
        data = (ctypes.c_uint8 * len(state)).from_buffer(state)
        if not llama.llama_state_seq_get_data_ext(self._context, data, len(state), slot, parts):
            raise EngineError(f"llama.cpp could not save a state: {log.last_errors()}")
        return state

    def restore(
        self, slot: int, state: bytearray, parts: int = llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
    ) -> bool:
        data = (ctypes.c_uint8 * len(state)).from_buffer(state)
        return bool(llama.llama_state_seq_set_data_ext(self._context, data, len(data), slot, parts))

    def copy(self, source: int, target: int) -> bool:
        # llama.cpp's own copy is put off until the next pass, when it would undo a `restore`.
        self.truncate(target, 0)
        if not self.restore(target, self.save(source, _WHOLE_STATE), _WHOLE_STATE):
            raise EngineError(f"llama.cpp could not copy a slot: {log.last_errors()}")
        return True

    def _padding(self, batch: Sequence[BatchEntry]) -> list[BatchEntry]:
        return []  # A throwaway token could not be taken out again.
