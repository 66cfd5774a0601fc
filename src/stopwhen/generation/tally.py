"""The count of one vote, and the rule for when it is over. It does no I/O."""

from __future__ import annotations

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Hashable

from stopwhen.generation.ballot import Ballot
from stopwhen.generation.replies import Vote


class Tally:
    """Counts the ballots of up to `n` samples, which are numbered as they start.

    A tie goes to the answer of the earlier sample, so the order of finishing decides nothing.

    Args:
        lead: How many votes ahead settles it. With None, an answer has to be out of reach.
    """

    def __init__(self, n: int, lead: int | None) -> None:
        self._uncounted = n
        self._lead = lead or n + 1
        self._voters: defaultdict[Hashable, list[tuple[int, str]]] = defaultdict(list)

    def add(self, sample: int, ballot: Ballot | None) -> None:
        """Count a sample that has ended. With no ballot, it abstains."""
        self._uncounted -= 1
        if ballot:
            insort(self._voters[ballot.identity], (sample, ballot.answer))

    @property
    def needed(self) -> int:
        """The fewest further votes that could settle it, which is 0 once it is settled."""
        first, second, *_ = *map(len, self._ranking()), 0, 0
        margin = first - second
        out_of_reach = (self._uncounted - margin) // 2 + 1
        return max(0, min(self._lead - margin, out_of_reach))

    @property
    def winner(self) -> int | None:
        """The earliest sample that gave the leading answer."""
        return next((voters[0][0] for voters in self._ranking()), None)

    def vote(self) -> Vote:
        """The result, with each answer as its earliest sample wrote it."""
        counts: Counter[str] = Counter()
        for voters in self._ranking():
            counts[voters[0][1]] += len(voters)
        return Vote(next(iter(counts), None), dict(counts), settled=not self.needed)

    def _ranking(self) -> list[list[tuple[int, str]]]:
        return sorted(self._voters.values(), key=lambda voters: (-len(voters), voters[0]))
