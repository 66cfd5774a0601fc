"""JSON of any size, read and written by the standard library's Python code rather than its C.

That is several times slower, but lets other threads run, and can be abandoned.
"""

from __future__ import annotations

import io
import json
import json.decoder
import json.scanner
from collections.abc import Callable
from typing import Any

from stopwhen.errors import RequestError
from stopwhen.params import limits
from stopwhen.threads import checkpoint

_Scan = Callable[[str, int], tuple[Any, int]]
# The stubs leave these out.
_read_array, _read_object = vars(json.decoder)["JSONArray"], vars(json.decoder)["JSONObject"]
_make_scanner = vars(json.scanner)["py_make_scanner"]


def dumps(value: object, **options: Any) -> str:
    text = io.StringIO()
    for part in json.JSONEncoder(**options).iterencode(value):
        checkpoint()
        text.write(part)
    return text.getvalue()


class Decoder(json.JSONDecoder):
    """Counts the values of all the texts that it reads, and refuses too many."""

    def __init__(self, **options: Any) -> None:
        super().__init__(object_pairs_hook=_object, **options)
        count = _Count()
        self.parse_array = lambda at, scan: _read_array(at, count.inside(scan, keyed=False))
        self.parse_object = lambda at, strict, scan, *rest: _read_object(
            at, strict, count.inside(scan, keyed=True), *rest
        )
        self.scan_once = _make_scanner(self)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in pairs}  # noqa: C416 - `dict` would keep the GIL


class _Count:
    def __init__(self) -> None:
        self._values = self._parts = 0

    def inside(self, scan: _Scan, *, keyed: bool) -> _Scan:
        """Wrap the scanner, for the values of one array or object."""
        self._parts += 1

        def counted(text: str, at: int) -> tuple[Any, int]:
            checkpoint()
            self._values += 1
            self._parts += keyed
            if self._values > limits.MAX_JSON_VALUES:
                raise _too_many(f"{limits.MAX_JSON_VALUES} values (MAX_JSON_VALUES)")
            if self._parts > limits.MAX_JSON_PARTS:
                raise _too_many(
                    f"{limits.MAX_JSON_PARTS} arrays, objects and keys (MAX_JSON_PARTS)"
                )
            return scan(text, at)

        return counted


def _too_many(what: str) -> RequestError:
    return RequestError(f"the request's JSON has more than {what}")
