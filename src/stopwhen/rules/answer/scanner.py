"""Finds the markers of an answer in a stream, and where the text after each one ends."""

from __future__ import annotations

import re
from typing import NamedTuple

from stopwhen.rules.answer.limits import MAX_ANSWER_LENGTH, MAX_ANSWER_SENTENCE
from stopwhen.rules.answer.values import Claim, Value, bare, value_in
from stopwhen.rules.matcher import Match
from stopwhen.threads import checkpoint

# No pattern here looks ahead, and none matches inside another, so more text never moves a match.
_MARKERS = r"""
    (?P<box> \\boxed[ ]?\{ )
  | (?P<tag> <answer> )
  | (?P<hashes> (?<!\#)\#{4} )
  | (?<![^\W_]) [*_]{0,3}
    (?: (?P<phrase> (?:the|my|our)[ ] [*_]{0,2} (?:(?:final|correct|right|best|exact|intended)[ ])?
                    answer [*_]{0,2} [ ]is [\s:*] )
      | (?P<label> (?P<final>final[ ])? answer [*_]{0,3} [ ]{0,2} (?:(?P<colon>[:\uff1a])|\r?\n) ) )
"""
_MARKER = re.compile(_MARKERS, re.IGNORECASE | re.VERBOSE)
_LONGEST_MARKER = 32
#: How much of the text before a marker is looked at.
_CONTEXT = 16

#: A marker that is quoted within a sentence, or supposed, is only being talked about.
_MENTION = re.compile(r"""(?:(?:[\w,:] |\()["'`\u201c\u2018]|\b(?i:if|whether|unless) )\Z""")
_LINE_START = re.compile(r"(?:^|\n)[ \t#>*_-]*\Z")
_LEAD_IN = re.compile(r"[\s*_:]*")
_BRACE = re.compile(r"(?P<box>\\boxed ?\{)|\\[\\{}]|(?P<open>\{)|(?P<close>\})")
_TAG = re.compile(r"<(/?)answer>", re.IGNORECASE)
_ABBREVIATIONS = "".join(rf"(?<!\b{word})" for word in ("mr", "mrs", "ms", "dr", "st", "approx"))
_FULL_STOP = rf"(?<!\.){_ABBREVIATIONS}[.!][*_`\"\u201d)$]{{0,4}}\s|(?<=\?)\s|\u3002"
_LINE_END, _SENTENCE_END, _DISPLAY_END = (
    re.compile(f"{_MARKERS}|(?P<end>{end})", re.IGNORECASE | re.VERBOSE)
    for end in (r"\n|<[/|]", rf"\n|<[/|]|{_FULL_STOP}", r"\\\]|\$\$")
)


class _Verdict(NamedTuple):
    """What follows a marker: an answer or none, and how far it had to be read to tell."""

    value: Value | None
    read: int


class Scanner:
    """The `Matcher` for answers. After a match it can go on to the next.

    It reads only a bounded stretch after each marker, so its time is linear.

    Attributes:
        answer: The bare answer in the last match.
    """

    def __init__(self, before: str = "", cutting: bool = False) -> None:
        self.held = 0
        self.answer = ""
        self._cutting = cutting
        self._text = before[-_CONTEXT:]
        self._position = self._read = len(self._text)  # These two are indexes of `_text`.
        self._offset = -len(self._text)
        self._is_opening = not before.strip()

    def feed(self, text: str, /) -> Match | None:
        self._text += text
        return self._scan(ended=False)

    def finish(self) -> Match | None:
        return self._scan(ended=True)

    def _scan(self, *, ended: bool) -> Match | None:
        text = self._text
        while marker := _MARKER.search(text, self._position):
            checkpoint()
            self._move_to(marker.start())
            verdict = self._judge(marker, ended)
            if verdict is None:
                self.held = len(text) - (marker.start() if self._cutting else marker.end())
                return None
            self._read = max(self._read, verdict.read)
            if value := verdict.value:
                self.answer = value.text
                self._move_to(value.end)
                offset = self._offset
                return Match(offset + marker.start(), offset + value.end, offset + self._read)
            self._move_to(marker.end())
        self._move_to(max(self._position, len(text) - _LONGEST_MARKER))
        self.held = len(text) - self._position if self._cutting else 0
        if (stale := self._position - _CONTEXT) > 0:
            self._text, self._offset = text[stale:], self._offset + stale
            self._position, self._read = _CONTEXT, self._read - stale
        return None

    def _move_to(self, position: int) -> None:
        if self._is_opening:
            self._is_opening = not self._text[self._position : position].strip(" \t\r\n#")
        self._position = position

    def _judge(self, marker: re.Match[str], ended: bool) -> _Verdict | None:
        """None means that it is too early to tell."""
        text, start = self._text, marker.end()
        if marker["box"] or marker["tag"]:
            limit = start + MAX_ANSWER_LENGTH
            verdict = (_read_box if marker["box"] else _read_tag)(text, start, limit)
            is_over = ended or len(text) >= limit
            return verdict or (_Verdict(None, min(limit, len(text))) if is_over else None)
        claim = self._claim(marker)
        return _read_sentence(text, start, claim, ended) if claim else _Verdict(None, start)

    def _claim(self, marker: re.Match[str]) -> Claim | None:
        before = self._text[max(0, marker.start() - _CONTEXT) : marker.start()]
        if marker["hashes"]:
            return Claim.ALONE
        if _MENTION.search(before):
            return None
        if marker["phrase"]:
            return Claim.CONCLUSION if marker["phrase"].endswith(":") else Claim.REMARK
        begins_line = _LINE_START.search(before)
        if not (marker["colon"] or begins_line):
            return None
        if marker["final"]:
            return Claim.CONCLUSION
        if marker["label"][0].islower() and not begins_line:
            return Claim.REMARK
        return Claim.OPENING if self._is_opening else Claim.CONCLUSION


def last_answer(text: str) -> str | None:
    """The last answer in a whole text, bare."""
    scanner = Scanner()
    scanner.feed(text)
    while scanner.finish():
        pass
    return scanner.answer or None


def _read_box(text: str, start: int, limit: int) -> _Verdict | None:
    depth = 1
    for brace in _BRACE.finditer(text, start, limit):
        if brace["box"]:
            return _Verdict(None, brace.end())
        depth += bool(brace["open"]) - bool(brace["close"])
        if not depth:
            return _enclosed(bare(text[start : brace.start()]), brace.end())
    return None


def _read_tag(text: str, start: int, limit: int) -> _Verdict | None:
    if not (tag := _TAG.search(text, start, limit)):
        return None
    inside = text[start : tag.start()] if tag[1] else ""
    return _enclosed(last_answer(inside) or bare(inside), tag.end())


def _enclosed(answer: str, end: int) -> _Verdict:
    return _Verdict(Value(answer, end) if answer else None, end)


def _read_sentence(text: str, after: int, claim: Claim, ended: bool) -> _Verdict | None:
    limit = after + MAX_ANSWER_SENTENCE
    lead_in = _LEAD_IN.match(text, after, limit)
    start = lead_in.end() if lead_in and claim is not Claim.ALONE else after
    if is_display := text.startswith(("\\[", "$$"), start):
        stop = _DISPLAY_END.search(text, start + 2, limit)
    else:
        stop = (_LINE_END if claim is Claim.ALONE else _SENTENCE_END).search(text, start, limit)

    if stop is None:
        if not ended and len(text) < limit:
            return None
        end = read = min(limit, len(text))
        if end == limit:  # Its last word may be cut, and only a value at its start can be trusted.
            end, claim = text.rfind(" ", start, limit), min(claim, Claim.REMARK)
        elif claim is Claim.OPENING:
            claim = Claim.CONCLUSION
    else:
        end, read = stop.end() if is_display else stop.start(), stop.end()
        is_list = "\n" in text[after - 1 : start] and text[start:read].replace("*", "") == "1. "
        if stop["box"] or is_list:
            return _Verdict(None, read)
        if not stop["end"]:  # Another marker, which is left to speak for any words before it.
            end, claim = stop.start(), min(claim, Claim.PREFACE)

    # Emphasis that opens just before the sentence belongs to it.
    start = after + len(text[after:start].rstrip("*_"))
    value = value_in(text[start : max(start, end)], claim)
    return _Verdict(value and Value(value.text, start + value.end), read)
