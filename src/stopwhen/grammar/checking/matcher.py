"""Follow a reply's JSON as it streams, and find the smallest value that the schema rules out."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

from stopwhen.grammar.checking.branches import Branch, Place, place_of
from stopwhen.grammar.checking.checker import Checker, bounded_depth
from stopwhen.grammar.checking.mask import Mask
from stopwhen.grammar.checking.nodes import Node, parse
from stopwhen.rules.json_value import TRANSITIONS
from stopwhen.rules.matcher import Match

_BETWEEN_VALUES = ("{", "[", "member", "colon", "value", "done")
_AFTER_A_VALUE = ("done", "CLOSE", "COMMA")
_NUMBERS = ("zero", "integer", "fraction", "exponent")
_KINDS = {"{": {"object"}, "[": {"array"}, '"': {"string"}}
_OF_TEXT = ("pattern", "format", "unless")
#: Stands for a value whose members are checked only when it closes.
_OPAQUE = Branch()


@dataclass(slots=True)
class _Value:
    """A value or a key that has begun.

    Attributes:
        places: For each live branch of the container around it, what that asks of it.
        live: The branches that it may yet turn out to be in.
        doubt: Where the text begins that the mask may have got wrong.
        members: Those so far, if it is a container.
        settled: Where the last of them ends.
        seen: The canonical texts of its items, if they have to differ.
    """

    start: int
    places: dict[Branch, Place] = field(default_factory=dict)
    live: list[Branch] = field(default_factory=list)
    doubt: int | None = None
    members: Any = None
    settled: int = 0
    key: str = ""
    seen: set[str] = field(default_factory=set)

    def __copy__(self) -> _Value:
        """Only these two are changed in place. A member that has closed never is."""
        return replace(self, members=copy(self.members), seen=self.seen.copy())

    def fault(self, end: int) -> _Fault:
        return _Fault(self.start if self.doubt is None else self.doubt, end)


class _Fault(Exception):
    """The text between two offsets cannot stand."""

    def match(self, settled: int) -> Match:
        start, end = self.args
        return Match(start, end, settled, finish_reason="length")


class SchemaMatcher:
    """A `Matcher` whose match is a value, a key or an item that makes the reply invalid.

    Each open container keeps the branches that its members so far allow, and a member that leaves
    none is at fault. Every value is validated in full as it closes, so the mask's notes decide only
    how much is held. Text that is not JSON is no match: a mask never writes it, and an engine
    reports a server that does.
    """

    def __init__(self, root: Node, mask: Mask, param: str) -> None:
        self.held = 0
        self._mask, self._param = mask, param
        self._checker = Checker(param)
        self._state = "value"
        self._length = 0
        self._root = place_of([root])
        self._open: list[_Value] = []
        self._scalar: _Value | None = None
        self._spelling: list[str] = []
        self._released = 0

    def __copy__(self) -> SchemaMatcher:
        """A copy shares the checker, with what that knows and what it has spent."""
        twin = object.__new__(SchemaMatcher)
        vars(twin).update(vars(self))
        twin._open, twin._scalar = [copy(each) for each in self._open], copy(self._scalar)
        twin._spelling = self._spelling.copy()
        return twin

    def feed(self, text: str, /) -> Match | None:
        self._checker.earn(len(text))
        try:
            with bounded_depth(self._param):
                for character in text:
                    if self._state != "prose":
                        self._read(character)
                    self._length += 1
        except _Fault as fault:
            return fault.match(self._length + 1)
        self._released = max(self._released, self._first_doubt())
        self.held = self._length - self._released
        return None

    def finish(self) -> Match | None:
        try:
            if self._state in _NUMBERS and not self._open:
                self._end_scalar()
        except _Fault as fault:
            return fault.match(self._length)
        return None

    def _first_doubt(self) -> int:
        if self._state == "prose":
            return self._length
        offsets = [each.doubt for each in self._open if each.doubt is not None]
        offsets += (each.settled for each in self._open if self._doubts_members(each))
        # Servers that are sent the mask enforce less of a scalar than llguidance does.
        if (scalar := self._scalar) and (scalar.doubt is not None or not _is_free_text(scalar)):
            offsets.append(scalar.start)
        return min(offsets, default=self._length)

    def _doubts_members(self, container: _Value) -> bool:
        return not self._mask.doubtful_members.isdisjoint(container.live)

    # Syntax.

    def _read(self, character: str) -> None:
        before, after = self._state, TRANSITIONS[self._state].get(character)
        if after is None or (after in ("COMMA", "CLOSE") and not self._open):
            after = before if before in ("key", "string") and character >= " " else "prose"
        self._state = after
        if after == "prose":
            return
        if before in _NUMBERS and after in _AFTER_A_VALUE:
            self._end_scalar()
        if after == "OPEN":
            self._state = character
            self._open.append(self._begin(character))
        elif after == "CLOSE":
            self._close(character)
        elif after == "COMMA":
            self._state = "member" if isinstance(self._open[-1].members, dict) else "value"
        elif self._scalar or after not in _BETWEEN_VALUES:
            if not self._scalar:
                self._scalar = _Value(self._length) if after == "key" else self._begin(character)
            self._spelling.append(character)
            if after in ("done", "colon"):
                self._end_scalar()

    def _close(self, bracket: str) -> None:
        if isinstance(self._open[-1].members, dict if bracket == "}" else list):
            self._state = "done"
            container = self._open.pop()
            self._end(container, container.members, self._length + 1)
        else:
            self._state = "prose"

    def _end_scalar(self) -> None:
        assert self._scalar
        scalar, text = self._scalar, "".join(self._spelling)
        self._scalar, self._spelling = None, []
        try:
            value = parse(text)
        except ValueError:  # It has more digits than Python reads.
            raise scalar.fault(scalar.start + len(text)) from None
        end = self._end_key if self._state == "colon" else self._end
        end(scalar, value, scalar.start + len(text))

    # Meaning.

    def _begin(self, character: str) -> _Value:
        value = _Value(self._length, {_OPAQUE: self._root}, settled=self._length + 1)
        if self._open:
            around = self._open[-1]
            self._checker.spend(sum(len(each.nodes) for each in around.live) / 2)
            if isinstance(around.members, dict):
                value.places = {each: each.member(around.key) for each in around.live}
            else:
                value.places = {each: each.item(len(around.members)) for each in around.live}
        kinds = _KINDS.get(character, {"integer", "fraction"})
        for place in dict.fromkeys(value.places.values()):
            shape = self._mask.shapes.get(place)
            if shape is None or any(isinstance(each, dict | list) for each in shape.values):
                value.live.append(_OPAQUE)
            value.live += (e for e in (shape.branches if shape else ()) if e.kinds & kinds)
        if not self._mask.doubtful.isdisjoint(value.live):
            value.doubt = value.start
        if character in "{[":
            value.members = {} if character == "{" else []
            if not value.live:
                raise value.fault(value.start + 1)
        return value

    def _end_key(self, spelt: _Value, key: str, end: int) -> None:
        around = self._open[-1]
        around.key, count = key, len(around.members)
        self._checker.spend(sum(len(each.nodes) for each in around.live))
        allowing = [
            each
            for each in around.live
            if key not in around.members  # Parsers differ on which of two values counts.
            and all(count < most for most in each.settings("maxProperties"))
            and self._checker.holds(each.settings("propertyNames"), key)
            and self._mask.shapes.get(each.member(key), True)
        ]
        self._keep(allowing, spelt, end)

    def _end(self, spelt: _Value, value: Any, end: int) -> None:
        allowing = [e for e, place in spelt.places.items() if self._checker.holds(place, value)]
        if not self._open:
            if not allowing:
                raise spelt.fault(end)
            return
        around = self._open[-1]
        if isinstance(around.members, dict):
            around.members[around.key] = value
        else:
            around.members.append(value)
            if unique := {each for each in allowing if any(each.settings("uniqueItems"))}:
                text = self._checker.canonical(value)
                allowing = [e for e in allowing if not (e in unique and text in around.seen)]
                around.seen.add(text)
        self._keep(allowing, spelt, end)
        around.settled = end

    def _keep(self, allowing: list[Branch], member: _Value, end: int) -> None:
        """Drop the branches of the open container that a member has ruled out."""
        if not allowing:
            raise member.fault(end)
        around = self._open[-1]
        if len(allowing) < len(around.live) and around.doubt is None:
            # If the mask cannot know that they are gone, it may lead the model down one of them.
            around.doubt = around.settled if self._doubts_members(around) else member.doubt
        around.live = allowing


def _is_free_text(scalar: _Value) -> bool:
    conditions = (setting for e in scalar.live for key in _OF_TEXT for setting in e.settings(key))
    return any("string" in each.kinds for each in scalar.live) and not any(conditions)
