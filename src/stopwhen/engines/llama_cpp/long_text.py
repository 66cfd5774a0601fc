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

#: What one match of a pre-tokenizer's pattern can span; and of those few whose tokens span words.
_KINDS, _WORDS = (r"[^\s,.]", r"[\W_]"), r"(?:[^\W\d]| )"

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


def refuse_unbroken(text: str, *, spans_words: bool) -> None:
    """Refuse a word on which `std::regex`, which recurses for each character, would overflow."""
    for kind in (*_KINDS, _WORDS) if spans_words else _KINDS:
        run, length = re.compile(f"{kind}*"), 0
        for start in range(0, len(text), _BLOCK):
            checkpoint()
            block = text[start : start + _BLOCK]
            opening = _length(run, block)
            if length + opening > MAX_UNBROKEN_TEXT:
                raise RequestError(
                    "the text has a word, or a run of spaces or marks, of more characters than "
                    f"MAX_UNBROKEN_TEXT ({MAX_UNBROKEN_TEXT}), which cannot be tokenized"
                )
            length = length + opening if opening == len(block) else _length(run, block[::-1])


def _length(run: re.Pattern[str], text: str) -> int:
    return found.end() if (found := run.match(text)) else 0
