"""The counts of how a run's rows ended, for its closing summary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from stopwhen.cli.printable import Lines
from stopwhen.cli.wording import action_label, listed


class Tally:
    """A count of results, from this run and from those that it resumes."""

    def __init__(self) -> None:
        self.rows = 0
        self.failed = 0
        self._tokens = 0
        self._endings: Counter[str] = Counter()
        self._first_failure: tuple[int, str] | None = None
        self._votes: Counter[str] = Counter()
        self._actions: Counter[str] = Counter()

    def add(self, result: Mapping[str, Any], ending: str) -> None:
        """Count a result, which is a reply's JSON with its ``row``, and its `ending_of`."""
        self.rows += 1
        self._tokens += (result.get("usage") or {}).get("completion_tokens") or 0
        if result.get("error"):
            self.failed += 1
            failure = (result["row"], ending.removeprefix("failed: "))
            self._first_failure = min(failure, self._first_failure or failure)
        else:
            self._endings[ending] += 1
        if vote := result.get("vote"):
            outcome = "settled" if vote["settled"] else "not settled"
            self._votes["no answer" if vote["answer"] is None else outcome] += 1
        for choice in result.get("choices", [result]):
            self._actions.update(map(action_label, choice.get("actions", ())))

    def show(self, screen: Lines, output: object) -> None:
        screen.say(
            (f"Rows in {output}: {self.rows:,}", "bold"),
            f", with {self._tokens:,} tokens generated.",
        )
        width = len(f"{self.rows:,}") + 2
        for ending, count in self._endings.most_common():
            screen.say(f"{count:>{width},} {ending}")
        if self._first_failure:
            row, message = self._first_failure
            screen.say((f"{self.failed:>{width},} failed", "red"), f", first row {row}: {message}")
            screen.say("The same command tries the failed rows again.")
        for title, counts in (("Votes", self._votes), ("Actions", self._actions)):
            if counts:
                screen.say(f"{title}: {listed(counts)}.")
