"""Tells a marker from a mention of one, by where it stands in the text and by what follows it."""

from __future__ import annotations

import re
from typing import Literal

from stopwhen.formats.calls import CallFormat, Toolset
from stopwhen.formats.markup import NAME, match

#: A marker is `first` in its part, in a place that is `natural` for a call, or in a `doubtful` one.
Standing = Literal["first", "natural", "doubtful"]

_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})")
_MAY_BE_FENCE = re.compile(r"\n([^\S\n]*(?:```|~~~).*)")
_QUOTES_AND_BRACKETS = "`\"'‘“«([{<*"
#: What follows a marker that a sentence only mentions, as in "the </think> tag".
_SENTENCE_GOES_ON = re.compile(r"[.,;:)]| [a-z]")

#: Characters at the beginning of a line that are enough to tell whether it is a code fence.
_LINE_START = 80


class Prose:
    """As much of an answer's Markdown as says where its next character stands."""

    def __init__(self) -> None:
        self._line = self._last = self._fence = ""

    def add(self, text: str) -> None:
        ended, newline, rest = text.rpartition("\n")
        if newline:  # Going back adds the whole answer again, so most lines are not looked at.
            for line in _MAY_BE_FENCE.findall(f"\n{self._line}{ended}"):
                self._fence = self._fence_after(line)
            self._line = ""
        if len(self._line) < _LINE_START:
            self._line += rest
        self._last = text[-1]

    def standing(self, space: str) -> Standing:
        """Where a marker stands that comes next, after this white space."""
        if not self._last:
            return "first"
        mid_sentence = space or self._last in _QUOTES_AND_BRACKETS or self._last.isspace()
        doubtful = self._fence_after(self._line) or (mid_sentence and "\n" not in space)
        return "doubtful" if doubtful else "natural"

    def _fence_after(self, line: str) -> str:
        """The code fence that is open after the next line, if any."""
        fence = _FENCE.match(line[:_LINE_START])
        if fence and fence[1].startswith(self._fence):
            return "" if self._fence else fence[1]
        return self._fence


def may_be_mentioned(before: str, following: str, *, final: bool) -> bool | None:
    """Whether the closer of the thinking is in quotes, or in the middle of a sentence.

    None asks for more of the text that follows it.
    """
    quoted = before.endswith(("`", '"', "'")) and not before.endswith("```")
    in_a_sentence = bool(re.search(r"[^\s.!?] \Z", before))
    if (quoted or in_a_sentence) and following in ("", " ") and not final:
        return None
    if quoted:
        return following.startswith(before[-1])
    return in_a_sentence and bool(_SENTENCE_GOES_ON.match(following))


def is_header(tools: Toolset, text: str, standing: Standing, *, final: bool) -> bool | None:
    """Whether a call begins the text, as far as its header shows. None asks for more text."""
    form = tools.format
    trusted = bool(form.marker) and standing != "doubtful"
    sure, unsure = match(_signs(form, standing) if trusted else (), text)
    whole, begun = match(_heads(form) if trusted else form.headers, text)
    if sure or (whole and whole.word in tools.schemas):
        return True
    if not final:
        return None if unsure or begun else False
    if not (trusted and begun and any(name.startswith(begun.word) for name in tools.schemas)):
        return False
    # The model broke off in the header. After other text, that takes more than the marker.
    return len(text.strip()) - len(form.marker) >= (0 if standing == "first" else 1)


def lead_ups(form: CallFormat) -> tuple[str, ...]:
    """The patterns that any call in the middle of a text begins with."""
    return tuple(each for each in (*_signs(form, "first"), *form.lapses) if each.strip())


def _heads(form: CallFormat) -> list[str]:
    """The headers as far as the name, and the punctuation that would otherwise be part of it."""
    joined = re.match("[_.:/-]?", form.middles[0])
    return [each + NAME + (joined[0] if joined else "") for each in form.openings + form.lapses]


def _signs(form: CallFormat, standing: Standing) -> list[str]:
    """What shows a call without its name: the opening, or JSON that has the arguments first."""
    before, brace, _ = form.openings[0].rpartition("{")
    key = re.search(r'"\w+"(?=:\s*$)', form.middles[0])
    reordered = [before + brace + key[0]] if brace and key else []
    return [*reordered, *form.openings] if standing == "first" else reordered
