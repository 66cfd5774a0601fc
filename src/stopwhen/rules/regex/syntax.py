"""From a pattern's text to a tree, or to the reason why it cannot run on a stream.

Python's own parser reads the pattern, so the syntax is exactly that of `re`. The parser is private,
and only this file and `grammar/regex.py` know about it.
"""

from __future__ import annotations

import re
import sys
from importlib import import_module
from typing import Any

from stopwhen.errors import RequestError
from stopwhen.rules.limits import MAX_LOOKBEHIND
from stopwhen.rules.regex import limits, tree
from stopwhen.rules.regex.tree import (
    Choice,
    Class,
    Group,
    Literal,
    Look,
    Node,
    Repeat,
    Sequence,
    Tree,
)

_parser = import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")

# Plain integers, because arithmetic on the enumeration is slow.
_ASCII, _UNICODE, _IGNORECASE, _MULTILINE, _DOTALL = map(int, (re.A, re.U, re.I, re.M, re.S))

_CATEGORIES = {
    "CATEGORY_DIGIT": r"\d",
    "CATEGORY_NOT_DIGIT": r"\D",
    "CATEGORY_SPACE": r"\s",
    "CATEGORY_NOT_SPACE": r"\S",
    "CATEGORY_WORD": r"\w",
    "CATEGORY_NOT_WORD": r"\W",
}

_UNSUPPORTED = {
    "GROUPREF": "backreferences are not supported, as they cannot be matched in linear time; "
    "write out the alternatives, or use a loop rule or a function",
    "GROUPREF_EXISTS": "conditional groups are not supported, as they refer back to a group; "
    "write out the alternatives with |, or use a function",
    "ATOMIC_GROUP": "atomic groups are not supported; nothing backtracks here, so write (?:...)",
    "POSSESSIVE_REPEAT": "possessive repeats are not supported; nothing backtracks here, "
    "so drop the last +",
}
_MISPLACED_LOOKBEHIND = (
    "a lookbehind is supported only at the start of the match; "
    "move it there, match that text instead, or use a function"
)
_MISPLACED_LOOKAHEAD = (
    "a lookahead is supported only at the end of the match; "
    "move it there, use a negated class or a lazy repeat instead, or use a function"
)
_NESTED_LOOKAROUND = (
    "a lookahead or lookbehind inside another is not supported; "
    "put them side by side, or use a function"
)
_TOO_DEEP = f"is nested more than {limits.MAX_PATTERN_NESTING} levels deep (MAX_PATTERN_NESTING)"


def parse(pattern: str) -> Tree:
    """Read a pattern, or raise `RequestError` if it is invalid, unsupported or past a limit."""
    try:
        parsed = _parser.parse(pattern)
    except RecursionError:
        raise _refusal(_TOO_DEEP) from None
    except (re.error, OverflowError, ValueError) as error:
        raise _refusal(f"is not a valid regular expression: {error}") from None
    root = _Reader().sequence(parsed, parsed.state.flags, depth=0)
    if parsed.getwidth()[0] == 0:
        raise _refusal(
            "can match the empty string; make it match at least one character, as with + for *"
        )
    return Tree(root, parsed.state.groups - 1, dict(parsed.state.groupdict))


class _Reader:
    """Translates the parser's output from left to right, keeping count of what it costs."""

    def __init__(self) -> None:
        self._size = 0
        self._span = 0
        self._classes: dict[str, Class] = {}
        self._inside_look = False
        # What any one path to the present point can have passed.
        self._consumed = False
        self._looked_ahead = False
        self._looks = 0

    def sequence(self, items: Any, flags: int, depth: int) -> Node:
        if depth > limits.MAX_PATTERN_NESTING:
            raise _refusal(_TOO_DEEP)
        nodes = tuple(self._node(code.name, value, flags, depth + 1) for code, value in items.data)
        return nodes[0] if len(nodes) == 1 else Sequence(nodes)

    def _node(self, kind: str, value: Any, flags: int, depth: int) -> Node:
        self._grow(1)
        match kind:
            case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
                self._consume()
                return self._character(kind, value, flags)
            case "AT":
                return _anchor(value.name, flags)
            case "BRANCH":
                return self._choice(value[1], flags, depth)
            case "MAX_REPEAT" | "MIN_REPEAT":
                return self._repeat(value, kind == "MAX_REPEAT", flags, depth)
            case "SUBPATTERN":
                number, added, removed, items = value
                if added & (_ASCII | _UNICODE):
                    flags &= ~(_ASCII | _UNICODE)
                body = self.sequence(items, (flags | added) & ~removed, depth)
                return Group(body, number) if number else body
            case "ASSERT" | "ASSERT_NOT":
                return self._look(value, kind == "ASSERT_NOT", flags, depth)
            case "FAILURE":
                return Look(Sequence(()), negated=True)
        raise _refusal(_UNSUPPORTED.get(kind, f"uses {kind}, which is not supported"))

    def _choice(self, branches: Any, flags: int, depth: int) -> Node:
        before = consumed, looked_ahead = self._consumed, self._looked_ahead
        options = []
        for items in branches:
            self._consumed, self._looked_ahead = before
            options.append(self.sequence(items, flags, depth))
            consumed |= self._consumed
            looked_ahead |= self._looked_ahead
        self._consumed, self._looked_ahead = consumed, looked_ahead
        return Choice(tuple(options))

    def _repeat(self, value: Any, greedy: bool, flags: int, depth: int) -> Node:
        least, most, items = value
        most = None if most == _parser.MAXREPEAT else most
        size, looks = self._size, self._looks
        body = self.sequence(items, flags, depth)
        if self._looks > looks and most not in (0, 1) and items.getwidth()[1]:
            # The second time round, it is in the middle of the match.
            raise _refusal(_MISPLACED_LOOKAHEAD if self._looked_ahead else _MISPLACED_LOOKBEHIND)
        self._grow(max(self._size - size, 1) * (max(most or least, 1) - 1))
        return Repeat(body, least, most, greedy)

    def _look(self, value: Any, negated: bool, flags: int, depth: int) -> Node:
        direction, items = value
        if self._inside_look:
            raise _refusal(_NESTED_LOOKAROUND)
        self._looks += 1
        self._inside_look = True
        body = self.sequence(items, flags, depth)
        self._inside_look = False
        if direction > 0:
            self._looked_ahead = True
            return Look(body, negated)
        if self._consumed:
            raise _refusal(_MISPLACED_LOOKBEHIND)
        shortest, longest = items.getwidth()
        if shortest != longest:
            raise _refusal(
                "a lookbehind must have a fixed width; write one for each width, "
                "or match that text and put the rest in a group"
            )
        # An anchor inside it looks one character further back.
        if longest >= MAX_LOOKBEHIND:
            raise _refusal(
                f"a lookbehind must be shorter than {MAX_LOOKBEHIND} characters (MAX_LOOKBEHIND)"
            )
        return Look(body, negated, behind=longest)

    def _character(self, kind: str, value: Any, flags: int) -> Node:
        if kind == "ANY":
            return tree.ANYTHING if flags & _DOTALL else tree.NOT_NEWLINE
        if kind == "LITERAL":
            character = chr(value)
            if not flags & _IGNORECASE or character.lower() == character == character.upper():
                return Literal(character)
            return self._class(_escape(value), flags)
        if kind == "NOT_LITERAL":
            return self._class(f"[^{_escape(value)}]", flags)
        members = "".join(_member(code.name, member) for code, member in value)
        ranges = (member for code, member in value if code.name == "RANGE")
        span = sum(len(range(low, min(high + 1, 0x10000))) for low, high in ranges)
        return self._class(f"[{members}]", flags, span)

    def _class(self, members: str, flags: int, span: int = 0) -> Class:
        source = f"(?{'a' if flags & _ASCII else 'u'}{'i' if flags & _IGNORECASE else ''}){members}"
        if source not in self._classes:
            # `re` visits each character of a range, and builds a large table for any but ASCII.
            table = not members.isascii() or (flags & _IGNORECASE and len(members) > 1)
            cost = (120 if table else 20) + len(members) + span // 10
            self._classes[source] = Class(source, cost)
            self._span += span
            if len(self._classes) > limits.MAX_CLASSES:
                raise _refusal(
                    f"has more than {limits.MAX_CLASSES} different character classes (MAX_CLASSES)"
                )
            if self._span > limits.MAX_CLASS_SPAN:
                raise _refusal(
                    f"has ranges that span more than {limits.MAX_CLASS_SPAN} characters "
                    "(MAX_CLASS_SPAN); write a wide class as a negated one"
                )
        return self._classes[source]

    def _consume(self) -> None:
        if not self._inside_look:
            if self._looked_ahead:
                raise _refusal(_MISPLACED_LOOKAHEAD)
            self._consumed = True

    def _grow(self, elements: int) -> None:
        self._size += elements
        if self._size > limits.MAX_PATTERN_SIZE:
            raise _refusal(
                f"has more than {limits.MAX_PATTERN_SIZE} elements with its repeats written out "
                "(MAX_PATTERN_SIZE); use smaller counts, or + or *"
            )


def _anchor(kind: str, flags: int) -> Node:
    match kind:
        case "AT_BEGINNING":
            return tree.LINE_START if flags & _MULTILINE else tree.START
        case "AT_END":
            return tree.LINE_END if flags & _MULTILINE else tree.LAST_LINE_END
        case "AT_BEGINNING_STRING":
            return tree.START
        case "AT_END_STRING":
            return tree.END
    return tree.word_boundary(negated=kind != "AT_BOUNDARY", ascii_only=bool(flags & _ASCII))


def _member(kind: str, value: Any) -> str:
    match kind:
        case "NEGATE":
            return "^"
        case "RANGE":
            return f"{_escape(value[0])}-{_escape(value[1])}"
        case "CATEGORY":
            return _CATEGORIES[value.name]
    return _escape(value)


def _escape(code_point: int) -> str:
    return re.escape(chr(code_point))


def _refusal(reason: str) -> RequestError:
    return RequestError(reason, param="pattern")
