"""The output file, which is also the only record of how far a run has come.

Lines are appended in order, so a kill leaves the first rows and at most a part of one more. To try
failed rows again, the file is written anew as a draft beside it. That is a list of first rows too,
so whenever it stops, it can be topped up from the old file and take its place.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from stopwhen.cli.batch import result_line
from stopwhen.cli.batch.rows import Row
from stopwhen.cli.records import FileError


class Results:
    """The results so far, and the way to add the rest. It is for use under `locked`."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._draft = Path(f"{self._path}.retry")
        self._written = 0
        self._failed: set[int] = set()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return _results(self._path)

    def resume(
        self,
        rows: Iterable[Row],
        settings: Mapping[str, Any],
        count: Callable[[Mapping[str, Any], Row], None],
    ) -> None:
        """Check what is there against this run, and pass each result that stands to ``count``.

        Raises:
            FileError: The file is not the beginning of this run's results.
        """
        self._adopt_draft()
        remaining = iter(rows)
        try:
            for result in _results(self._path):
                row = next(remaining, None)
                if row is None:
                    raise FileError(f"it has a row {result['row']}, and the input no longer does")
                self._written += 1
                # A failed row may well have been put right, so it is not compared.
                if result.get("error"):
                    self._failed.add(result["row"])
                else:
                    _compare(result, row, settings)
                    count(result, row)
        except FileError as error:
            advice = "Choose another --output, or delete this one to start over"
            raise FileError(f"{error}. {advice}") from None

    def outstanding(self, rows: Iterable[Row]) -> Iterator[Row | bytes]:
        """Yield what has to be written, in order: a row to run, or a line to copy."""
        remaining = iter(rows)
        for number, (line, row) in enumerate(zip(self._earlier(), remaining, strict=False), 1):
            if self._failed:
                yield row if number in self._failed else line
        yield from remaining

    @contextmanager
    def writing(self) -> Iterator[Callable[[bytes], None]]:
        """Yield the function that adds the next line. Once it returns, a kill cannot lose it."""
        try:
            with _appending(self._draft if self._failed else self._path) as file:

                def write(line: bytes) -> None:
                    file.write(line)
                    file.flush()

                yield write
        finally:
            self._adopt_draft()

    def _earlier(self) -> Iterator[bytes]:
        return itertools.islice(_whole_lines(self._path), self._written)

    def _adopt_draft(self) -> None:
        if not self._draft.exists():
            return
        try:
            drafted = sum(1 for _ in _results(self._draft))
            # Where the old file has been deleted or emptied, the user wants to start over.
            if not any(_whole_lines(self._path)):
                self._draft.unlink()
                return
            pairs = zip(_results(self._path), _results(self._draft), strict=False)
            if not all(old == new or old.get("error") for old, new in pairs):
                raise FileError("it holds other replies")
        except FileError as error:
            raise FileError(f"{self._draft.name} is in the way ({error}); remove it") from None
        with _appending(self._draft) as file:
            file.writelines(itertools.islice(_whole_lines(self._path), drafted, None))
        self._draft.chmod(self._path.stat().st_mode)
        self._draft.replace(self._path)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other runs away from the file. The system lets go of the lock of a killed process."""
    if str(path) == "-" or (path.exists() and not path.is_file()):
        raise FileError("it is not a plain file, which a run needs in order to resume")
    lock_path = Path(f"{path.resolve()}.lock")
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock_path, timeout=0))
        except Timeout:
            raise FileError("another run is writing to it") from None
        try:
            yield
        finally:
            with suppress(OSError):
                lock_path.unlink()


def _compare(result: Mapping[str, Any], row: Row, settings: Mapping[str, Any]) -> None:
    if changes := result_line.differences(result["settings"], settings):
        raise FileError(f"it was written with other settings: {'; '.join(changes)}")
    if result["input"] != row.record.value:
        raise FileError(f"{row.record.place} of the input has changed since it was answered")


def _results(path: Path) -> Iterator[dict[str, Any]]:
    return map(result_line.decode, _whole_lines(path), itertools.count(1))


def _whole_lines(path: Path) -> Iterator[bytes]:
    if path.exists():
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not result_line.is_torn(line, number):
                    yield line


@contextmanager
def _appending(path: Path) -> Iterator[BinaryIO]:
    """Open a file of results just after its last whole line."""
    end = sum(map(len, _whole_lines(path)))
    with path.open("ab") as file:
        file.truncate(end)
        try:
            yield file
        finally:
            file.flush()
            os.fsync(file.fileno())
