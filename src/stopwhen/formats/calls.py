"""How a model writes its tool calls: the one description behind their parser and their grammar."""

from __future__ import annotations

import hashlib
import json
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from stopwhen.formats.markup import ID, INDEX, NAME, common_start, match

JSON_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")

#: The shapes of id that templates insist on: none, Mistral's nine characters, and Kimi's.
IdShape = Literal["any", "nine characters", "name and index"]


@dataclass(frozen=True, slots=True)
class CallDelta:
    """More of a tool call. The first for an `index` has the `id` and the `name`."""

    index: int
    arguments: str = ""
    id: str | None = None
    name: str | None = None


class Tags(NamedTuple):
    """Arguments that are written one by one, each as `opener` KEY `infix` VALUE `closer`.

    They are `lead`, the arguments with a `separator` between them, and `end`; or else `empty`.

    Attributes:
        infixes: One for each of `JSON_TYPES`, since some formats name the type there.
        raw: Whether a string is written as it is, with no quotes.
        quote: What surrounds any other string. `"` stands for JSON's notation and `'` for
            Python's. Any other has no escapes, and leaves the keys of objects bare.
        wrapper: What may surround a raw string without being part of it, as CDATA does.
    """

    lead: str
    opener: str
    infixes: tuple[str, ...]
    closer: str
    separator: str
    end: str
    empty: str
    raw: bool
    quote: str
    wrapper: tuple[str, str] = ("", "")

    def infix(self, kind: str) -> str:
        return self.infixes[JSON_TYPES.index(kind)]

    @property
    def is_typed(self) -> bool:
        """Whether the infix tells strings from other values."""
        return self.infix("string") != self.infix("integer")

    @property
    def gaps(self) -> list[str]:
        """The white space that may follow a closer."""
        followers = (self.separator + self.opener, self.end)
        return list(dict.fromkeys(each.removesuffix(each.lstrip()) for each in followers))

    @property
    def terminators(self) -> list[str]:
        """What ends a raw string: the closer, and as much as always follows it.

        So a string may hold the closer itself.
        """
        shared = common_start([*(self.separator + self.opener).lstrip()], [*self.end.lstrip()])
        return [self.closer + gap + "".join(shared) for gap in self.gaps]


@dataclass(frozen=True)
class CallFormat:
    """Calls are an opening, NAME, a middle and the arguments; `between` and the next; `closing`.

    These are patterns, with the slots of `stopwhen.formats.markup`.

    Attributes:
        marker: The start of the opening that ordinary text would not have. Bare JSON has none.
        openings: The template's own, then any others that the model uses. So too `middles`.
        between: From one call's arguments to the next one's name. None if a turn has one call.
        ending: What the template writes next, which may or may not be an end-of-turn token.
        tags: How arguments are written, unless they are one JSON object.
        lapses: Wrong openings that models are known to write. The grammar does not allow them.
    """

    marker: str
    openings: tuple[str, ...]
    middles: tuple[str, ...]
    between: str | None
    closing: str
    ending: str = ""
    tags: Tags | None = None
    ids: IdShape = "any"
    lapses: tuple[str, ...] = ()

    @cached_property
    def headers(self) -> list[str]:
        """All that may come before the first call's arguments."""
        openings = self.openings + self.lapses
        return [opening + NAME + middle for opening in openings for middle in self.middles]

    @property
    def texts(self) -> list[str]:
        """All its markup, for finding the control tokens in it."""
        tags = self.tags
        tagged = [tags.opener, *tags.infixes, tags.closer, tags.end, tags.quote] if tags else []
        return [*self.openings, *self.middles, self.between or "", self.closing, *tagged]

    def write(self, name: str, arguments: object) -> str:
        """One call, in a format that has JSON arguments and no ids."""
        text = json.dumps(arguments, ensure_ascii=False)
        return self.headers[0].replace(NAME, name) + text + self.closing

    def respell(self, text: str) -> str:
        """The beginning of a call, with its header spaced as the grammar expects."""
        header, _ = match(self.headers, text)
        if not header or not {ID, INDEX}.isdisjoint(header.pattern):
            return text
        pattern = header.pattern if header.pattern.startswith(self.openings) else self.headers[0]
        return pattern.replace(NAME, header.word) + text[header.end :]

    def new_id(self) -> str:
        """A unique id. Kimi's are not unique, so those are made only for its template."""
        unique = f"call_{secrets.token_hex(12)}"
        return fit_id(self.ids, unique, "", 0) if self.ids == "nine characters" else unique


def fit_id(shape: IdShape, given: str, name: str, index: int) -> str:
    """The id itself if it has the shape, or else one that always stands for it."""
    if shape == "nine characters" and not re.fullmatch("[A-Za-z0-9]{9}", given):
        return hashlib.sha256(given.encode()).hexdigest()[:9]
    if shape == "name and index" and not given.startswith(f"functions.{name}:"):
        return f"functions.{name}:{index}"
    return given


def _json_format(marker: str, gap: str, closer: str) -> CallFormat:
    opening, closing = marker + gap + '{"name": "', "}" + closer
    return CallFormat(marker, (opening,), ('", "arguments": ',), f"{closing}\n{opening}", closing)


HERMES = _json_format("<tool_call>", "\n", "\n</tool_call>")
#: For a template that knows nothing of tools. The system message teaches it.
GENERAL = _json_format('{"tool_call":', " ", "}")


class Toolset(NamedTuple):
    """The calls to look out for: their format, and the schema of each function's arguments."""

    format: CallFormat
    schemas: Mapping[str, Any]
