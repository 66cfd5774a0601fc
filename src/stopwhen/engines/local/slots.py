"""The prefix cache: the tokens in each slot of the KV cache, and their reuse by new prompts."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from stopwhen.engines.local.checkpoints import INTERVAL, PROMPT_TAIL, Checkpoint, least_useful
from stopwhen.engines.local.limits import MAX_CHECKPOINT_BYTES, MAX_CHECKPOINTS
from stopwhen.engines.local.runner import RecurrentRunner, Runner

#: Sharing fewer tokens than this is not worth copying a slot, or waiting a pass for one.
MIN_SHARED_PREFIX = 64


@dataclass(eq=False)
class Slot:
    """One sequence of the runner's KV cache.

    Attributes:
        checkpoints: For a recurrent model, the places that it can go back to, in order.
        planned: The lengths at which its prompt is to get one, and whether each is to be pinned.
        due: The length at which it gets the next one in any case.
        drafted: How many of its last tokens are a draft that has yet to be judged.
    """

    number: int
    tokens: list[int] = field(default_factory=list)
    busy: bool = False
    last_used: int = 0
    checkpoints: list[Checkpoint] = field(default_factory=list)
    planned: dict[int, bool] = field(default_factory=dict)
    due: int = 0
    drafted: int = 0

    def forget(self) -> None:
        """Reuse nothing of this slot, since after a failure what the runner holds is unknown."""
        self.tokens, self.checkpoints = [], []

    def next_pass(self, unread: int) -> int:
        """How many of some tokens can be read before the next planned checkpoint."""
        return min([unread, *(length - len(self.tokens) for length in self.planned)])


class Slots:
    """The allocator of slots. A free slot keeps its tokens for the prompts to come."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._recurrent = runner if isinstance(runner, RecurrentRunner) else None
        self._slots = [Slot(number) for number in range(runner.slots)]
        self._clock = itertools.count(1)

    def take(self, prompt: list[int], *, reuse: bool) -> Slot:
        """Take a free slot, holding with `reuse` as much of `prompt` as the cache has."""
        # The last token is read again even if it is cached, for the logits that follow it.
        prefix = prompt[:-1] if reuse else []
        shared = {slot: common_prefix_length(slot.tokens, prefix) for slot in self._slots}
        usable = {slot: self._usable(slot, length) for slot, length in shared.items()}
        gaps = self._gaps()

        def rank(slot: Slot) -> tuple[int, int, int]:
            # A few shared tokens do not justify overwriting many. And llama.cpp needs an extra
            # pass for each gap between the slots in use.
            enough = min(MIN_SHARED_PREFIX, len(slot.tokens) / 2, len(prefix) / 2)
            saved = usable[slot] if usable[slot] >= enough else 0
            return saved, -gaps[slot.number], -slot.last_used

        slot = max((slot for slot in self._slots if not slot.busy), key=rank)
        source = max(self._slots, key=usable.__getitem__)
        gain = usable[source] - usable[slot]
        try:
            if gain >= MIN_SHARED_PREFIX and self._runner.copy(source.number, slot.number):
                slot.tokens, slot.checkpoints = source.tokens.copy(), source.checkpoints.copy()
                usable[slot] = usable[source]
            self._truncate(slot, usable[slot])
        except Exception:
            slot.forget()
            raise
        if self._recurrent:
            slot.planned = _plan(len(slot.tokens), max(shared.values()), len(prompt))
            slot.due = (slot.checkpoints[-1].length if slot.checkpoints else 0) + INTERVAL
        slot.busy, slot.drafted = True, 0
        return slot

    def extend(self, slot: Slot, tokens: Sequence[int]) -> None:
        """Note the tokens that a pass has added to a slot, and take a checkpoint if one is due."""
        slot.tokens += tokens
        length = len(slot.tokens)
        if self._recurrent and (length in slot.planned or length >= slot.due):
            state = self._recurrent.save(slot.number)
            slot.checkpoints.append(Checkpoint(length, state, slot.planned.pop(length, False)))
            slot.due = length + INTERVAL
            self._evict()

    def judge(self, slot: Slot, written: list[int]) -> None:
        """Keep only so much of a slot's draft as its job has gone on to write."""
        start, slot.drafted = len(slot.tokens) - slot.drafted, 0
        # The job's last token goes into the next pass, for the logits that follow it.
        self._truncate(slot, start + common_prefix_length(slot.tokens[start:], written[start:-1]))

    def release(self, slot: Slot) -> None:
        slot.busy = False
        slot.last_used = next(self._clock)

    def _gaps(self) -> list[int]:
        """How far each slot is from the nearest that is busy."""
        gaps = [0 if slot.busy else len(self._slots) for slot in self._slots]
        for _ in range(2):  # From the left, and then from the right.
            gaps = list(itertools.accumulate(gaps, lambda last, own: min(last + 1, own)))
            gaps.reverse()
        return gaps

    def _usable(self, slot: Slot, length: int) -> int:
        """How many tokens a slot can keep, if it has to drop all past `length`."""
        if not self._recurrent or length == len(slot.tokens):
            return length
        return max((each.length for each in slot.checkpoints if each.length <= length), default=0)

    def _truncate(self, slot: Slot, length: int) -> None:
        if length < len(slot.tokens) or not length:
            if self._recurrent and length:
                state = next(each.state for each in slot.checkpoints if each.length == length)
                length = length if self._recurrent.restore(slot.number, state) else 0
            del slot.tokens[self._runner.truncate(slot.number, length) :]
            slot.checkpoints = [
                each for each in slot.checkpoints if each.length <= len(slot.tokens)
            ]

    def _evict(self) -> None:
        """Drop checkpoints, from the slots that have most, until they are within the limits."""
        while True:
            slot = max(self._slots, key=lambda each: (len(each.checkpoints), not each.busy))
            # Slots that were copied share their states.
            states = {id(each.state): each.state for one in self._slots for each in one.checkpoints}
            size = sum(map(len, states.values()))
            if len(slot.checkpoints) <= MAX_CHECKPOINTS and size <= MAX_CHECKPOINT_BYTES:
                return
            del slot.checkpoints[least_useful(slot.checkpoints, len(slot.tokens))]


def _plan(cached: int, shared: int, length: int) -> dict[int, bool]:
    """Where to checkpoint a prompt that has `shared` tokens in common with an earlier one."""
    tail = length - PROMPT_TAIL
    is_new = shared < tail  # Otherwise it is a repeat, or a reply that is being continued.
    planned = {tail: is_new} if tail > cached else {}
    if is_new and shared - cached >= PROMPT_TAIL:
        planned[shared] = True  # Where two prompts part, as after a system prompt, so may a third.
    return planned


def common_prefix_length(first: list[int], second: list[int]) -> int:
    """How many tokens two lists begin with in common. Comparing slices keeps the loop in C."""
    low, high = 0, min(len(first), len(second))
    if not high or first[0] != second[0]:
        return 0
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
