"""The phrases of `--ban` and `--ban-file`."""

import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from stopwhen.cli.records import FileError, open_text
from stopwhen.cli.records.json_rows import parse_or_none
from stopwhen.cli.records.table import SEPARATORS, split_line
from stopwhen.errors import RequestError
from stopwhen.rules import Rule, ban

Phrases = Annotated[
    list[str] | None,
    typer.Option("--ban", metavar="PHRASE", help="A phrase that no reply may have. Repeatable."),
]
Files = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="A file of banned phrases, one on each line. Repeatable."),
]

_QUOTED = re.compile(r'["“](.+)["”],?')
_JSON_ARRAY = re.compile(r'\s*\[\s*["[{]')


def ban_of(phrases: Sequence[str] | None, files: Sequence[Path] | None) -> Rule | None:
    """Return one rule for all the phrases, if there are any."""
    from stopwhen.cli.printable import Lines

    every = [phrase.strip() for phrase in phrases or ()]
    for path in files or ():
        try:
            every += _read(path, Lines(stderr=True).say)
        except FileError as error:
            raise FileError(f"{path}: {error}", param="--ban-file") from None
    every = sorted(set(every))  # So that a run resumes however its phrases are ordered.
    try:
        return ban(every) if every else None
    except RequestError as error:
        index = re.search(r"\[(\d+)\]", error.param or "")
        subject = reprlib.repr(every[int(index[1])]) if index else "the list"
        flag = "--ban-file" if files else "--ban"
        raise RequestError(f"{subject} {error.message}", param=flag) from None


def _read(path: Path, note: Callable[[str], None]) -> list[str]:
    with open_text(path, note) as file:
        text = file.read()
    suffix, lines = path.suffix.lower(), text.split("\n")
    if suffix == ".json" or _JSON_ARRAY.match(text):
        found = _from_json(text)
    elif suffix in (".csv", ".tsv"):
        found = _from_column(lines)
    else:
        found = map(_unquoted, lines)
    # Files that were joined with `cat` keep a byte-order mark at each seam.
    if phrases := [phrase for each in found if (phrase := each.strip("\ufeff").strip())]:
        return phrases
    raise FileError("it has no phrases")


def _from_json(text: str) -> Iterable[str]:
    value = parse_or_none(text)
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return value
    raise FileError("it is not a JSON array of strings; give one, or a phrase on each line")


def _from_column(lines: Sequence[str]) -> Iterator[str]:
    """The separator is whichever splits the first line. A table of one column may have none."""
    first = next(filter(str.strip, lines), "")
    separator = max(SEPARATORS, key=lambda each: len(split_line(first, each)))
    for number, line in enumerate(lines, 1):
        cells = list(filter(str.strip, split_line(line, separator)))
        if len(cells) > 1:
            raise FileError(f"line {number} has {len(cells)} cells; keep one column, of phrases")
        yield from cells


def _unquoted(line: str) -> str:
    quoted = _QUOTED.fullmatch(line.strip())
    return quoted[1] if quoted else line
