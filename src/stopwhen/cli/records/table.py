"""Rows from CSV and TSV. The header is found by the column names that the caller looks for."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import TextIO

from stopwhen.cli.limits import MAX_ROWS_ABOVE_HEADER
from stopwhen.cli.records.record import FileError, fold

SEPARATORS = ",;\t|"
#: For a table of one column, whose commas are text. ASCII's unit separator is in no such file.
_NO_SEPARATOR = "\x1f"
_NUMBER_OR_SENTENCE = re.compile(r"-?\d[\d.]*|.* .*[.?]")


@dataclass(frozen=True)
class _Layout:
    separator: str
    header_line: int
    header: list[str]
    quoted: bool = True

    @property
    def width(self) -> int:
        return sum(bool(cell.strip()) for cell in self.header)

    def has(self, names: Collection[str]) -> bool:
        return any(fold(cell) in names for cell in self.header)

    def has_all(self, names: Collection[str]) -> bool:
        return set(names) <= set(map(fold, self.header))

    def is_row_under(self, above: _Layout) -> bool:
        """Whether this is rather data, in which a cell happens to be a name."""
        has_values = any(_NUMBER_OR_SENTENCE.fullmatch(cell.strip()) for cell in self.header)
        return has_values and above.separator == self.separator and above.width >= self.width


def read_table(
    text: TextIO, names: Collection[str], note: Callable[[str], None], *, needs_all: bool
) -> Iterator[tuple[int, dict[str, str], str]]:
    """Yield each row that is not empty, with the line that it starts on and its separator."""
    csv.field_size_limit(2**31 - 1)  # The default, 128 KB, is less than a long prompt.
    layout = _find_header(text, names, needs_all)
    if layout is None:
        return
    if layout.header_line > 1:
        note(f"The header is taken to be line {layout.header_line}; what is above it is skipped.")
    if len(layout.header) == 1:
        layout = replace(layout, separator=_NO_SEPARATOR)
    elif layout.separator == "\t" and _quotes_are_text(text, layout):
        layout = replace(layout, quoted=False)
    rows = _rows(text, layout)
    _, header = next(rows)  # Read again, since a name may go on over several lines.
    columns = _columns(header, layout.header_line)
    for line, cells in rows:
        if len(columns) > 1 and _names(cells) == columns:
            note(f"Line {line} repeats the header, as where files were joined; it is skipped.")
            continue
        if any(cell.strip() for cell in cells[len(columns) :]):
            raise FileError(
                f"line {line} has {len(cells)} cells, and the header {len(columns)}. "
                f"Put quotes around text that holds {layout.separator!r}"
            )
        cells += [""] * (len(columns) - len(cells))
        named = enumerate(zip(columns, cells, strict=False), 1)
        row = {name or f"column {i}": cell for i, (name, cell) in named if name or cell}
        yield line, row, layout.separator


def split_line(line: str, separator: str) -> list[str]:
    """Return the cells of one line, leniently."""
    return next(csv.reader([line], delimiter=separator), [])


def _find_header(text: TextIO, names: Collection[str], needs_all: bool) -> _Layout | None:
    """Take the first line that has the names that are needed; failing that, the widest."""
    lines = []
    for number, line in enumerate(islice(text, MAX_ROWS_ABOVE_HEADER + 1), 1):
        if number == 1 and line.startswith("```"):
            raise FileError("line 1 is a Markdown fence; remove it, and the one that closes it")
        readings = [_Layout(each, number, _header_cells(line, each)) for each in SEPARATORS]
        best = max(readings, key=lambda reading: (reading.has(names), len(reading.header)))
        if best.width:
            lines.append(best)
    candidates = []
    for at, (this, following) in enumerate(zip(lines, [*lines[1:], None], strict=False)):
        # A title may itself be one of the names: "Prompt", above "id,prompt".
        is_title = this.width == 1 and following and following.width > 1 and following.has(names)
        is_data = needs_all and any(map(this.is_row_under, lines[:at]))
        if this.has(names) and not (is_title or is_data):
            candidates.append(this)
    if candidates:
        return max(candidates, key=lambda reading: needs_all and reading.has_all(names))
    return max(lines[:5], key=lambda reading: reading.width, default=None)


def _header_cells(line: str, separator: str) -> list[str]:
    """Spaces before a cell are kept, as a sign that the rows have them too."""
    cells = split_line(line.replace("\0", ""), separator)
    return [cell.replace('"', "") if cell.startswith(" ") else cell for cell in cells]


def _names(cells: list[str]) -> list[str]:
    return [cell.replace("\ufeff", "").strip().strip('"') for cell in cells]


def _columns(header: list[str], line: int) -> list[str]:
    columns = _names(header)
    for name in columns:
        if name and columns.count(name) > 1:
            raise FileError(f"the header on line {line} has {name!r} twice")
    return columns


def _quotes_are_text(text: TextIO, layout: _Layout) -> bool:
    """Many programs write TSV with no quoting. Believe so only if no other reading works."""
    with suppress(FileError):
        for _ in _rows(text, layout):
            pass
        return False
    rows = _rows(text, replace(layout, quoted=False))
    return all(len(cells) == len(layout.header) for _, cells in rows)


def _rows(text: TextIO, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    """Yield the header, and then the rows that are not empty."""
    text.seek(0)
    reader = csv.reader(
        islice(text, layout.header_line - 1, None),
        delimiter=layout.separator,
        quoting=csv.QUOTE_MINIMAL if layout.quoted else csv.QUOTE_NONE,
        skipinitialspace=any(cell.startswith(" ") for cell in layout.header[1:]),
        strict=True,
    )
    line = layout.header_line
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = layout.header_line + reader.line_num
    except csv.Error as error:
        fault = "text follows a closing quote" if "expected after" in str(error) else error
        raise FileError(
            f"the row on line {line} is broken ({fault}). "
            'A cell that begins with " has to end with one, and write any inside it as ""'
        ) from None
