"""A streaming scanner that turns a value in JSON, Python or a similar notation into JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Generator, Sequence

from stopwhen.formats.limits import MAX_WORD_LENGTH
from stopwhen.formats.markup import match

#: JSON's constants, as Python spells them.
PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}

_WORD = re.compile(rf"[\w.+-]{{0,{MAX_WORD_LENGTH}}}")
_SCALAR = re.compile(r"true|false|null|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_JSON_TEXT = re.compile(r'[^"\\]*(?:\\.[^"\\]*)*', re.DOTALL)
_PYTHON_TEXT = re.compile(r"""[^'"\\]*""")
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|(u[0-9a-fA-F]{4})|(.))", re.DOTALL)
_UNFINISHED_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]?|u[0-9a-fA-F]{0,3})?\Z")


class Malformed(Exception):
    """The text is not what was expected."""


class ValueScanner:
    """Its methods are generators, which yield when they need more of the text.

    Attributes:
        at: Where the unread text begins. Whoever replaces `text` sets this too.
        final: Whether no more text will come.
        output: The JSON so far.
    """

    def __init__(self, text: str = "", *, final: bool = False) -> None:
        self.text, self.at, self.final = text, 0, final
        self.output: list[str] = []

    def value(self, quote: str, followers: Sequence[str] = ()) -> Generator[None, None, None]:
        """Read one value. Whatever the notation, which `quote` names as in `Tags`, JSON will do.

        Args:
            followers: If it is a Python string, the patterns that can follow its last quote.
        """
        brackets: list[str] = []
        expects_key = False
        while True:
            while self.at == len(self.text):
                yield
            character = self.text[self.at]
            if character.isspace():
                self.output.append(character if brackets else "")
                self.at += 1
                continue
            if character in "{[" or (brackets and character in "]},:"):
                brackets += character if character in "{[" else ""
                if character in "]}" and brackets.pop() + character not in ("[]", "{}"):
                    raise Malformed
                self.output.append(character)
                self.at += 1
            elif quote == "'" and character in "'\"":
                yield from self._python_string(character, () if brackets else followers)
            elif character == '"':
                yield from self._json_string()
            elif len(quote) > 1 and (yield from self.skip(quote)):
                yield from self._string_up_to(quote)
                self.at += len(quote)
            elif len(quote) > 1 and expects_key:
                yield from self._string_up_to(":")
            else:
                yield from self._scalar()
            expects_key = character in "{," and brackets[-1:] == ["{"]
            if not brackets:
                return

    def skip(self, expected: str) -> Generator[None, None, bool]:
        """Read exactly this text, if it comes next."""
        while (ahead := self.text[self.at : self.at + len(expected)]) != expected:
            if self.final or not expected.startswith(ahead):
                return False
            yield
        self.at += len(expected)
        return True

    def until(
        self, ends: Sequence[str], take: Callable[[str], None]
    ) -> Generator[None, None, None]:
        """Hand over the text before the first of the ends, as it comes."""
        pattern = re.compile("|".join(map(re.escape, ends)))
        while True:
            found = pattern.search(self.text, self.at)
            stop = found.start() if found else min(_beginning(self.text, e, self.at) for e in ends)
            take(self.text[self.at : stop])
            self.at = stop
            if found:
                return
            yield

    def write_escaped(self, text: str) -> None:
        self.output.append(json.dumps(text, ensure_ascii=False)[1:-1])

    def _run(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.text, self.at)
        assert found
        self.at = found.end()
        return found[0]

    def _scalar(self) -> Generator[None, None, None]:
        while (word := self._run(_WORD)) and self.at == len(self.text) and not self.final:
            self.at -= len(word)
            yield
        if not _SCALAR.fullmatch(word := PYTHON_CONSTANTS.get(word, word)):
            raise Malformed
        self.output.append(word)

    def _string_up_to(self, end: str) -> Generator[None, None, None]:
        self.output.append('"')
        yield from self.until([end], self.write_escaped)
        self.output.append('"')

    def _json_string(self) -> Generator[None, None, None]:
        self.at += 1
        self.output += '"', self._run(_JSON_TEXT)
        while not self.text.startswith('"', self.at):
            yield
            self.output.append(self._run(_JSON_TEXT))
        self.at += 1
        self.output.append('"')

    def _python_string(self, quote: str, followers: Sequence[str]) -> Generator[None, None, None]:
        self.at += 1
        self.output.append('"')
        while True:
            self.write_escaped(self._run(_PYTHON_TEXT))
            character = self.text[self.at : self.at + 1]
            if not character or _UNFINISHED_ESCAPE.match(self.text, self.at):
                yield
            elif escape := _ESCAPE.match(self.text, self.at):
                self.at = escape.end()
                self._write_escape(*escape.groups())
            else:
                follows, may_follow = match(followers, self.text, self.at + 1)
                if character == quote and may_follow and not (follows or self.final):
                    yield
                    continue
                self.at += 1
                if character == quote and (follows or may_follow or not followers):
                    self.output.append('"')
                    return
                self.write_escaped(character)

    def _write_escape(self, byte: str | None, unit: str | None, other: str) -> None:
        if byte or unit or other in '"\\/bfnrt':
            self.output.append("\\" + (f"u00{byte}" if byte else unit or other))
        else:
            self.write_escaped(other if other == "'" else "\\" + other)


def _beginning(text: str, marker: str, start: int = 0) -> int:
    """Where a part of the marker ends the text, or else the text's length."""
    at = max(start, len(text) - len(marker) + 1)
    while (at := text.find(marker[0], at)) >= 0 and not marker.startswith(text[at:]):
        at += 1
    return len(text) if at < 0 else at
