"""The report of what ended a reply."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from stopwhen.rules.base import Groups


@dataclass(frozen=True)
class StoppedBy:
    """The rule that ended a reply, and where.

    Attributes:
        rule: The type of the rule whose match it was, such as `regex`.
        match: The matched text.
        start: Where it begins, in characters of the answer or the reasoning before any cut.
        end: Where it ends.
        scope: `answer`, `reasoning` or `tool_call`.
        groups: A regex's groups, by number and by name.
        name: The rule's `name`.
    """

    rule: str
    match: str
    start: int
    end: int
    scope: str = "answer"
    groups: Groups = field(default_factory=dict, hash=False)
    name: str | None = None

    def to_json(self) -> dict[str, Any]:
        """The form in HTTP replies, without `groups` or `name` if there are none."""
        report: dict[str, Any] = {
            "rule": self.rule,
            "match": self.match,
            "scope": self.scope,
            "start": self.start,
            "end": self.end,
        }
        if self.groups:
            report["groups"] = {str(key): value for key, value in self.groups.items()}
        if self.name is not None:
            report["name"] = self.name
        return report
