"""The labelled replies, their held-out split, and how a detector does on them."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stopwhen.rules.loop import Loop

LOOPS = ("exact", "counting", "drifting")


class Part(NamedTuple):
    """The thinking or the answer of a reply. A detector starts afresh on each."""

    text: str
    thinking: bool


class Reply(NamedTuple):
    domain: str
    label: str
    held_out: bool
    parts: list[Part]


class Count(NamedTuple):
    """So many out of a total."""

    some: int
    total: int

    @property
    def share(self) -> float:
        return self.some / max(self.total, 1)

    def __str__(self) -> str:
        return f"{self.some:,} of {self.total:,} ({self.share:.1%})"


class Result(NamedTuple):
    """Replies stopped, by kind, and the characters of looping replies that never came."""

    caught: Count
    healthy: Count
    ordinary: Count
    saved: Count

    def row(self, *names: str) -> str:
        cells = (*names, *map(str, self[:3]), f"{self.saved.share:.0%}")
        return f"| {' | '.join(cells)} |"


def load(path: Path) -> list[Reply]:
    """Read a JSONL file of labelled replies."""
    with path.open(encoding="utf-8") as lines:
        return [
            Reply(row.get("domain", "English chat"), row["label"], _is_held_out(row), _parts(row))
            for row in map(json.loads, lines)
        ]


def _is_held_out(row: dict[str, Any]) -> bool:
    """Whether the row is in the third that was set aside. Replies to one prompt stay together.

    A row without a `prompt` goes by its repository and question number, or else by its file.
    """
    if "prompt" in row:
        source = row["prompt"]
    else:
        question = re.search(r"\d+", str(row["row"]))
        source = f"{row['repo']} {question[0] if question else row['path']}"
    return hashlib.sha256(source.encode()).digest()[0] % 3 == 0


def _parts(row: dict[str, Any]) -> list[Part]:
    inline, answer = "", row["text"] or ""
    if answer.lstrip().startswith("<think>"):
        inline, _, answer = answer.lstrip().removeprefix("<think>").partition("</think>")
    parts = Part(row.get("reasoning") or "", True), Part(inline, True), Part(answer, False)
    return [part for part in parts if part.text]


def stop(rule: Loop, text: str, thinking: bool = False) -> int | None:
    """How many characters of `text` it takes for the rule to fire, if it does."""
    match = rule.matcher("", cutting=False, thinking=thinking).feed(text)
    return match.end if match else None


def score(rows: Sequence[tuple[Reply, int | None]]) -> Result:
    """Sum up replies, each with the number of characters after which it was stopped, if it was."""

    def stopped(*labels: str) -> Count:
        fired = [end is not None for reply, end in rows if reply.label in labels]
        return Count(sum(fired), len(fired))

    loops = [
        (sum(len(part.text) for part in reply.parts), end)
        for reply, end in rows
        if reply.label in LOOPS
    ]
    saved = sum(length - end for length, end in loops if end is not None)
    whole = sum(length for length, _ in loops)
    return Result(stopped(*LOOPS), stopped("healthy"), stopped("ordinary"), Count(saved, whole))
