"""Reads the events that only repeat an earlier one with another token, without parsing them."""

from __future__ import annotations

import re

from stopwhen.engines.protocol import Step

_TEXT = re.compile(rb'"(?:content|text)": ?"')
_ID = re.compile(rb'("token_ids": ?\[)(\d+)(?=\])')
_COUNT = re.compile(rb'("(completion|total)_tokens": ?)(\d+)')


class Stencil:
    """The bytes of an event, with gaps for its text, its token's id and its running counts.

    Args:
        head: All that comes before the text.
        tail: All that comes after its closing quote.
        counted: How many tokens the reply had, with that event's.
    """

    def __init__(self, head: bytes, tail: bytes, counted: int) -> None:
        self._head = head
        self._id_at = found.start(2) if (found := _ID.search(tail)) else None
        counts = {name: int(count) for _, name, count in _COUNT.findall(tail)}
        self._prompt_tokens = counts.get(b"total", 0) - counted
        tail = _ID.sub(rb"\1%(id)b", tail.replace(b"%", b"%%"))
        self._tail = _COUNT.sub(rb"\1%(\2)d", tail)

    @classmethod
    def cut_from(cls, event: bytes, step: Step, counted: int) -> Stencil | None:
        """The stencil of an event that gave this step, if that is one token and nothing else."""
        if step != Step(step.text, step.token_ids, tokens=1) or len(_TEXT.findall(event)) != 1:
            return None
        start = next(_TEXT.finditer(event)).end()
        head, tail = event[:start], event[start:].partition(b'"')[2]
        names = [name for _, name, _ in _COUNT.findall(tail)]
        if len(set(names)) < len(names) or _COUNT.search(head):
            return None
        stencil = cls(head, tail, counted)
        return stencil if stencil.read(event, counted) == step else None

    def read(self, event: bytes, counted: int) -> Step | None:
        """The step of an event that fits, and that brings the reply to `counted` tokens."""
        if not event.startswith(self._head):
            return None
        spelt, _, tail = event[len(self._head) :].partition(b'"')
        token = b"0" if self._id_at is None else tail[self._id_at :].partition(b"]")[0]
        total = self._prompt_tokens + counted
        if tail != self._tail % {b"id": token, b"completion": counted, b"total": total}:
            return None
        text = spelt.decode("utf-8", "surrogateescape")
        if not (text and text.isprintable() and token.isdigit()) or "\\" in text:
            return None
        return Step(text, () if self._id_at is None else [int(token)], (), 1)
