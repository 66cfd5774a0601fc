"""The prefix cache: the tokens in each slot of the KV cache, and their reuse by new prompts."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from stopwhen.engines.local.runner import Runner

#: Sharing fewer tokens than this is not worth copying a slot, or waiting a pass for one.
MIN_SHARED_PREFIX = 64


@dataclass(eq=False)
class Slot:
    """One sequence of the runner's KV cache."""

    number: int
    tokens: list[int] = field(default_factory=list)
    busy: bool = False
    last_used: int = 0


class Slots:
    """The allocator of slots. A free slot keeps its tokens for the prompts to come."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._slots = [Slot(number) for number in range(runner.slots)]
        self._clock = itertools.count(1)

    def take(self, prompt: Sequence[int]) -> Slot:
        """Take a free slot, holding as much of the start of `prompt` as the cache has."""
        shared = {slot: common_prefix_length(slot.tokens, prompt) for slot in self._slots}
        busy = [slot.number for slot in self._slots if slot.busy]

        def rank(slot: Slot) -> tuple[int, int, int]:
            # A few shared tokens do not justify overwriting many. And llama.cpp needs an extra
            # pass for each gap between the slots in use.
            worthwhile = shared[slot] >= min(
                MIN_SHARED_PREFIX, len(slot.tokens) / 2, len(prompt) / 2
            )
            gap = min((abs(slot.number - number) for number in busy), default=0)
            return shared[slot] if worthwhile else 0, -gap, -slot.last_used

        slot = max((slot for slot in self._slots if not slot.busy), key=rank)
        source = max(self._slots, key=shared.__getitem__)
        gain = shared[source] - shared[slot]
        if gain >= MIN_SHARED_PREFIX and self._runner.copy(source.number, slot.number):
            slot.tokens, shared[slot] = source.tokens.copy(), shared[source]
        self.truncate(slot, shared[slot])
        slot.busy = True
        return slot

    def release(self, slot: Slot) -> None:
        slot.busy = False
        slot.last_used = next(self._clock)

    def truncate(self, slot: Slot, length: int) -> None:
        if length < len(slot.tokens) or not length:
            del slot.tokens[self._runner.truncate(slot.number, length) :]


def common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens two sequences begin with in common."""
    for length, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return length
    return min(len(first), len(second))
