"""One line of the results: a row, its reply and the settings that the reply depends on.

Files of these are kept, so every release reads every version.
"""

from __future__ import annotations

import hashlib
import inspect
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from stopwhen.cli.records import FileError, Record
from stopwhen.errors import StopwhenError
from stopwhen.generation.defaults import Defaults

VERSION = 1

# JSON may hold these as they are, but some readers end a line at them, and UTF-8 has no surrogates.
_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")

# These two, and `_digest`, are part of version 1 of the result format.
_LONGEST_SHOWN = 120
_ADDRESS_WITH_SECRET = re.compile(r"://[^/]*@|://.*\?")


def encode(record: Record, outcome: Mapping[str, Any], settings: Mapping[str, Any]) -> bytes:
    """Return the line for a row, given its reply as JSON or its `failure`."""
    result = {"version": VERSION, "row": record.number, **outcome}
    text = json.dumps(result | {"input": record.value, "settings": settings}, ensure_ascii=False)
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode() + b"\n"


def failure(error: StopwhenError) -> dict[str, Any]:
    """Return what stands in for the reply of a row that failed."""
    details = {"message": error.message, "param": error.param, "code": error.code}
    unknown = dict.fromkeys(("finish_reason", "stopped_by", "usage"))
    return {"text": error.text, **unknown, "error": details}


def decode(line: bytes, number: int) -> dict[str, Any]:
    """Return the result on a line, which has to be that of row ``number``."""
    try:
        result: dict[str, Any] = json.loads(line)
        if result["version"] > VERSION and "row" in result:
            problem = "was written by a later release of stopwhen; upgrade to resume it"
        elif result["row"] != number:
            problem = f"holds row {result['row']}, so lines have been removed or moved"
        elif result.keys() >= {"input", "finish_reason"} and isinstance(result["settings"], dict):
            return result
        else:
            raise KeyError
    except (ValueError, TypeError, KeyError, RecursionError):
        problem = "is not the result of a batch run"
    raise FileError(f"line {number} {problem}")


def is_torn(line: bytes, number: int) -> bool:
    """Whether this is what a kill, or a power cut with its zeros, leaves of row ``number``."""
    opening = f'{{"version": {VERSION}, "row": {number}, '.encode()
    return not line.endswith(b"\n") and opening.startswith(line.rstrip(b"\0")[: len(opening)])


def describe(settings: Mapping[str, object], defaults: Defaults) -> dict[str, Any]:
    """Return the settings as JSON. Unset ones are left out, so that a release can add more."""
    every = {**settings, "raw": not defaults.chat or None, **defaults.given}
    if defaults.ban:
        every["ban"] = defaults.ban.to_json()["phrases"]
    if defaults.functions:
        sources = {name: _source(function) for name, function in defaults.functions.items()}
        every["functions"] = _digest(json.dumps(sources, sort_keys=True))
    return {name: _brief(value) for name, value in every.items() if value is not None}


def differences(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Return a phrase for each setting that has changed."""

    def show(value: Any) -> str:
        return "unset" if value is None else json.dumps(value, ensure_ascii=False)

    return [
        f"{name} was {show(earlier.get(name))} and is now {show(now.get(name))}"
        for name in {**earlier, **now}
        if earlier.get(name) != now.get(name)
    ]


def _brief(value: object) -> Any:
    text = json.dumps(value, sort_keys=True, default=str)
    hidden = len(text) > _LONGEST_SHOWN or _ADDRESS_WITH_SECRET.search(text)
    return _digest(text) if hidden else json.loads(text)


def _digest(text: str) -> str:
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def _source(function: Callable[..., object]) -> str:
    """The whole module, since a function also depends on the constants beside it."""
    try:
        return inspect.getsource(inspect.getmodule(function) or function)
    except (OSError, TypeError):
        return ""
