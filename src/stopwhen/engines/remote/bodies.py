"""Encodes the bodies of requests. A long prompt is encoded once, and all its choices share it."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from pydantic_core import to_json

from stopwhen.engines.memo import Memo
from stopwhen.errors import RequestError
from stopwhen.threads import in_thread

#: A body, in parts that are sent one after another.
Encoded: TypeAlias = Sequence[bytes | memoryview]

#: A value with no more items and characters than about this is encoded on the event loop.
_SMALL = 20_000
#: Bytes that are written before other requests get their turn.
_WRITE_BYTES = 2**16


def encoded(value: Any) -> bytes:
    try:
        return json.dumps(value, allow_nan=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise RequestError(f"the request cannot be sent as JSON: {error}") from None


async def encode_shared(body: Mapping[str, Any], memo: Memo) -> Encoded:
    """Encode a body, with the same bytes for each large field that another choice has sent."""
    if _is_small(body):
        return [encoded(body)]
    async with memo.turn:
        return await in_thread(_in_parts, body, memo)


def sendable(body: Encoded) -> bytes | AsyncIterator[bytes]:
    """What aiohttp is given. Only plain bytes go out in one write with the headers."""
    return b"".join(body) if sum(map(len, body)) <= _WRITE_BYTES else _gradually(body)


def _in_parts(body: Mapping[str, Any], memo: Memo) -> Encoded:
    parts: list[bytes | memoryview] = []
    for name, value in body.items():
        parts.append(b"%b%b: " % (b", " if parts else b"{", encoded(name)))
        if name == "messages" and len(value) > 1 and value[-1].get("role") == "assistant":
            # Each choice may be continuing a message of its own, after the same conversation.
            unclosed = memoryview(_shared(name, value[:-1], memo))[:-1]
            parts += [unclosed, b", ", _shared("continued", value[-1], memo), b"]"]
        else:
            parts.append(_shared(name, value, memo))
    return [*parts, b"}"]


def _shared(name: str, value: Any, memo: Memo) -> bytes:
    if _is_small(value):
        return encoded(value)
    # Comparing is quick, since the choices' values are, or are made of, the same objects.
    first, data = memo.once(("encoded", name), lambda: (value, _encoded_quickly(value)))
    return data if value is first or value == first else _encoded_quickly(value)


def _encoded_quickly(value: Any) -> bytes:
    """It keeps the GIL a fraction as long, but takes no lone surrogate and refuses no NaN."""
    with suppress(ValueError):
        if b"NaN" not in (data := to_json(value)) and b"Infinity" not in data:
            return data
    return encoded(value)


def _is_small(value: Any) -> bool:
    """It takes no longer to find out than to encode a value that is."""
    room, unseen = _SMALL, [value]
    while unseen and room > 0:
        each = unseen.pop()
        if isinstance(each, str):
            room -= len(each)
        elif isinstance(each, dict | list | tuple) and (room := room - 20 * len(each)) > 0:
            unseen += each.values() if isinstance(each, dict) else each
    return room > 0


async def _gradually(body: Encoded) -> AsyncIterator[bytes]:
    block = b""
    for part in body:
        for start in range(0, len(part), _WRITE_BYTES):
            if len(block) >= _WRITE_BYTES:
                yield block
                block = b""
                await asyncio.sleep(0)
            block += part[start : start + _WRITE_BYTES]
    yield block
