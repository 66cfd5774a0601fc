"""Replay a rule over one saved output, as if it were being generated."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stopwhen.cli.replay.outputs import Output
from stopwhen.errors import RequestError, StopwhenError
from stopwhen.formats import Kind, Piece
from stopwhen.rules import Rule, StoppedBy
from stopwhen.rules.base import Leaf, Search
from stopwhen.rules.watching.reader import Reader

#: Saved text has lost its tokens. These pieces are about as long: a word, a digit or a sign.
_PIECE = re.compile(r" ?[A-Za-z]{1,8}| ?[^\W\d_]{1,2}| {1,8}|.", re.DOTALL)


@dataclass(frozen=True)
class Verdict:
    """What a rule would have done to an output.

    Attributes:
        saved: How many characters come after the piece at which the rule fired.
        error: Why the rule failed on this output, if it did.
    """

    output: Output
    stopped_by: StoppedBy | None = None
    saved: int = 0
    error: str | None = None

    def to_json(self) -> dict[str, Any]:
        record = self.output.record
        return {
            "row": record.number,
            "line": record.line,
            "characters": self.output.length,
            "saved": self.saved,
            "stopped_by": self.stopped_by and self.stopped_by.to_json(),
            **({"error": self.error} if self.error else {}),
        }


async def replay(rule: Rule, output: Output) -> Verdict:
    """Return where the rule fires. A rule that recovers from loops is reported at the first."""
    # A search finds the same however the text is cut, and is quicker over all of it at once.
    if all(isinstance(each, Search) for each in rule.walk() if isinstance(each, Leaf)):
        with suppress(RequestError):  # One long piece can meet a limit that tokens would not.
            at_once = await _feed(rule, output, lambda text: [text])
            if not at_once.stopped_by:
                return at_once
    try:
        return await _feed(rule, output, _PIECE.findall)
    except StopwhenError as error:
        return Verdict(output, error=str(error))


async def _feed(rule: Rule, output: Output, cut: Callable[[str], Iterable[str]]) -> Verdict:
    reader = Reader(rule, part="reasoning" if output.reasoning else "answer", prompt=output.prompt)
    unread = output.length
    parts: dict[Kind, str] = {"reasoning": output.reasoning, "answer": output.answer or ""}
    for part, text in parts.items():
        for piece in cut(text) if text else ():
            if reader.hit:
                break
            for query in reader.read([Piece(part, piece)]):
                await query.run_async()
            unread -= len(piece)
        for query in reader.finish():
            await query.run_async()
    return Verdict(output, reader.stopped_by, unread)
