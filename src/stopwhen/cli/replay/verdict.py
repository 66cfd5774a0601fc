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
from stopwhen.rules.base import ActionName, Leaf, Search
from stopwhen.rules.loop import Loop
from stopwhen.rules.watching.reader import Reader

#: Saved text has lost its tokens. These pieces are about as long: a word, a digit or a sign.
_PIECE = re.compile(r" ?[A-Za-z]{1,8}| ?[^\W\d_]{1,2}| {1,8}|.", re.DOTALL)


@dataclass(frozen=True)
class Verdict:
    """What a rule would have done to an output.

    Attributes:
        stopped_by: The first match. What follows an action would have been other text.
        action: What the rule would have done there.
        saved: How many characters would not have been generated.
        error: Why the rule failed on this output, if it did.
    """

    output: Output
    stopped_by: StoppedBy | None = None
    action: ActionName | None = None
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
            "action": self.action,
            **({"error": self.error} if self.error else {}),
        }


async def replay(rule: Rule, output: Output) -> Verdict:
    """Return where the rule first fires. No action is taken, and no `insert` function is called."""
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
    parts: dict[Kind, str] = {"reasoning": output.reasoning, "answer": output.answer or ""}
    unread = {part: len(text) for part, text in parts.items()}
    for part, text in parts.items():
        if not text:
            continue
        for piece in cut(text):
            if reader.hit:
                break
            for query in reader.read([Piece(part, piece)]):
                await query.run_async()
            unread[part] -= len(piece)
        is_cut = output.is_cut and (part == "answer" or not output.answer)
        for query in reader.finish("cut" if is_cut else "end"):
            await query.run_async()
    if not reader.hit:
        return Verdict(output)
    leaf = reader.hit.leaf
    if leaf.action == "stop" or isinstance(leaf.rule, Loop):
        saved = sum(unread.values())
    else:  # After a retry or an insert the model writes on, at a length that cannot be known.
        saved = unread["reasoning"] if leaf.action == "answer" else 0
    return Verdict(output, reader.stopped_by, leaf.action, saved)
