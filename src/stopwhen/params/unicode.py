"""JSON can spell half of a surrogate pair, which no tokenizer or encoder takes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from stopwhen.errors import RequestError
from stopwhen.threads import checkpoint

_SURROGATE = re.compile("[\ud800-\udfff]")
#: Characters that are mended at once, while no other thread runs.
_WINDOW = 2**16


def mend_surrogates(value: Any) -> Any:
    """Put U+FFFD for each lone surrogate, as is left where a tool's output was cut by length."""
    checkpoint()
    if isinstance(value, str):
        if value.isascii():
            return value
        windows = (value[start : start + _WINDOW] for start in range(0, len(value), _WINDOW))
        return "".join(_SURROGATE.sub("\ufffd", window) for window in windows)
    if isinstance(value, Mapping):
        return {mend_surrogates(key): mend_surrogates(each) for key, each in value.items()}
    return list(map(mend_surrogates, value)) if isinstance(value, list | tuple) else value


def refuse_surrogates(value: object, param: str) -> None:
    """Refuse a value that has a lone surrogate in a string anywhere inside it."""
    waiting, seen = [value], set()
    while waiting:
        checkpoint()
        value = waiting.pop()
        if isinstance(value, str) and not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError as error:
                fault = f"has half of a surrogate pair at character {error.start}"
                raise RequestError(fault, param=param) from None
        elif isinstance(value, Mapping | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            waiting += [*value, *value.values()] if isinstance(value, Mapping) else value
