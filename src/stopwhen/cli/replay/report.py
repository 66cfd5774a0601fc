"""Scan a whole file, and report to a person or as JSON."""

from __future__ import annotations

import asyncio
import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stopwhen.cli.printable import Lines, shortened
from stopwhen.cli.records import FileError
from stopwhen.cli.replay.outputs import Output, read_outputs
from stopwhen.cli.replay.verdict import Verdict, replay
from stopwhen.cli.wording import listed
from stopwhen.rules import Rule

_JSON_VERSION = 1
_EXCERPT_CHARACTERS = 64


@dataclass
class Summary:
    """The totals of a scan. Its fields are the keys of ``summary`` in the JSON report."""

    rows: int = 0
    fired: int = 0
    failed: int = 0
    without_text: int = 0
    characters: int = 0
    saved: int = 0
    rules: Counter[str] = field(default_factory=Counter)
    actions: Counter[str] = field(default_factory=Counter)

    def add(self, verdict: Verdict) -> None:
        self.rows += 1
        self.failed += verdict.error is not None
        self.without_text += not verdict.output.length
        self.characters += verdict.output.length
        self.saved += verdict.saved
        if stop := verdict.stopped_by:
            self.fired += 1
            self.rules[stop.name or stop.rule] += 1
        if verdict.action:
            self.actions[verdict.action] += 1


def scan_file(path: Path, rule: Rule, *, field: str | None, lines: bool, as_json: bool) -> int:
    """Print where the rule fires in a file's outputs. Return 1 if it failed on any, or else 0.

    Raises:
        FileError: The file is broken, or its outputs cannot be told from the rest.
    """
    screen = Lines()
    rows: list[dict[str, Any]] = []

    def report(verdict: Verdict) -> None:
        if as_json:
            rows.append(verdict.to_json())
        else:
            _show(screen, verdict)

    try:
        field, outputs = read_outputs(path, field, lines=lines, note=Lines(stderr=True).say)
        summary = asyncio.run(_scan(rule, outputs, report))
    except FileError as error:
        raise FileError(f"{path}: {error}") from None
    if as_json:
        document = {"version": _JSON_VERSION, "field": field, "summary": vars(summary)}
        print(json.dumps(document | {"rows": rows}))
    else:
        _show_summary(screen, summary, field)
    return int(summary.failed > 0)


async def _scan(
    rule: Rule, outputs: Iterable[Output], report: Callable[[Verdict], None]
) -> Summary:
    summary = Summary()
    for output in outputs:
        verdict = await replay(rule, output) if output.length else Verdict(output)
        summary.add(verdict)
        report(verdict)
        await asyncio.sleep(0)  # Ctrl-C reaches a task only while it is suspended.
    return summary


def _show(screen: Lines, verdict: Verdict) -> None:
    output, stop = verdict.output, verdict.stopped_by
    place = (f"{output.record.place}: ", "bold")
    if verdict.error:
        screen.say(place, (verdict.error, "red"))
    if not stop:
        return
    text = output.reasoning if stop.scope == "reasoning" else output.answer or ""
    facts = [f"{stop.name or stop.rule} at {stop.start:,}-{stop.end:,} of the {stop.scope}"]
    if verdict.action != "stop":
        facts.append(f"would {verdict.action}")
    if verdict.action == "stop" or verdict.saved:
        facts.append(f"saving {verdict.saved:,} of {output.length:,} characters")
    screen.say(place, ", ".join(facts))
    size = _EXCERPT_CHARACTERS
    before, match, after = text[: stop.start], stop.match, text[stop.end :]
    for label, excerpt, style in (
        ("before", "..." * (len(before) > size) + before[-size:], ""),
        ("match", shortened(match, 3 * size), "bold black on yellow"),
        ("after", after[:size] + "..." * (len(after) > size), "dim"),
    ):
        if excerpt:
            screen.say((f"  {label:<7}", "dim"), (excerpt, style))
    screen.say()


def _show_summary(screen: Lines, summary: Summary, field: str | None) -> None:
    rules = listed(summary.rules)
    screen.say(
        (f"Fired on {summary.fired:,} of {summary.rows:,} rows", "bold"),
        f" of the field {field!r}" if field else "",
        f": {rules}." if rules else ".",
    )
    if summary.actions.keys() - {"stop"}:
        screen.say(f"Actions: {listed(summary.actions)}. A row is read only as far as its first.")
    share = summary.saved / max(summary.characters, 1)
    screen.say(
        f"Would have saved {summary.saved:,} of {summary.characters:,} characters ({share:.1%})."
    )
    if summary.without_text:
        screen.say(f"Rows without text: {summary.without_text:,}.")
    if summary.failed:
        screen.say((f"Rows on which the rule failed: {summary.failed:,}.", "red"))
