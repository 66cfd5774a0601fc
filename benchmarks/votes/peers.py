"""Other rules for ending a vote. Each returns how many of the samples it draws."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cache
from math import comb

Answers = Sequence[Hashable | None]


def fixed(answers: Answers, count: int) -> int:
    return min(count, len(answers))


def adaptive_consistency(answers: Answers, confidence: float) -> int:
    """Aggarwal et al., 2023: until a beta posterior puts the leader ahead of the runner-up."""
    counts: Counter[Hashable] = Counter()
    for drawn, answer in enumerate(answers, 1):
        counts[answer] += answer is not None
        first, second, *_ = *sorted(counts.values(), reverse=True), 0
        if _chance_ahead(first, second) >= confidence:
            return drawn
    return len(answers)


@cache
def _chance_ahead(first: int, second: int) -> float:
    """The mass of Beta(first + 1, second + 1) above one half, which is a binomial tail."""
    trials = first + second + 1
    return sum(comb(trials, wins) for wins in range(first + 1)) / 2**trials


def early_stopping(answers: Answers, window: int) -> int:
    """Li et al., 2024: draw a window at a time, until one is unanimous, and then count all."""
    for end in range(window, len(answers) + 1, window):
        if len(set(answers[end - window : end])) == 1 and answers[end - 1] is not None:
            return end
    return len(answers)
