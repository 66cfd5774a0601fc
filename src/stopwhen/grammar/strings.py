"""A schema's conditions on a string, for notations in which it is not a JSON string."""

from __future__ import annotations

import re

from stopwhen.errors import RequestError
from stopwhen.formats.schemas import Schema
from stopwhen.grammar import regex
from stopwhen.grammar.graph import Either, Node, Series, Times, literal

ANY_TEXT = "(?s).*"

_ESCAPE_OR_CLASS = re.compile(r"\\.|\[(?:\\.|[^\\\[\]])*\]", re.DOTALL)
_DATE = r"\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2\d)|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(\.\d{{1,9}})?(Z|[+-]{_CLOCK})"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_LABEL = "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "hostname": rf"{_LABEL}(\.{_LABEL})*",
    "email": rf"[A-Za-z0-9_%+-]+(\.[A-Za-z0-9_%+-]+)*@{_LABEL}(\.{_LABEL})+",
    "uri": r"[A-Za-z][A-Za-z0-9+.-]*:([A-Za-z0-9._~:/?#@!$&'()*+,;=-]|%[0-9a-fA-F]{2})*",
}


def conditions(schema: Schema, param: str) -> tuple[list[Node], str | None]:
    """The languages that the string's text must be in, and a keyword that they leave out."""
    if "enum" in schema:
        return [Either([literal(each) for each in schema["enum"]])], None
    found: list[Node] = []
    unenforced = None
    if schema.get("minLength") or "maxLength" in schema:
        least, most = int(schema.get("minLength", 0)), schema.get("maxLength")
        character = regex.parse("(?s).", param)
        found.append(Times([character], least=least, most=most if most is None else int(most)))
    if schema.get("format") in _FORMATS:
        found.append(regex.parse(_FORMATS[schema["format"]], param))
    elif "format" in schema:
        unenforced = "format"
    if pattern := schema.get("pattern"):
        # A schema's pattern may match anywhere, unless it is anchored.
        syntax = _ESCAPE_OR_CLASS.sub("", pattern)
        before, after = ("" if anchor in syntax else ANY_TEXT for anchor in "^$")
        try:
            found.append(Series([regex.parse(each, param) for each in (before, pattern, after)]))
        except RequestError:
            unenforced = "pattern"
    return found, unenforced
