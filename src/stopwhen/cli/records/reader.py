"""The reader that opens a file, detects its format, and numbers its rows."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal, TextIO

from stopwhen.cli.records.encoding import WINDOWS, detect_encoding
from stopwhen.cli.records.json_rows import parse_or_none, read_json
from stopwhen.cli.records.record import FileError, Record, fold
from stopwhen.cli.records.spool import spool
from stopwhen.cli.records.table import SEPARATORS, read_table, split_line

Format = Literal["json", "table", "text"]

_FORMATS: dict[str, Format] = {
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".csv": "table",
    ".tsv": "table",
}


def read_records(
    path: Path,
    names: Collection[str],
    *,
    lines: bool,
    note: Callable[[str], None],
    needs_all: bool = False,
) -> Iterator[Record]:
    """Yield the rows of a file, or of standard input for ``-``.

    Args:
        path: Its extension gives the format; failing that, its first line does.
        names: The fields that the caller looks for, folded. They show where a table's header is.
        lines: Whether plain text has a row on each line, or is one row.
        note: Is told of a guess that the user should know about.
        needs_all: Whether a header has all the names, rather than any one of them.

    Raises:
        FileError: It is unreadable, broken or ambiguous, or has no rows.
    """
    number = 0
    with open_text(path, note) as text:
        for number, row in enumerate(_rows(text, path, names, lines, note, needs_all), 1):
            yield Record(number, *row)
    if not number:
        raise FileError("it has no rows")


@contextmanager
def open_text(path: Path, note: Callable[[str], None]) -> Iterator[TextIO]:
    """Open a file, or standard input for ``-``, as seekable text in whichever encoding it has."""
    try:
        with ExitStack() as stack:
            file = _open_seekable(path, stack)
            encoding = detect_encoding(file)
            if encoding == WINDOWS:
                note(f"The file is not UTF-8; reading it as {WINDOWS}.")
            file.seek(0)
            yield stack.enter_context(io.TextIOWrapper(file, encoding))
    except OSError as error:
        raise FileError(f"it cannot be read ({error.strerror})") from error


def _open_seekable(path: Path, stack: ExitStack) -> BinaryIO:
    file = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
    if file is not sys.stdin.buffer and file.seekable():
        return file
    return stack.enter_context(spool(file))


def _rows(
    text: TextIO,
    path: Path,
    names: Collection[str],
    lines: bool,
    note: Callable[[str], None],
    needs_all: bool,
) -> Iterable[tuple[int | None, Any] | tuple[int, Any, str]]:
    suffix = path.suffix.lower()
    kind = _FORMATS.get(suffix) or _sniff(text, names, suffix in (".txt", ".md"), lines)
    text.seek(0)
    if kind == "json":
        return read_json(text, names)
    if kind == "table":
        return read_table(text, names, note, needs_all=needs_all)
    if lines:
        return ((number, line.rstrip()) for number, line in enumerate(text, 1) if line.strip())
    whole = text.read()
    return [(1, whole)] if whole.strip() else []


def _sniff(text: TextIO, names: Collection[str], says_text: bool, lines: bool) -> Format:
    """A name that says "text" is overruled only by a line that names one of the fields."""
    first = next((line.strip() for line in text if line.strip()), "")
    value = parse_or_none(first)
    if isinstance(value, dict) and any(fold(key) in names for key in value):
        return "json"
    if not says_text and (first in ("[", "{") or first.startswith(('{"', '[{"', '["'))):
        return "json"
    # Excel's "Unicode Text" is a table with tabs, named .txt. But a text that is read whole may
    # well open with "Answer" or "Sure, text".
    for separator in "\t" if says_text and not lines else SEPARATORS:
        cells = split_line(first[:4096].replace("\0", ""), separator)
        if (lines or len(cells) > 1) and any(fold(cell) in names for cell in cells):
            return "table"
    return "text"
