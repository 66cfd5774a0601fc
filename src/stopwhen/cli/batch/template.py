"""`--template`: a prompt with places for a row's columns."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from stopwhen.cli.records import Record, as_text, fold
from stopwhen.errors import RequestError

_TOKEN = re.compile(
    r"""
    \\[A-Za-z]{2,} (?: \{ [^{}]* \} )+    # LaTeX, such as \boxed{answer}, must not show the answer.
    | \{\{
    | \{ (?! \s* ["'] ) (?= [^{}\w]* \w ) (?P<column> [^{}\n]+ ) \}
    | [{}] | [^{}\\]+ | \\
    """,
    re.VERBOSE,
)


class _Column(NamedTuple):
    name: str


class Template:
    """A text in which `{name}` stands for a column.

    As in Python, doubled braces stand for single ones. Braces that cannot hold a name need no
    doubling: empty ones, those of JSON, and those of a LaTeX command.

    Attributes:
        columns: The names that it uses, folded.
    """

    def __init__(self, text: str) -> None:
        self._parts = list(_parse(text))
        self._names = [
            part.name for part in dict.fromkeys(self._parts) if isinstance(part, _Column)
        ]
        self.columns = frozenset(map(fold, self._names))
        if not self.columns:
            raise RequestError(
                "names no column, so every row would get the same prompt; put a column's name in "
                "single braces, as in 'Summarize: {article}'",
                param="--template",
            )

    def fill(self, record: Record) -> str:
        """Return a row's prompt. Values are put in as they are, and never read as a template."""
        has = set(map(fold, record.fields))
        if missing := [name for name in self._names if fold(name) not in has]:
            advice = (
                f"For braces that are text, write {{{{{missing[0]}}}}}"
                if isinstance(record.value, dict)
                else "For the whole row, write {prompt}"
            )
            raise RequestError(
                f"--template needs a column named {' and one named '.join(map(repr, missing))}; "
                f"{record.describe_fields()}. {advice}"
            )
        if self.empty_in(record) == self._names:
            raise RequestError(f"there is nothing in {' or '.join(map(repr, self._names))}")
        return "".join(
            part if isinstance(part, str) else _value(record, part.name) for part in self._parts
        )

    def empty_in(self, record: Record) -> list[str]:
        """Return the names for which a row has no value."""
        return [name for name in self._names if not _value(record, name).strip()]


def _value(record: Record, name: str) -> str:
    """The exact name comes first, so that `A` and `a` can be told apart."""
    fields = record.fields
    return as_text(fields[name] if name in fields else replace(record, value=fields).get(name))


def _parse(text: str) -> Iterator[str | _Column]:
    """A closing brace is doubled only if its opening one was, so nested JSON keeps its `}}`."""
    opened: list[str] = []
    position = 0
    while found := _TOKEN.match(text, position):
        token, position = found[0], found.end()
        if found["column"]:
            yield _Column(found["column"].strip())
        elif token in ("{", "{{"):
            opened.append(token)
            yield "{"
        elif token == "}":
            is_single = bool(opened) and opened.pop() == "{"
            position += not is_single and text.startswith("}", position)
            yield "}"
        else:
            yield token
