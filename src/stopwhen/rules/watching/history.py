"""What a reader keeps in order to go back: matchers cannot unread, so it has to read again."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from stopwhen.formats import Part, Place
from stopwhen.rules.stopped_by import StoppedBy
from stopwhen.rules.watching.buffer import Buffer, Ending
from stopwhen.rules.watching.trackers import Tracker

#: Characters and pieces between two snapshots.
SNAPSHOT_INTERVAL = 256


@dataclass(slots=True)
class Input:
    """A piece that was pushed, and the questions that were answered yes before the next.

    If `part` is set, it is the beginning of that part instead, after the last had its `ending`.

    Attributes:
        inserted: Whether the text was written on the model's behalf.
    """

    text: str = ""
    token_ids: Sequence[int] | None = ()
    logprobs: Sequence[float] | None = None
    part: Part | None = None
    ending: Ending = "end"
    inserted: bool = False
    affirmed: frozenset[tuple[int, int]] = frozenset()


class Snapshot(NamedTuple):
    """A reader as it was between two pieces. Nothing in it is changed afterwards.

    Attributes:
        inputs: How many pieces it had read.
        read: How much that was, in characters and pieces together.
        tokens: The lengths of the buffer's lists, which the reader has gone on adding to.
    """

    inputs: int
    read: int
    buffer: Buffer
    tokens: tuple[int, int, int]
    tracker: Tracker
    resumes: Mapping[int, float]
    returned: Mapping[Part, int]
    tokens_to_protect: int
    stopped_by: StoppedBy | None

    def serves(self, inputs: int, resumes: Mapping[int, float]) -> bool:
        """Whether it leads up to these first inputs, after which the writers resume like this.

        A writer that was resting for a text which has since been discarded has some reading to do.
        """
        position = self.buffer.base + self.buffer.total
        return self.inputs <= inputs and all(
            (now := resumes.get(number, 0)) == then or now >= position
            for number, then in self.resumes.items()
        )


@dataclass(slots=True)
class History:
    """All the inputs of a reply, and a few snapshots from which to read them again.

    Snapshots begin when it first goes back, so that a reply which never does pays nothing for them.

    Attributes:
        first: The part that it began in, its forced start, that text's place, and `min_tokens`.
        writes: For each input that a rule wrote, its number and the position at which it resumes.
        read: How much has been read, in characters and pieces together.
        due: How much, when the next snapshot is to be taken.
        replaying: While an input is read again, the questions that were answered yes.
    """

    first: tuple[Part, str, Place, int]
    inputs: list[Input] = field(default_factory=lambda: [Input()])
    writes: dict[int, tuple[int, int]] = field(default_factory=dict)
    snapshots: list[Snapshot] = field(default_factory=list)
    read: int = 0
    due: float = math.inf
    replaying: frozenset[tuple[int, int]] | None = None

    def add(self, snapshot: Snapshot) -> None:
        """Keep it, with few of the older ones: the first, and others further apart as they age.

        To go back some way is then to read at most about as much again.
        """
        older, kept = self.snapshots, [snapshot]
        for index in reversed(range(len(older))):
            if not index or kept[-1].read - older[index - 1].read > self.read - kept[-1].read:
                kept.append(older[index])
        self.snapshots, self.due = kept[::-1], self.read + SNAPSHOT_INTERVAL

    def without(
        self, characters: int, resting: dict[int, float]
    ) -> tuple[History, list[Input], dict[int, float]]:
        """How to discard the last characters.

        Returns:
            The history as far as its last snapshot that serves, or else its beginning; the inputs
            to read from there; and where each writer is then to resume.
        """
        whole, rest = self._kept(characters)
        writes = {index: write for index, write in self.writes.items() if index < whole}
        resumes = dict(writes.values()) | resting
        snapshots = [each for each in self.snapshots if each.serves(whole, resumes)]
        count, read = (snapshots[-1].inputs, snapshots[-1].read) if snapshots else (1, 0)
        due = read + SNAPSHOT_INTERVAL if snapshots else 0
        earlier = History(self.first, self.inputs[:count], writes, snapshots, read, due)
        return earlier, self.inputs[count:whole] + rest, resumes

    def _kept(self, discarded: int) -> tuple[int, list[Input]]:
        """How many inputs stay whole, and what stays of the next."""
        inputs, whole = self.inputs, len(self.inputs)
        while discarded > 0:
            whole -= 1
            discarded -= len(inputs[whole].text)
        if discarded < 0:  # What is left of a token that the cut splits is no longer a token.
            return whole, [Input(inputs[whole].text[:-discarded], affirmed=inputs[whole].affirmed)]
        # Tokens with no text of their own began the first character that was dropped.
        while whole > 1 and not ((last := inputs[whole - 1]).text or last.part or last.inserted):
            whole -= 1
        return whole, []
