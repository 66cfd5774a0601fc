"""Reads JSON within limits, and writes it, without holding the GIL for long."""

from __future__ import annotations

import json
import json.decoder
import json.scanner
from collections.abc import Callable
from typing import Any, NoReturn

from stopwhen.errors import RequestError
from stopwhen.server import limits
from stopwhen.threads import checkpoint

#: The most that is left to the C parser, which lets no other thread run until it has finished.
_AT_ONCE_BYTES = 2**17

_Scan = Callable[[str, int], tuple[Any, int]]


def parse_body(body: bytes) -> dict[str, Any]:
    too_deep = f"the body nests more than {limits.MAX_BODY_DEPTH} deep (MAX_BODY_DEPTH)"
    decoder = _GradualDecoder if len(body) > _AT_ONCE_BYTES else json.JSONDecoder
    try:
        parsed = json.loads(body, cls=decoder, parse_constant=_refuse_constant)
    except RecursionError:
        raise RequestError(too_deep) from None
    except RequestError:
        raise
    except ValueError as error:
        raise RequestError(f"the body is not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise RequestError("the body must be a JSON object")
    level: list[Any] = [parsed]
    for _ in range(limits.MAX_BODY_DEPTH):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for values in inside for each in values if type(each) in (dict, list)]
        if not level:
            return parsed
    raise RequestError(too_deep)


def encode_gradually(value: object) -> bytes:
    """JSON from the encoder in its Python form, which lets other threads run."""
    encoded = bytearray()
    for part in json.JSONEncoder().iterencode(value):
        checkpoint()
        encoded += part.encode()
    return bytes(encoded)


class _GradualDecoder(json.JSONDecoder):
    """The standard library's parser in its Python form, which counts values as it reads them."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        count, reference = _Count(), vars(json.decoder)
        self.parse_array = lambda at, scan: reference["JSONArray"](at, count.items(scan))
        self.parse_object = lambda at, strict, scan, *_: _object(
            *reference["JSONObject"](at, strict, count.members(scan), None, iter)
        )
        self.scan_once = vars(json.scanner)["py_make_scanner"](self)


def _object(pairs: Any, end: int) -> tuple[dict[str, Any], int]:
    return {key: value for key, value in pairs}, end  # noqa: C416 - `dict` would keep the GIL


class _Count:
    def __init__(self) -> None:
        self._values = self._parts = 0

    def items(self, scan: _Scan) -> _Scan:
        return self._counting(scan, parts=0)

    def members(self, scan: _Scan) -> _Scan:
        return self._counting(scan, parts=1)

    def _counting(self, scan: _Scan, parts: int) -> _Scan:
        """Wrap the scanner for the values of one array or object."""
        self._parts += 1

        def counted(text: str, at: int) -> tuple[Any, int]:
            self._values += 1
            self._parts += parts
            if not self._values % 256:
                self._check()
            return scan(text, at)

        return counted

    def _check(self) -> None:
        checkpoint()
        if self._parts > limits.MAX_BODY_PARTS:
            fault = f"more than {limits.MAX_BODY_PARTS} arrays, objects and keys (MAX_BODY_PARTS)"
            raise RequestError(f"the body has {fault}")
        if self._values > limits.MAX_BODY_VALUES:
            fault = f"more than {limits.MAX_BODY_VALUES} values (MAX_BODY_VALUES)"
            raise RequestError(f"the body has {fault}")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number in JSON")
