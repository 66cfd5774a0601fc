"""The `Runner` that makes forward passes with `llama_decode`."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Sequence
from typing import Any

import llama_cpp as llama
import numpy as np

from stopwhen.engines.llama_cpp import log
from stopwhen.engines.local.runner import BATCH_TOKENS, SCORED_TOKENS, BatchEntry, Logits
from stopwhen.engines.local.sizes import Sizes
from stopwhen.errors import EngineError, ModelError

#: The widest gap between slots in use that is cheaper to fill than to make a second pass for.
_WIDEST_PADDING = 2

_WHOLE_STATE = 0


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
        self._batch = llama.llama_batch_init(settings.n_batch, 0, 1)

    def run(self, batch: Sequence[BatchEntry]) -> list[Logits]:
        padding = self._padding(batch)
        ordered = sorted([*batch, *padding])
        self._fill(ordered)
        failure = llama.llama_decode(self._context, self._batch)
        for entry in padding:
            llama.llama_memory_seq_rm(self._memory, entry.slot, entry.position, -1)
        if failure:
            raise EngineError(f"llama_decode returned {failure}: {log.last_errors()}")

        rows, by_slot, start = self._logits(sum(entry.wanted for entry in batch)), {}, 0
        for slot, _, _, wanted in ordered:
            by_slot[slot] = rows[start : start + wanted]
            start += wanted
        return [by_slot[entry.slot] for entry in batch]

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
        llama.llama_batch_free(self._batch)
        llama.llama_free(self._context)
        llama.llama_model_free(self._model)

    def _logits(self, rows: int) -> Logits:
        if not rows:
            return np.empty((0, self._width), np.float32)
        address = ctypes.addressof(llama.llama_get_logits(self._context).contents)
        floats = (ctypes.c_float * (rows * self._width)).from_address(address)
        return np.ndarray((rows, self._width), np.float32, memoryview(floats))

    def _padding(self, batch: Sequence[BatchEntry]) -> list[BatchEntry]:
        """A throwaway token for each slot in a narrow gap.

        llama.cpp runs only consecutive slots together, so one idle or paused slot in the middle
        would otherwise double the passes over the weights.
        """
        padding = []
        for low, high in itertools.pairwise(sorted(entry.slot for entry in batch)):
            if high - low - 1 <= _WIDEST_PADDING:
                for slot in range(low + 1, high):
                    position = llama.llama_memory_seq_pos_max(self._memory, slot) + 1
                    if position < self.context:
                        padding.append(BatchEntry(slot, position, [0], 0))
        return padding

    def _fill(self, entries: Sequence[BatchEntry]) -> None:
        batch, index = self._batch, 0
        tokens, positions, wanted = batch.token, batch.pos, batch.logits
        counts, slots = batch.n_seq_id, batch.seq_id
        for entry in entries:
            first_wanted = len(entry.tokens) - entry.wanted
            for offset, token in enumerate(entry.tokens):
                tokens[index] = token
                positions[index] = entry.position + offset
                counts[index] = 1
                slots[index][0] = entry.slot
                wanted[index] = offset >= first_wanted
                index += 1
        batch.n_tokens = index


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
