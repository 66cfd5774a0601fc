"""A schema's `pattern`, matched in linear time.

`re` backtracks, and holds the GIL while it does. pydantic carries Rust's engine, which does not,
and whose syntax is that of llguidance.
"""

from __future__ import annotations

import re

from pydantic_core import SchemaError, SchemaValidator, core_schema

#: ECMAScript's classes are ASCII. These spellings hold both inside a set and outside one.
_ASCII = {r"\d": "[[:digit:]]", r"\D": "[[:^digit:]]", r"\w": "[[:word:]]", r"\W": "[[:^word:]]"}
_ESCAPE = re.compile(r"\\.", re.DOTALL)
_SYNTAX = re.compile(r"\\.|\[(?:\\.|[^\\\[\]])*\]|[()|]", re.DOTALL)


class Pattern:
    """A compiled pattern. It raises `ValueError`, with the reason, if the source is unusable."""

    def __init__(self, source: str) -> None:
        self.source = source
        in_ascii = _ESCAPE.sub(lambda found: _ASCII.get(found[0], found[0]), source)
        try:
            self._validator = SchemaValidator(core_schema.str_schema(pattern=in_ascii))
        except SchemaError as error:
            raise ValueError(str(error).splitlines()[-1].strip().removeprefix("error: ")) from None

    def search(self, text: str) -> bool:
        return self._validator.isinstance_python(text.encode(errors="replace").decode())


def without_lookaheads(source: str) -> tuple[list[str], list[str]]:
    """The patterns that must match, and those that must not, for one like `^(?=a)(?!b)c`."""
    wanted: list[str] = []
    unwanted: list[str] = []
    depth, rest = 0, 1
    for found in _SYNTAX.finditer(source):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if not source.startswith("^") or (found[0] == "|" and not depth):
            return [source], []
        if found[0] == ")" and not depth and source.startswith(("(?=", "(?!"), rest):
            side = wanted if source[rest + 2] == "=" else unwanted
            side.append(f"^(?:{source[rest + 3 : found.start()]})")
            rest = found.end()
    return [source[:1] + source[rest:], *wanted], unwanted


def other_than(texts: list[str]) -> str:
    """A pattern for every other string: one that stops short of these, or turns away from them."""
    following: dict[str, set[str]] = {}
    for text in texts:
        for end in range(len(text) + 1):
            following.setdefault(text[:end], set()).update(text[end : end + 1])
    forms = []
    for prefix, characters in following.items():
        turn = f"[^{re.escape(''.join(sorted(characters)))}]" if characters else r"[\s\S]"
        forms.append(rf"{re.escape(prefix)}({turn}[\s\S]*){'' if prefix in texts else '?'}")
    return f"^({'|'.join(forms)})$"
