"""The cache that keeps converted models, and remembers downloaded ones."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from stopwhen.errors import ModelError

#: Names the folder that entries live in. Raise it when the layout changes, or when a fix to the
#: converter makes earlier files wrong: releases that share a cache then leave each other alone.
CACHE_FORMAT = 1


def cache_folder() -> Path:
    """Return ``$STOPWHEN_CACHE``, or ``stopwhen`` in the user's cache folder. It may not exist."""
    if chosen := os.environ.get("STOPWHEN_CACHE"):
        return Path(chosen).expanduser().absolute()
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(base).expanduser() / "stopwhen"


class Entry:
    """One model's folder in the cache.

    ``entry.json`` lists the model's GGUF files with their sizes. It is written last, so an entry
    either is whole or does not count.

    Args:
        source: The hub name, or the absolute folder, that the model comes from.
        stamp: Changes whenever the source does, so that the entry is made again.
    """

    def __init__(self, source: str, stamp: str = "") -> None:
        label = re.sub(r"[^\w.-]", "-", Path(source).name, flags=re.ASCII)[:64]
        digest = hashlib.sha256(os.fsencode(source)).hexdigest()[:12]
        self.folder = cache_folder() / "models" / f"v{CACHE_FORMAT}" / f"{label}-{digest}"
        self._record = self.folder / "entry.json"
        self._source = source
        self._stamp = stamp

    def find_or_make(
        self, make: Callable[[Path], Sequence[Path]], accept: Callable[[Path], bool] = bool
    ) -> Path:
        """Return the model's first file. Without one to accept, one process calls ``make``."""
        if (found := self._find()) and accept(found):
            return found
        try:
            with self._lock():
                if (found := self._find()) and accept(found):
                    return found
                files = make(self.folder)
                self._remember(files)
        except OSError as error:
            raise ModelError(
                f"could not prepare {self._source} in {self.folder}: {error}. "
                "STOPWHEN_CACHE chooses another cache folder"
            ) from error
        return files[0]

    def _find(self) -> Path | None:
        try:
            record = json.loads(self._record.read_bytes())
            sizes = {self.folder / name: size for name, size in record["files"]}
            whole = all(path.stat().st_size == size for path, size in sizes.items())
            return next(iter(sizes), None) if whole and record["stamp"] == self._stamp else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def _remember(self, files: Sequence[Path]) -> None:
        # Our own files go by bare name, so that the cache can be moved.
        listed = [
            (path.name if path.parent == self.folder else str(path), path.stat().st_size)
            for path in files
        ]
        record = {"source": self._source, "stamp": self._stamp, "files": listed}
        with replacing(self._record) as draft:
            draft.write_text(json.dumps(record, indent=2), encoding="utf-8")

    @contextmanager
    def _lock(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / "lock")
        try:
            lock.acquire(timeout=1)
        except Timeout:
            print(f"Waiting for another process to prepare {self._source}", file=sys.stderr)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write, which becomes ``target`` in one step if the block succeeds.

    The caller holds the entry's lock. The draft's name is fixed, so what a killed process left is
    overwritten by the next.
    """
    draft = target.with_name(target.name + ".partial")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
