"""A row of a file, and how its fields are looked up."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from stopwhen.errors import RequestError


class FileError(RequestError):
    """A file cannot be used. The message says where, and leaves the file's name to the caller."""


@dataclass(frozen=True)
class Record:
    """One row.

    Attributes:
        number: Its place among the rows, from 1. Headers and empty rows do not count.
        line: The line that it starts on; None for an item of a JSON array.
        value: An object for a row of a table, a string for text, and for JSON whatever was there.
        separator: What stands between the cells, if it is from a table.
    """

    number: int
    line: int | None
    value: Any
    separator: str | None = None

    @property
    def fields(self) -> dict[str, Any]:
        """Its columns. A row that is not an object has the one column ``prompt``."""
        return self.value if isinstance(self.value, dict) else {"prompt": self.value}

    @property
    def place(self) -> str:
        """Where to look for it, as in ``row 3 (line 7)``."""
        elsewhere = self.line not in (None, self.number)
        return f"row {self.number} (line {self.line})" if elsewhere else f"row {self.number}"

    def get(self, name: str) -> Any:
        """Return a field, whatever its case, or None."""
        if not isinstance(self.value, dict):
            return None
        folded = fold(name)
        keys = [key for key in self.value if fold(key) == folded]
        if len(keys) > 1:
            raise FileError(f"{self.place} has both {keys[0]!r} and {keys[1]!r}; keep one")
        return self.value[keys[0]] if keys else None

    def describe_fields(self) -> str:
        """List the names of its fields for a message, as in ``it has 'id', 'question'``."""
        if not isinstance(self.value, dict):
            return "it has no named fields"
        names = [repr(name[:40]) for name in list(self.value)[:12]]
        return f"it has {', '.join(names) or 'no fields'}{', ...' * (len(self.value) > 12)}"


def as_text(value: Any) -> str:
    """Return a field as a table would hold it: text as it is, nothing for null, or else JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """Return the form in which names are compared: ``Generated Text`` is ``generated_text``."""
    return "_".join(name.casefold().split())
