"""Checkpoints of a recurrent state, which cannot be truncated as a KV cache can."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

#: Tokens between the checkpoints of a reply, and so the most that a short rewind reads again.
INTERVAL = 64

#: How far before its end a prompt gets a checkpoint. The same prompt again needs its last token
#: read, and a chat's next turn often lacks the last few, which opened the thinking.
PROMPT_TAIL = 8

#: How many pinned checkpoints, from the last back, outlive the others.
_PINS = 4


class Checkpoint(NamedTuple):
    """The recurrent state of a slot after `length` tokens.

    Attributes:
        pinned: Whether later prompts are likely to branch off here, however long the reply grows.
    """

    length: int
    state: bytearray
    pinned: bool


def least_useful(checkpoints: Sequence[Checkpoint], end: int) -> int:
    """The index of the checkpoint to evict, from a slot of `end` tokens.

    It is the one that leaves the smallest gap for its distance from the end. So the spacing grows
    geometrically, and what a rewind reads again stays in proportion to how far it went back.
    """
    pinned = [index for index, each in enumerate(checkpoints) if each.pinned][-_PINS:]
    lengths = [0, *(each.length for each in checkpoints), end]

    def worth(index: int) -> tuple[bool, float]:
        before, _, after = lengths[index : index + 3]
        return index in pinned, (after - before) / (end - after + 1)

    return min(range(len(checkpoints)), key=worth)
