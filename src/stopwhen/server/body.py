"""Parses a request's body within limits, without holding the GIL for long."""

from __future__ import annotations

import json
from typing import Any, NoReturn

from stopwhen.errors import RequestError
from stopwhen.params import gradual_json
from stopwhen.server import limits

#: The most that is left to the C parser, which lets no other thread run until it has finished.
_AT_ONCE_BYTES = 2**20
#: Arrays, objects and keys in that. They take far longer than text and numbers do.
_AT_ONCE_PARTS = 2**16


def parse_body(body: bytes) -> dict[str, Any]:
    too_deep = f"the body nests more than {limits.MAX_BODY_DEPTH} deep (MAX_BODY_DEPTH)"
    is_quick = len(body) <= _AT_ONCE_BYTES and sum(map(body.count, b"[{:")) <= _AT_ONCE_PARTS
    decoder = json.JSONDecoder if is_quick else gradual_json.Decoder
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


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number in JSON")
