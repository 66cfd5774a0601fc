"""Runs sequences in turn, each with a cache of the model's own kind, such as a recurrent state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from stopwhen.engines.local import BatchEntry, Logits
from stopwhen.engines.transformers.forward import Forward

#: Roughly how many tokens of a prompt are read in the time that one takes alone.
_PROMPT_SPEED = 16


@dataclass
class _Sequence:
    tokens: list[int] = field(default_factory=list)
    read: int = 0
    cache: Any = None


class SeparateRunner:
    """A `Runner` that asks of a model only what `generate` does: a whole prompt, then one token
    at a time. Some recurrent layers forget their state when they are given several.
    """

    def __init__(self, forward: Forward, slots: int, context: int) -> None:
        self.slots = slots
        self.context = context
        self._forward = forward
        self._sequences = [_Sequence() for _ in range(slots)]

    def run(self, batch: Sequence[BatchEntry]) -> list[Logits]:
        with torch.inference_mode():
            return [self._run_alone(entry) for entry in batch]

    def truncate(self, slot: int, length: int) -> int:
        self._sequences[slot] = _Sequence()  # A state cannot go back.
        return 0

    def copy(self, source: int, target: int) -> bool:
        return False

    def close(self) -> None:
        del self._forward, self._sequences

    def _run_alone(self, entry: BatchEntry) -> Logits:
        sequence = self._sequences[entry.slot]
        sequence.tokens += entry.tokens
        if not entry.wanted:
            return np.empty((0, 0), np.float32)  # It is read with the rest of its prompt.
        unread = len(sequence.tokens) - sequence.read
        if sequence.cache is None or (unread - 1) * _PROMPT_SPEED > len(sequence.tokens):
            sequence.read, sequence.cache = 0, None
            return self._read(sequence, len(sequence.tokens), entry.wanted)
        rows = [self._read(sequence, 1, 1) for _ in range(unread)]
        return np.concatenate(rows[-entry.wanted :])

    def _read(self, sequence: _Sequence, count: int, wanted: int) -> Logits:
        tokens = sequence.tokens[sequence.read : sequence.read + count]
        logits, sequence.cache = self._forward([tokens], [sequence.read], sequence.cache, wanted)
        sequence.read += count
        rows: Logits = logits[0]
        return rows
