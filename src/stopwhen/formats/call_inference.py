"""Works out a format of tool calls from a template's renderings of some made-up ones."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stopwhen.formats.call_parser import CallParser
from stopwhen.formats.calls import CallFormat, Tags, Toolset
from stopwhen.formats.markup import ID, INDEX, MARKER, NAME, atoms, common_prefix, common_suffix
from stopwhen.formats.probe import ANSWER, KEYS, NAMES, Probe
from stopwhen.formats.schemas import type_of
from stopwhen.formats.thinking import Frame, Thinking

_NUMBERS, _STRING = (70707, 80808), "zstring"
_ONE = {KEYS[0]: _NUMBERS[0]}
#: A value of each of `JSON_TYPES` after the first, and how its text may begin.
_SAMPLES = ((70707, "70707"), (7.5, r"7\.5"), (True, "[Tt]rue"), (None, "null|None"))
_CONTAINERS = (([70707], r"\[\s*70707"), ({"zinner": 70707}, r"\{\W*zinner"))
_TRIAL = ({KEYS[0]: "a b", KEYS[1]: {"zinner": ["c", 1.5, True]}}, {KEYS[0]: False})

#: Atoms after the last call that may be the end of the turn.
_LONGEST_ENDING = 4


class _NotUnderstood(Exception):
    """A rendering is not of the shape that was looked for."""


def infer_calls(probe: Probe, thinking: Thinking | None, frame: Frame) -> CallFormat | None:
    """The format, if it reads back a further pair of calls that the template writes."""
    try:
        return _Inference(probe, thinking, frame).checked_format()
    except _NotUnderstood:
        return None


class _Inference:
    """The renderings of one probe, compared."""

    def __init__(self, probe: Probe, thinking: Thinking | None, frame: Frame) -> None:
        self._probe = probe
        self._frame = frame
        self._passed = [frame.closer, *([thinking.opener, thinking.closer] if thinking else [])]

    def checked_format(self) -> CallFormat:
        form = self._format()
        trial = _TRIAL[: 1 if form.between is None else 2]
        schemas = {
            name: {"properties": {key: {"type": type_of(value)} for key, value in each.items()}}
            for name, each in zip(NAMES, trial, strict=False)
        }
        parser = CallParser(Toolset(form, schemas))
        _, deltas = parser.read(self._text(*trial), 0, final=True)
        texts = ["".join(d.arguments for d in deltas if d.index == n) for n in range(len(trial))]
        if parser.state != "whole" or [_json_at(text)[0] for text in texts] != list(trial):
            raise _NotUnderstood
        return form

    def _text(self, *arguments: Mapping[str, Any]) -> str:
        """The calls, without the empty thinking or answer that a template may put first."""
        lead, name, rest = self._probe.calls(*arguments).partition(NAMES[0])
        for marker in filter(None, self._passed):
            lead = lead.rpartition(marker)[2]
        lead = lead.removeprefix(self._frame.joint) if self._frame.joint else lead.lstrip()
        return lead + name + rest

    def _format(self) -> CallFormat:
        text = self._text(_ONE)
        tags, body = None, _json_body(text)
        if not body:
            tags, body = self._tags()
        head, _, tail = text.partition(body)
        opening, named, middle = self._with_slots(head).partition(NAME)
        if not named:
            raise _NotUnderstood

        between = None
        joints = self._with_slots(self._text(_ONE, _ONE, _ONE)).split(body)[1:-1]
        if len(joints) == 2:
            between, _, middle = _with_index(*joints).partition(NAME)
            if INDEX in between:
                follower = re.escape(between.rpartition(INDEX)[2])
                opening = re.sub(rf"[0-9]+(?={follower}\Z)", INDEX, opening)
        closing, ending = self._closing(self._with_slots(tail), between or "")
        first = "".join(atoms(opening)[:1])
        marker = first if MARKER.fullmatch(first) else re.split(f'[{{"{ID}]', opening)[0].strip()
        # Where the prompt has opened the first call, one after text opens as a second would.
        later = [between] if between and not (opening or self._frame.joint) else []
        form = CallFormat(marker, (opening, *later), (middle,), between, closing, ending, tags)
        # Kimi's header is the id by which a result names its call.
        is_id = f"functions.{NAME}:{INDEX}" in form.headers[0]
        ids = "name and index" if is_id else self._probe.ids
        return replace(form, ids=ids, lapses=_lapses(opening, marker))

    def _with_slots(self, text: str) -> str:
        for index, name in enumerate(NAMES):
            if self._probe.ids != "name and index":
                text = text.replace(self._probe.id(index), ID)
            text = text.replace(name, NAME)
        return text

    def _closing(self, tail: str, between: str) -> tuple[str, str]:
        """Cut what follows the last arguments where the end of the turn may begin."""
        end_of_turn = self._probe.turn(content=ANSWER)[1].partition(ANSWER)[2]
        closing = tail.removesuffix(common_suffix(tail, end_of_turn).lstrip()).rstrip()
        last = "".join(atoms(closing)[-1:])
        # Calls may have an end-of-turn token of their own.
        if closing == tail.rstrip() and MARKER.fullmatch(last) and last not in between:
            closing = closing.removesuffix(last).rstrip()
        return closing, "".join(atoms(tail[len(closing) :])[:_LONGEST_ENDING])

    def _tags(self) -> tuple[Tags, str]:
        """The tags, and the text that they make of `_ONE`."""
        first, second = map(str, _NUMBERS)
        two = self._text(dict(zip(KEYS, _NUMBERS, strict=True)))
        head, infix, joint, _, tail = _split(two, KEYS[0], first, KEYS[1], second)
        opener = common_suffix(head, joint)
        closer = common_prefix(joint.removesuffix(opener), tail).rstrip()
        separator = joint.removesuffix(opener).removeprefix(closer)
        header = head.removesuffix(opener).rstrip()
        lead = head.removesuffix(opener).removeprefix(header)
        end = _through_first_atom(tail.removeprefix(closer))
        empty = _through_first_atom(self._text({}).removeprefix(header))

        string_infix, string_closer = self._around(_STRING, tail.removeprefix(closer))
        raw = string_closer == closer
        quote = self._nested_quote() if raw else string_closer.removesuffix(closer)
        infixes = [string_infix if raw else string_infix.removesuffix(quote)]
        for value, spelling in (*_SAMPLES, *_CONTAINERS):
            found = re.search(f"(?s){KEYS[0]}(.*)(?:{spelling})", self._text({KEYS[0]: value}))
            infixes.append(found[1] if found else infix)
        quote = "'" if quote == '"' and not raw else quote
        tags = Tags(lead, opener, tuple(infixes), closer, separator, end, empty, raw, quote)

        odd = f"<{_STRING}>\n&"
        if raw and odd in self._text({KEYS[0]: odd}):
            before, after = self._around(odd, tail.removeprefix(closer))
            tags = tags._replace(wrapper=(before[len(string_infix) :], after.removesuffix(closer)))
        if not (quote and end and empty and all(map(str.strip, infixes))):
            raise _NotUnderstood
        return tags, lead + opener + KEYS[0] + infix + first + closer + end

    def _around(self, value: str, tail: str) -> tuple[str, str]:
        """What lies between a string and its key, and between it and the rest of the call."""
        _, before, after = _split(self._text({KEYS[0]: value}), KEYS[0], value)
        return before, after.removesuffix(tail)

    def _nested_quote(self) -> str:
        return "'" if f"'{_STRING}'" in self._text({KEYS[0]: [_STRING]}) else '"'


def _split(text: str, *separators: str) -> list[str]:
    """The stretches around some texts, which must all be there, in this order."""
    found = re.fullmatch("(.*?)".join(["", *map(re.escape, separators), ""]), text, re.DOTALL)
    if not found:
        raise _NotUnderstood
    return list(found.groups())


def _through_first_atom(text: str) -> str:
    return text[: len(text) - len(text.lstrip())] + "".join(atoms(text.lstrip())[:1])


def _json_at(text: str) -> tuple[object, int]:
    try:
        return json.JSONDecoder().raw_decode(text)
    except ValueError:
        return None, 0


def _json_body(text: str) -> str:
    """`_ONE` as the text spells it, if that is as JSON."""
    rest = text[text.rfind("{", 0, max(text.find(KEYS[0]), 0)) :]
    value, end = _json_at(rest)
    return rest[:end] if value == _ONE else ""


def _with_index(second: str, third: str) -> str:
    """What leads into a call, with a slot for the number that differs from one to the next."""
    parts, others = re.split("([0-9]+)", second), re.split("([0-9]+)", third)
    if parts[::2] != others[::2]:
        raise _NotUnderstood
    return "".join(a if a == b else INDEX for a, b in zip(parts, others, strict=True))


def _lapses(opening: str, marker: str) -> tuple[str, ...]:
    """Bare JSON may echo the `type` of a tool's definition. An outer tag may be missed out."""
    if opening.startswith("{"):
        return ('{"type": "function", ' + opening[1:],)
    inner = opening.removeprefix(marker).lstrip()
    return (inner,) if inner.startswith("<") else ()
