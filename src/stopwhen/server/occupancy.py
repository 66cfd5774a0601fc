"""The count of the choices that a server has in hand."""

from __future__ import annotations

from collections.abc import MutableSequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Occupancy:
    """How many choices are running or waiting, in all the workers of a server.

    Each worker writes only its own count, so there is no lock that one could die holding.

    Attributes:
        counts: One for each worker, in memory that they share if there are several.
        worker: Which of them is this process's.
    """

    counts: MutableSequence[int] = field(default_factory=lambda: [0])
    worker: int = 0

    @property
    def total(self) -> int:
        return sum(self.counts)

    def add(self, choices: int) -> None:
        self.counts[self.worker] += choices
