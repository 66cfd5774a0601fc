"""The header `X-Stop-When`, which carries a rule for clients that drop unknown fields."""

from __future__ import annotations

from typing import Any

from starlette.datastructures import Headers

from stopwhen.errors import RequestError
from stopwhen.params import Functions
from stopwhen.rules import any_of, rule
from stopwhen.rules.notation import rule_json

HEADER = "X-Stop-When"


def with_header_rule(
    body: dict[str, Any], headers: Headers, functions: Functions
) -> dict[str, Any]:
    """The body, with the rule of each such header beside its own `stop_when`."""
    written = [rule_json(_as_utf8(value), HEADER) for value in headers.getlist(HEADER) if value]
    if not written:
        return body
    given = [("stop_when", body.get("stop_when")), *((HEADER, each) for each in written)]
    rules = [
        rule(each, param=where, functions=functions)
        for where, each in given
        if each not in (None, [])
    ]
    return body | {"stop_when": any_of(*rules) if rules else []}


def _as_utf8(value: str) -> str:
    """Starlette reads a header's bytes as Latin-1, but JSON is UTF-8."""
    try:
        return value.encode("latin-1").decode()
    except UnicodeError:
        raise RequestError("must be UTF-8, or JSON with \\u escapes", param=HEADER) from None
