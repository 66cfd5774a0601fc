"""Runs all the sequences of an attention model in one pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

from stopwhen.engines.local import BatchEntry, Logits
from stopwhen.engines.transformers.forward import Forward

#: The cache grows by this many tokens for each slot.
_GROWTH = 256

#: The layers of transformers' cache that this can stand in for. A dummy shares another's keys.
_PLAIN_LAYERS = {"DynamicLayer", "DynamicSlidingWindowLayer", "DummyLayer"}


class BatchedRunner:
    """A `Runner` that shows the model what `generate` would: a batch that is padded on the left.

    The batch is gathered anew for each pass, so sequences can join, leave and go back at no cost.
    That is one copy of the cache a pass, which is what `generate` pays to append to its own.
    """

    def __init__(self, forward: Forward, slots: int, context: int) -> None:
        self.slots = slots
        self.context = context
        self._forward = forward
        self._cache = DynamicCache(config=forward.config)
        self._cache.layers = [_Layer(slots) for _ in self._cache.layers]

    @staticmethod
    def suits(forward: Forward) -> bool:
        """Whether the model remembers nothing but a key and a value for each token."""
        kinds = {type(layer).__name__ for layer in DynamicCache(config=forward.config).layers}
        return bool(kinds) and kinds <= _PLAIN_LAYERS

    def run(self, batch: Sequence[BatchEntry]) -> list[Logits]:
        # Padding between a row's old and new tokens would upset a sliding window.
        by_count = defaultdict(list)
        for entry in batch:
            by_count[len(entry.tokens)].append(entry)
        results = {}
        with torch.inference_mode():
            for group in by_count.values():
                for entry, rows in zip(group, self._run_together(group), strict=True):
                    results[entry.slot] = rows[len(rows) - entry.wanted :]
        return [results[entry.slot] for entry in batch]

    def truncate(self, slot: int, length: int) -> int:
        return length  # What lies past an entry's position is overwritten before it is read.

    def copy(self, source: int, target: int) -> bool:
        with torch.inference_mode():
            for layer in self._cache.layers:
                layer.copy(source, target)
        return True

    def close(self) -> None:
        del self._forward, self._cache

    def _run_together(self, group: list[BatchEntry]) -> Logits:
        held = [entry.position for entry in group]
        longest, count = max(held), len(group[0].tokens)
        positions = torch.arange(-longest, count) + torch.tensor(held)[:, None]
        slots = torch.tensor([entry.slot for entry in group])[:, None]
        # Padding is masked, so any real entry will do for it.
        places = (positions.clamp(min=0) * self.slots + slots).to(self._forward.device)
        read, written = places.flatten(), places[:, longest:].flatten()
        for layer in self._cache.layers:
            layer.aim(longest, read, written)
        wanted = max(1, *(entry.wanted for entry in group))
        return self._forward([list(entry.tokens) for entry in group], held, self._cache, wanted)[0]


class _Layer(DynamicLayer):  # type: ignore[misc]
    """One layer's keys and values for all slots. A token's place is `position * slots + slot`.

    It keeps what a sliding window has passed, and leaves that to the mask, so any slot can go back.
    """

    def __init__(self, slots: int) -> None:
        super().__init__()
        self._slots = slots
        self._stores: list[Any] = []
        self._length = 0

    def aim(self, length: int, read: Any, written: Any) -> None:
        """Stand for rows of `length` tokens, given the places of all their tokens and the new."""
        self._length, self._read, self._written = length, read, written

    def get_seq_length(self) -> int:
        return self._length

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, ...]:
        rows, _heads, count, _width = keys.shape
        self._length += count
        fresh = [states.transpose(1, 2).flatten(0, 1) for states in (keys, values)]
        self._make_room(fresh)
        for store, states in zip(self._stores, fresh, strict=True):
            store.index_copy_(0, self._written, states)
        return tuple(
            store.index_select(0, self._read).unflatten(0, (rows, -1)).transpose(1, 2)
            for store in self._stores
        )

    def copy(self, source: int, target: int) -> None:
        for store in self._stores:
            store[target :: self._slots] = store[source :: self._slots].clone()

    def _make_room(self, fresh: list[Any]) -> None:
        stores = self._stores or [states[:0] for states in fresh]
        if len(stores[0]) < self._length * self._slots:
            more = -(-self._length // _GROWTH) * _GROWTH * self._slots - len(stores[0])
            self._stores = [
                torch.cat([store, store.new_empty(more, *store.shape[1:])]) for store in stores
            ]
