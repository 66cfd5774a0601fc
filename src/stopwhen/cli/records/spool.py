"""A copy in the temporary folder, of what is too large to hold and has to be read again."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from typing import BinaryIO, cast

from stopwhen.cli.records.record import FileError


def spool(blocks: Iterable[bytes]) -> BinaryIO:
    """Return a file of the blocks, at its beginning. Closing it deletes it."""
    try:
        with ExitStack() as unless_written:
            file = unless_written.enter_context(tempfile.TemporaryFile())
            file.writelines(blocks)
            file.seek(0)  # This writes the last of the buffer, so it too can find the disk full.
            unless_written.pop_all()
    except OSError as error:
        raise FileError(
            f"it cannot be copied to the temporary folder ({error.strerror}); make room there, or "
            "set TMPDIR to another folder"
        ) from error
    return cast(BinaryIO, file)
