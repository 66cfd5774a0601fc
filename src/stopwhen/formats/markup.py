"""Markup as patterns: literal text with slots, matched against text that may be unfinished."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, TypeVar

from stopwhen.formats.limits import MAX_HELD_SPACE, MAX_WORD_LENGTH

_T = TypeVar("_T")

#: The slots are Unicode's noncharacters, which no template writes.
NAME, ID, INDEX, KEY = "\ufdd0", "\ufdd1", "\ufdd2", "\ufdd3"

_WORD = f"{{1,{MAX_WORD_LENGTH}}}"
_NAME_CHARACTER = "[A-Za-z0-9_.:/-]"
_SLOTS = {
    NAME: f"({_NAME_CHARACTER}{_WORD})",
    ID: _NAME_CHARACTER + _WORD,
    INDEX: "[0-9]" + _WORD,
}
_SPACE = rf"\s{{0,{MAX_HELD_SPACE}}}"

#: What looks like a tag or a special token.
TAG = re.compile(r"<[^<>\s\ufdd0-\ufdd3]+>|\[/?[A-Z][A-Z_ ]+\]")
#: One of those, or two with a word between, as in `<|open|>think<|sep|>`.
MARKER = re.compile(rf"<\|\w+\|>[a-z]+<\|\w+\|>|{TAG.pattern}")
_ATOM, _UNBROKEN = (re.compile(rf"{each.pattern}|\w+|.", re.DOTALL) for each in (MARKER, TAG))


def atoms(text: str) -> list[str]:
    """The text cut into markers, words and single characters."""
    return _ATOM.findall(text)


def common_prefix(first: str, second: str) -> str:
    """What two texts begin with, in whole atoms."""
    return "".join(common_start(atoms(first), atoms(second)))


def common_suffix(first: str, second: str) -> str:
    """What two texts end with, in whole atoms."""
    return "".join(reversed(common_start(atoms(first)[::-1], atoms(second)[::-1])))


def common_start(first: list[_T], second: list[_T]) -> list[_T]:
    """The items that two lists begin with."""
    pairs = enumerate(zip(first, second, strict=False))
    return first[: next((at for at, (a, b) in pairs if a != b), len(second))]


class Match(NamedTuple):
    """A pattern that fits the text up to `end`. `word` is what filled its first name or key."""

    pattern: str
    end: int
    word: str


def match(patterns: Iterable[str], text: str, start: int = 0) -> tuple[Match | None, Match | None]:
    """The longest whole match at `start`, and one that the text ends in the middle of.

    Models are careless with white space, so any may lie around tags and words. That which ends a
    pattern may lead into a value, so no more is taken than the pattern has.
    """
    whole = begun = None
    for pattern in patterns:
        complete, partial = _compiled(pattern)
        if found := complete.match(text, start):
            if not whole or found.end() > whole.end:
                whole = Match(pattern, found.end(), _first_word(found))
        elif not begun and (found := partial.match(text, start)):
            begun = Match(pattern, len(text), _first_word(found))
    return whole, begun


def _first_word(found: re.Match[str]) -> str:
    return (found[1] or "") if found.lastindex else ""


@lru_cache(128)
def finder(markers: tuple[str, ...], patterns: tuple[str, ...], *, final: bool) -> re.Pattern[str]:
    """An expression that finds the next place in a text that may be markup.

    Its group `marker` is one of the markers, exactly, and `begun` is the first part of one that
    ends an unfinished text. Otherwise it finds the first character of what may be a pattern.
    """
    begun = [re.escape(each[:size]) for each in markers for size in range(1, len(each))]
    starts = (_steps(each.strip())[1:] for each in patterns)
    options = [
        f"(?P<marker>{'|'.join(map(re.escape, markers)) or '(?!)'})",
        rf"(?P<begun>{'(?!)' if final or not begun else '|'.join(begun)})\Z",
        *(f"{first}(?={_as_far_as_it_goes(rest)})" for first, *rest in starts),
    ]
    return re.compile("|".join(options), re.DOTALL)


@lru_cache(1024)
def _compiled(pattern: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """An expression for the pattern, and one for any beginning of it that ends the text."""
    steps = _steps(pattern)
    partial = _as_far_as_it_goes(steps) + r"\Z"
    return re.compile("".join(steps), re.DOTALL), re.compile(partial, re.DOTALL)


def _steps(pattern: str) -> list[str]:
    """An expression for each character or slot, and for the white space before a tag or word."""
    body = pattern.rstrip()
    steps: list[str] = []
    for atom in _UNBROKEN.findall(body):
        if atom == KEY:  # It runs up to the character that follows it in the pattern.
            follower = re.escape(body.partition(KEY)[2].lstrip()[0])
            steps += _SPACE, rf"((?=\S)[^\n{follower}]{_WORD})"
        elif not atom.isspace():
            steps += _SPACE, *([_SLOTS[atom]] if atom in _SLOTS else map(re.escape, atom))
    if body.endswith(NAME):
        steps.append(f"(?=.)(?!{_NAME_CHARACTER})")
    return steps + [f"(?:{space}|(?=[^{space}]))" for space in map(re.escape, pattern[len(body) :])]


def _as_far_as_it_goes(steps: list[str]) -> str:
    return "".join(rf"(?:{step}|\Z)" for step in steps)
