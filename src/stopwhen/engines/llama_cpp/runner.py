"""The `Runner` that makes forward passes with `llama_decode`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import llama_cpp as llama
import numpy as np

from stopwhen.engines.llama_cpp import log
from stopwhen.engines.local.runner import BATCH_TOKENS, SCORED_TOKENS, BatchEntry, Logits
from stopwhen.errors import EngineError, ModelError

#: The widest gap between slots in use that is cheaper to fill than to make a second pass for.
_WIDEST_PADDING = 2


class LlamaRunner:
    """A `Runner` over a `llama_model`, which it frees when it is closed."""

    def __init__(self, model: Any, *, slots: int, context: int, threads: int) -> None:
        self.slots = slots
        self.context = context
        self._model = model
        self._width = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        self._rewinds = not (
            llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model)
        )
        settings = llama.llama_context_default_params()
        settings.n_ctx = slots * -(-context // 256) * 256  # llama.cpp pads each slot to 256
        settings.n_seq_max = slots
        settings.n_batch = BATCH_TOKENS + slots
        settings.n_ubatch = BATCH_TOKENS
        settings.n_outputs_max = SCORED_TOKENS + slots
        settings.n_threads = settings.n_threads_batch = threads
        settings.kv_unified = False  # With a cache each, no sequence pays for the others' length.
        settings.no_perf = True
        self._context = llama.llama_init_from_model(model, settings)
        if not self._context:
            raise ModelError(
                f"there is no room for {slots} requests of {context} tokens; lower `parallel` or "
                f"`context` ({log.last_errors()})"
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

        ends = list(itertools.accumulate(entry.wanted for entry in ordered))
        rows = np.empty((0, self._width), np.float32)
        if ends[-1]:
            logits = llama.llama_get_logits(self._context)
            rows = np.ctypeslib.as_array(logits, (ends[-1], self._width))
        by_slot = {
            entry.slot: rows[end - entry.wanted : end]
            for entry, end in zip(ordered, ends, strict=True)
        }
        return [by_slot[entry.slot] for entry in batch]

    def truncate(self, slot: int, length: int) -> int:
        # A recurrent model cannot go back, and says so.
        if length and llama.llama_memory_seq_rm(self._memory, slot, length, -1):
            return length
        llama.llama_memory_seq_rm(self._memory, slot, -1, -1)
        return 0

    def copy(self, source: int, target: int) -> bool:
        if self._rewinds:
            self.truncate(target, 0)
            llama.llama_memory_seq_cp(self._memory, source, target, -1, -1)
        return self._rewinds

    def close(self) -> None:
        llama.llama_batch_free(self._batch)
        llama.llama_free(self._context)
        llama.llama_model_free(self._model)

    def _padding(self, batch: Sequence[BatchEntry]) -> list[BatchEntry]:
        """A throwaway token for each slot in a narrow gap.

        llama.cpp runs only consecutive slots together, so one idle or paused slot in the middle
        would otherwise double the passes over the weights.
        """
        padding = []
        for low, high in itertools.pairwise(sorted(entry.slot for entry in batch)):
            if self._rewinds and high - low - 1 <= _WIDEST_PADDING:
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
