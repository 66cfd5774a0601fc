"""The jobs that wait for a slot, and whose turn it is."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from collections.abc import Hashable

from stopwhen.engines.lease import Lease
from stopwhen.engines.local.limits import MAX_YIELDED_SECONDS
from stopwhen.engines.local.stream import JobStream


class FairQueue:
    """A line of jobs for each owner, served round-robin. Any thread may add or remove one."""

    def __init__(self) -> None:
        self._lines: dict[Hashable, deque[JobStream]] = {}
        self._quotas: dict[Hashable, tuple[int, float]] = {}
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._lines)

    def streams(self) -> list[JobStream]:
        with self._lock:
            return [stream for line in self._lines.values() for stream in line]

    def add(self, stream: JobStream, *, first: bool = False) -> None:
        with self._lock:
            line = self._lines.setdefault(stream.job.owner, deque())
            line.insert(0 if first else len(line), stream)

    def remove(self, stream: JobStream) -> bool:
        """Take a job out, if it is still here. Its owner goes to the back."""
        with self._lock:
            if stream not in self._lines.get(owner := stream.job.owner, ()):
                return False
            line = self._lines.pop(owner)
            line.remove(stream)
            if line:
                self._lines[owner] = line
            return True

    def holder_of(self, lease: Lease) -> JobStream | None:
        return next((stream for stream in self.streams() if stream.job.lease is lease), None)

    def heads(self, held: Counter[Hashable]) -> list[JobStream]:
        """The next job of each owner that may have another slot, those who hold fewest first."""
        now = time.monotonic()
        self._quotas = {owner: quota for owner, quota in self._quotas.items() if now < quota[1]}
        full = {owner for owner, (slots, _) in self._quotas.items() if held[owner] >= slots}
        with self._lock:
            heads = [line[0] for owner, line in self._lines.items() if owner not in full]
        return sorted(heads, key=lambda stream: held[stream.job.owner])

    def hold_to(self, owner: Hashable, slots: int) -> None:
        """Keep an owner that has given a slot up from taking it straight back.

        Or each of a run of small requests would have it read a prompt again, while all others wait.
        """
        self._quotas[owner] = slots, time.monotonic() + MAX_YIELDED_SECONDS
