"""The counts of how a run's rows ended, for its closing summary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from stopwhen.cli.printable import Lines

_FINISH_REASONS = {"stop": "the model", "length": "a length limit", "tool_calls": "a tool call"}


class Tally:
    """A count of results, from this run and from those that it resumes."""

    def __init__(self) -> None:
        self.rows = 0
        self.failed = 0
        self._tokens = 0
        self._causes: Counter[str] = Counter()
        self._first_failure: tuple[int, str] | None = None

    def add(self, result: Mapping[str, Any]) -> None:
        """Count a result: a reply's JSON with its ``row``."""
        self.rows += 1
        self._tokens += (result.get("usage") or {}).get("completion_tokens") or 0
        if error := result.get("error"):
            self.failed += 1
            failure = (result["row"], ": ".join(filter(None, (error["param"], error["message"]))))
            self._first_failure = min(failure, self._first_failure or failure)
        elif stop := result.get("stopped_by"):
            self._causes[
                f"{stop['rule']} {stop['name']!r}" if "name" in stop else stop["rule"]
            ] += 1
        else:
            reason = str(result["finish_reason"])
            self._causes[_FINISH_REASONS.get(reason, reason)] += 1

    def show(self, screen: Lines, output: object) -> None:
        screen.say(
            (f"Rows in {output}: {self.rows:,}", "bold"),
            f", with {self._tokens:,} tokens generated.",
        )
        width = len(f"{self.rows:,}") + 2
        for cause, count in self._causes.most_common():
            screen.say(f"{count:>{width},} stopped by {cause}")
        if self._first_failure:
            row, message = self._first_failure
            screen.say((f"{self.failed:>{width},} failed", "red"), f", first row {row}: {message}")
            screen.say("The same command tries the failed rows again.")
