"""One bound on the memory that all patterns' automata take together."""

from __future__ import annotations

import threading
from typing import Protocol
from weakref import WeakSet

from stopwhen.rules.regex import limits

# What things weigh, in entries. An entry is about 40 bytes: one more key in a dictionary.
STATE_WEIGHT = 24
EDGE_WEIGHT = 8
THREAD_WEIGHT = 3


class Forgetful(Protocol):
    #: How many entries the cache has counted for it.
    entries: int

    def forget(self) -> None:
        """Drop everything cached."""


class Cache:
    """Counts each automaton's entries. Whoever adds any holds `lock`; readers need not.

    It keeps only the latest automata alive, since every full collection has to visit them.

    Attributes:
        size: An upper bound on the entries, since it counts dead automata until the next `trim`.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.size = 0
        self._owners = WeakSet[Forgetful]()
        self._latest: dict[Forgetful, None] = {}

    def add(self, owner: Forgetful, entries: int) -> None:
        if not owner.entries:
            self._owners.add(owner)
        owner.entries += entries
        self.size += entries

    def keep(self, owner: Forgetful) -> None:
        """Note that an automaton is being used."""
        self._latest.pop(owner, None)
        self._latest[owner] = None
        if len(self._latest) > limits.MAX_KEPT_PATTERNS:
            del self._latest[next(iter(self._latest))]

    def trim(self) -> None:
        """Get well under the limit. The largest go first, to spare ordinary patterns."""
        if self.size <= limits.MAX_DFA_CACHE:
            return
        owners = sorted(self._owners, key=lambda owner: owner.entries)
        self.size = sum(owner.entries for owner in owners)
        while self.size > limits.MAX_DFA_CACHE // 2:
            owner = owners.pop()
            owner.forget()
            self.size, owner.entries = self.size - owner.entries, 0
            self._owners.remove(owner)
            self._latest.pop(owner, None)


CACHE = Cache()
