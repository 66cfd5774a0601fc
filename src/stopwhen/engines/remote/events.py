"""Parsers of server-sent events and of JSON lines, for bytes that are cut anywhere."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from typing import Any

from pydantic_core import from_json

from stopwhen.engines.limits import MAX_EVENT_BYTES

#: The event that ends one of OpenAI's streams.
DONE = b"[DONE]"

_CR, _LF = b"\r\n"
_PING = re.compile(rb"event: ?(ping|keep-?alive|heartbeat)\s")
_FIRST_HALF = re.compile(rb'\\ud[89ab][0-9a-f]{2}(?=")', re.IGNORECASE)
_BEFORE_SECOND_HALF = re.compile(rb'(?<=")(?=\\ud[c-f][0-9a-f]{2})', re.IGNORECASE)


class EventParser:
    """Keeps the `data` of each event. Comments, pings and other fields are skipped."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._after_return = self._is_ping = False

    def feed(self, block: bytes) -> list[bytes]:
        """Return the events that this block completes. One that is too long is a `ValueError`."""
        if self._after_return:
            block = block.removeprefix(b"\n")
        self._after_return = block.endswith(b"\r")
        line = block[:-2]
        is_one_line = block[-2:] == b"\n\n" and _LF not in line and _CR not in line
        if (
            is_one_line
            and line[:7] == b"data: {"
            and not (self._line or self._data or self._is_ping)
        ):
            return [line[6:].rstrip()]  # As nearly every block is, unless the reader is behind.
        events = []
        for line in block.splitlines(keepends=True):
            if line[-1] not in b"\r\n":
                self._line += line
                break
            if self._line:
                line = bytes(self._line) + line
                self._line.clear()
            if line.startswith(b"data:"):
                self._data += line[5:]
            elif line[0] in b"\r\n":
                if (data := self._data.strip()) and not self._is_ping:
                    events.append(bytes(data))
                self._data.clear()
                self._is_ping = False
            elif line.startswith(BOM_UTF8 + b"data:"):
                self._data += line.partition(b":")[2]
            elif _PING.match(line):
                self._is_ping = True
            elif line.startswith(b"error:"):  # How llama-server used to fail.
                self._data += b'{"error":' + line[6:] + b"}"
        if len(self._line) + len(self._data) > MAX_EVENT_BYTES:
            raise _too_long()
        return events


class LineParser:
    """Takes each line for an event, as Ollama's own streams have it."""

    def __init__(self) -> None:
        self._line = bytearray()

    def feed(self, block: bytes) -> list[bytes]:
        *lines, rest = block.split(b"\n")
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        if len(self._line) > MAX_EVENT_BYTES:
            raise _too_long()
        return [line for line in lines if line.strip()]


class EventDecoder:
    """Decodes the JSON of one stream's events.

    A server that holds text as UTF-16 may end one event with half of a surrogate pair, and begin
    the next with the rest. Any other half is a `ValueError`.
    """

    def __init__(self) -> None:
        self._half = b""

    def decode(self, event: bytes) -> Any:
        if self._half:
            event, found = _BEFORE_SECOND_HALF.subn(lambda _: self._half, event)
            self._half = b""
            if not found:
                raise ValueError
        try:
            return from_json(event)
        except ValueError:
            if not (half := _FIRST_HALF.search(event)):
                raise
            self._half = half[0]
            return from_json(_FIRST_HALF.sub(b"", event))


def _too_long() -> ValueError:
    return ValueError(f"an event has more bytes than MAX_EVENT_BYTES ({MAX_EVENT_BYTES})")
