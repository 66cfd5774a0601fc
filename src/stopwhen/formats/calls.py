"""How a model writes its tool calls, and the parser that reads them."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

_HEADER = re.compile(r'\{"name": "([^"]+)", "arguments": ')


@dataclass(frozen=True, slots=True)
class CallDelta:
    """More of a tool call. The first for an `index` has the `id` and the `name`."""

    index: int
    arguments: str = ""
    id: str | None = None
    name: str | None = None


class CallFormat(NamedTuple):
    """A call is `marker`, `gap`, `{"name": ..., "arguments": ...}` and `closer`."""

    marker: str
    gap: str
    closer: str

    def write(self, name: str, arguments: object) -> str:
        call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
        return self.marker + self.gap + call + self.closer


HERMES = CallFormat("<tool_call>", "\n", "\n</tool_call>")
#: For a template that knows nothing of tools. The system message teaches it.
GENERAL = CallFormat('{"tool_call":', " ", "}")


def call_format_of(template: str) -> CallFormat | None:
    """The format of a chat template's calls, or None for a family that is not understood."""
    if not re.search(r"\{[{%][^}]*\b(tools|functions)\b", template):
        return GENERAL
    calls_in_json = re.search(r"""\{\\?["'](name|arguments)\\?["']:""", template)
    lookalike = any(mark in template for mark in ("<function=", "<arg_key>", "<tool_calls>"))
    return HERMES if HERMES.marker in template and calls_in_json and not lookalike else None


class Toolset(NamedTuple):
    """The calls to look out for: their format, and the schema of each function's arguments."""

    format: CallFormat
    schemas: Mapping[str, Any]


class CallParser:
    """Turns the text of one or more calls into deltas. Whatever lies between them is markup."""

    def __init__(self) -> None:
        self._index = -1
        self._markup = ""
        self._in_arguments = False
        self._depth = 0
        self._in_string = False
        self._escaped = False

    def feed(self, text: str) -> list[CallDelta]:
        deltas = []
        while text:
            if self._in_arguments:
                end = self._end_of_arguments(text)
                deltas.append(CallDelta(self._index, text[:end]))
                text = text[end:]
                continue
            self._markup += text
            header = _HEADER.search(self._markup)
            if not header:
                break
            self._index += 1
            deltas.append(
                CallDelta(self._index, id=f"call_{secrets.token_hex(12)}", name=header[1])
            )
            text, self._markup, self._in_arguments = self._markup[header.end() :], "", True
        return deltas

    def _end_of_arguments(self, text: str) -> int:
        for offset, character in enumerate(text):
            if self._escaped:
                self._escaped = False
            elif self._in_string:
                self._escaped = character == "\\"
                self._in_string = character != '"'
            elif character == '"':
                self._in_string = True
            elif character in "{}":
                self._depth += 1 if character == "{" else -1
                if not self._depth:
                    self._in_arguments = False
                    return offset + 1
        return len(text)
