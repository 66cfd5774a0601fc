"""Stop at the end of the first JSON value."""

from __future__ import annotations

import string
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from stopwhen.rules.base import Options, Search
from stopwhen.rules.matcher import Match, Matcher
from stopwhen.rules.settings import setting

if TYPE_CHECKING:
    from typing_extensions import Unpack

Kind = Literal["object", "array", "any"]

_OPENERS: dict[Kind, str] = {"object": "{", "array": "[", "any": "{["}


@dataclass(frozen=True, repr=False)
class JsonValue(Search):
    """Fires on the first complete, valid, outermost JSON value of a kind."""

    type = "json"

    kind: Kind = setting("Which values count.", enum=list(_OPENERS), default="object")

    def matcher(self, before: str, cutting: bool) -> Matcher:
        return _Scanner(_OPENERS[self.kind], cutting)


def json_value(kind: Kind = "object", **options: Unpack[Options]) -> JsonValue:
    """Stop at the end of the first complete, valid JSON `object`, `array` or `any` of the two.

    A value inside another does not count. After a false start, such as `{name}` in prose, reading
    resumes at the character that broke it.
    """
    return JsonValue(kind, **options)


def _transitions() -> dict[str, dict[str, str]]:
    """RFC 8259 as a table of state, character and next state.

    The states in capitals need the stack of open brackets, so the scanner resolves them itself.
    """
    space, digits = " \t\n\r", string.digits

    def on(characters: str, state: str) -> dict[str, str]:
        return dict.fromkeys(characters, state)

    integer = on("123456789", "integer") | {"0": "zero"}
    value = integer | on("{[", "OPEN") | {'"': "string", "-": "minus", "t": "t", "f": "f", "n": "n"}
    done = on(space, "done") | on("]}", "CLOSE") | {",": "COMMA"}
    exponent = on("eE", "e")
    table = {
        "prose": on("{[", "OPEN"),
        "{": on(space, "{") | {'"': "key", "}": "CLOSE"},
        "[": on(space, "[") | value | {"]": "CLOSE"},
        "member": on(space, "member") | {'"': "key"},
        "colon": on(space, "colon") | {":": "value"},
        "value": on(space, "value") | value,
        "done": done,
        "minus": integer,
        "zero": done | exponent | {".": "point"},
        "integer": done | exponent | {".": "point"} | on(digits, "integer"),
        "point": on(digits, "fraction"),
        "fraction": done | exponent | on(digits, "fraction"),
        "e": on("+-", "e sign") | on(digits, "exponent"),
        "e sign": on(digits, "exponent"),
        "exponent": done | on(digits, "exponent"),
    }
    for word in ("true", "false", "null"):
        for size in range(1, len(word)):
            table[word[:size]] = {word[size]: "done" if size + 1 == len(word) else word[: size + 1]}
    for quoted, after in (("key", "colon"), ("string", "done")):
        table[quoted] = {'"': after, "\\": f"{quoted} escape"}
        table[f"{quoted} escape"] = on('"\\/bfnrt', quoted) | {"u": f"{quoted} 4"}
        for left in range(1, 5):
            following = f"{quoted} {left - 1}" if left > 1 else quoted
            table[f"{quoted} {left}"] = on(string.hexdigits, following)
    return table


TRANSITIONS = _transitions()


class _Scanner:
    """Validates values of both kinds, so that one inside the other kind is not taken."""

    def __init__(self, openers: str, cutting: bool) -> None:
        self.held = 0
        self._openers = openers
        self._cutting = cutting
        self._state = "prose"
        self._brackets: list[str] = []
        self._start = 0
        self._length = 0

    def feed(self, text: str, /) -> Match | None:
        state, brackets = self._state, self._brackets
        for position, character in enumerate(text, self._length):
            following = TRANSITIONS[state].get(character)
            if following is None:
                if state == "prose" or (state in ("key", "string") and character >= " "):
                    continue
                brackets.clear()
                following = TRANSITIONS["prose"].get(character, "prose")
            state = following
            if state == "OPEN":
                if not brackets:
                    self._start = position
                brackets.append(state := character)
            elif state == "COMMA":
                state = "member" if brackets[-1] == "{" else "value"
            elif state == "CLOSE":
                opener = brackets.pop()
                if opener + character not in ("{}", "[]"):
                    brackets.clear()
                elif not brackets and opener in self._openers:
                    return Match(self._start, position + 1, position + 1)
                state = "done" if brackets else "prose"
        self._state = state
        self._length += len(text)
        if self._cutting:
            wanted = brackets and brackets[0] in self._openers
            self.held = self._length - self._start if wanted else 0
        return None

    def finish(self) -> None:
        """A value is settled by its closing bracket, so the end of the stream adds nothing."""
