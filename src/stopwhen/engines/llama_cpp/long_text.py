"""Cuts a long text into parts for which llama.cpp gives the same tokens as for the whole.

It takes quadratic time over a text's special tokens, and over SentencePiece's byte fallbacks.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stopwhen.engines.local.limits import MAX_UNBROKEN_TEXT
from stopwhen.errors import RequestError
from stopwhen.threads import checkpoint

#: Bytes of any text that llama.cpp reads in a few milliseconds, and on a usual stack.
SHORT = 2_048

#: What one match of any pre-tokenizer's pattern can span: letters, digits, or spaces and marks.
_RUNS = (r"[^\W\d_]", r"\d", r"[\W_]")

#: What those of a few can span too, each with a kind of token that only such a vocabulary has.
_WIDER_RUNS = {
    r"[^\s,.]": re.compile(rb" ?[a-z]+\d+"),
    r"(?:[^\W\d]| )": re.compile(rb" ?[a-z]+ [a-z]+"),
}

#: Characters that are searched between two checkpoints.
_BLOCK = 16_384


class Special(NamedTuple):
    """A control or user-defined token, and whether it takes the whitespace on either side."""

    text: bytes
    token: int
    strips_left: bool
    strips_right: bool


def split_at_specials(text: bytes, specials: Sequence[Special]) -> Iterator[bytes | Special]:
    """The special tokens, longest first as llama.cpp finds them, and the texts between.

    A text that is not `SHORT` has no special token left in it.
    """
    present = []
    for special in specials:
        checkpoint()
        if special.text in text:
            present.append(special)
    todo: list[tuple[bytes | Special, int]] = [(text, 0)]
    while todo:
        checkpoint()
        part, rank = todo.pop()
        if isinstance(part, Special) or len(part) <= SHORT or rank == len(present):
            if part:
                yield part
            continue
        special = present[rank]
        between = part.split(special.text)
        for place in reversed(range(len(between))):
            checkpoint()
            piece = between[place]
            if special.strips_left and place < len(between) - 1:
                piece = piece.rstrip()
            if special.strips_right and place:
                piece = piece.lstrip()
            todo.append((piece, rank + 1))
            if place:
                todo.append((special, rank))


def split_at_fallbacks(text: str, unknown: re.Pattern[str]) -> Iterator[str]:
    """Cut now and then before a character that is in no token, and so joins no other."""
    start = 0
    while found := unknown.search(text, start + SHORT // 4):
        checkpoint()
        yield text[start : found.start()]
        start = found.start()
    yield text[start:]


def runs_of(pieces: Sequence[bytes]) -> list[str]:
    """The classes of characters that a vocabulary's pre-tokenizer may take as one word."""
    wider = [run for run, sign in _WIDER_RUNS.items() if any(map(sign.fullmatch, pieces))]
    return [*_RUNS, *wider]


def refuse_unbroken(text: str, runs: Sequence[str]) -> None:
    """Refuse a word on which `std::regex`, which recurses for each character, would overflow."""
    for kind in runs:
        run, length = re.compile(f"{kind}*"), 0
        for start in range(0, len(text), _BLOCK):
            checkpoint()
            block = text[start : start + _BLOCK]
            opening = _length(run, block)
            if length + opening > MAX_UNBROKEN_TEXT:
                raise RequestError(
                    "the text has a word, or a run of spaces or marks, of more characters than "
                    f"MAX_UNBROKEN_TEXT ({MAX_UNBROKEN_TEXT}), which cannot be tokenized",
                    code="context_length_exceeded",
                )
            length = length + opening if opening == len(block) else _length(run, block[::-1])


def _length(run: re.Pattern[str], text: str) -> int:
    return found.end() if (found := run.match(text)) else 0
