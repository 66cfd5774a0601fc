"""`--table`: the input's columns beside each row's reply, for a spreadsheet."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from stopwhen.cli.batch.endings import answer_in, ending_of
from stopwhen.cli.batch.rows import Rows
from stopwhen.cli.limits import MAX_CELL_LENGTH
from stopwhen.cli.records import FileError, as_text, fold
from stopwhen.errors import StopwhenError
from stopwhen.generation.defaults import Defaults

_ADDED_COLUMNS = ("text", "answer", "ending")
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".numbers", ".json", ".jsonl")
#: What a spreadsheet takes for the beginning of a formula, also in East Asian forms.
_FORMULA = re.compile(r"\s*[-=+@－＝＋＠]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+][0-9.,]*[0-9]([eE][-+]?[0-9]+)?%?")
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")
_CUT_MARK = " [...]"


def check_table(path: Path) -> None:
    """Refuse, before the run, a table that could not be written after it."""
    if str(path) == "-" or path.is_dir() or path.suffix.lower() in _OTHER_FORMATS:
        raise FileError(f"{path}: --table writes a CSV file; give it a name that ends in .csv")
    nearest = next(each for each in (path, *path.absolute().parents) if os.access(each, os.F_OK))
    if not (os.access(nearest, os.W_OK) and (nearest == path or nearest.is_dir())):
        raise FileError(f"{path}: it cannot be written; choose another --table")


def write_table(
    path: Path,
    rows: Rows,
    results: Iterable[Mapping[str, Any]],
    defaults: Defaults,
    note: Callable[[str], None],
) -> None:
    """Write the whole table anew, from the results of every row."""
    # Excel splits at the separator of its locale, which is the one that it saved the input with.
    separator = ";" if rows.first.record.separator == ";" else ","
    cut = 0
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Without the byte-order mark, Excel reads UTF-8 as the local code page.
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            # In quotes, a cell stays whole in a program that splits at several separators at once.
            writer = csv.writer(
                file,
                delimiter="\t" if path.suffix.lower() == ".tsv" else separator,
                quoting=csv.QUOTE_ALL,
            )
            for values in _values(rows, results, defaults):
                cells = [_inert(as_text(value)) for value in values]
                fitted = list(map(_fitted, cells))
                cut += fitted != cells
                writer.writerow(fitted)
    except OSError as error:
        raise StopwhenError(
            f"could not write the table to {path}: {error}. The replies are safe, and the same "
            "command writes the table without running them again"
        ) from error
    if cut:
        note(
            f"Rows of {path} with a cell that was cut to the {MAX_CELL_LENGTH:,} characters that a "
            f"spreadsheet holds: {cut:,}. They are whole in the results."
        )


def _values(
    rows: Rows, results: Iterable[Mapping[str, Any]], defaults: Defaults
) -> Iterator[list[object]]:
    columns = {name: None for row in rows for name in row.record.fields}
    taken = set(map(fold, columns))
    yield [*columns, *(_unlike(name, taken) for name in _ADDED_COLUMNS)]
    for row, result in zip(rows, results, strict=True):
        added = result["text"], answer_in(result, row, defaults), ending_of(result, row, defaults)
        yield [*map(row.record.fields.get, columns), *added]


def _unlike(name: str, taken: Collection[str]) -> str:
    """An input often has an `answer` of its own, the right one, which keeps its name."""
    return _unlike(f"model_{name}", taken) if name in taken else name


def _inert(text: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would work out, rather than show."""
    text = _UNWRITABLE.sub("\ufffd", text)
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def _fitted(cell: str) -> str:
    """Excel spills what does not fit into the next row. It counts in UTF-16."""
    units = cell.encode("utf-16-le")
    if len(units) <= 2 * MAX_CELL_LENGTH:
        return cell
    return units[: 2 * (MAX_CELL_LENGTH - len(_CUT_MARK))].decode("utf-16-le", "ignore") + _CUT_MARK
