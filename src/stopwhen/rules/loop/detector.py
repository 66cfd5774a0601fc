"""The matcher behind `loop`: it looks for exact cycles and for recycling, side by side."""

from __future__ import annotations

import re
import string

from stopwhen.rules.loop.beginning import first_recycled_sentence, second_copy, word_end
from stopwhen.rules.loop.cycles import BLOCK, PROBE, Cycle, Echoes, final_cycle
from stopwhen.rules.loop.limits import MAX_LOOP_HELD, MAX_LOOP_PERIOD
from stopwhen.rules.loop.recycling import Recycling
from stopwhen.rules.loop.words import SYLLABLE
from stopwhen.rules.matcher import Match

#: The shortest loop: in letters, and in digits and symbols. A syllable counts as two letters.
SHORTEST_IN_LETTERS = 280
SHORTEST_IN_SYMBOLS = 450

#: The shortest loop in what may be layout: a divider, padding, or the empty rows of a table.
SHORTEST_IN_LAYOUT = 950

#: The shortest loop in base64 or hexadecimal data, where a blank area is a long run.
SHORTEST_IN_DATA = 8_000

#: Copies that a cycle needs after its second, since a chorus may be sung three times over; and
#: the characters of them that are enough, however long a copy is.
MORE_COPIES = 1.5
MORE_CHARACTERS = 1_000

#: Characters that must all have come before, for a cycle to be looked for.
_LONG_ECHO = 2 * PROBE

#: Characters in which a loop is looked for.
_REMEMBERED = MAX_LOOP_PERIOD + MAX_LOOP_HELD

_BASE64 = string.ascii_letters + string.digits + "+/\n"
# Identifiers and lists of words lack either the digits or the length.
_ENCODED_LINE = re.compile(r"(?m)^(?=.*\d)(?=.*[A-Za-z]).{32}")


class Detector:
    """The `Matcher` of a loop rule.

    It reads in blocks of a fixed size, so that it cannot matter how the text arrives. Unless it
    is `cutting`, it lets blocks gather for as long as none could settle a match: read together,
    they cost far less.

    Args:
        patience: How much repetition to sit through, as a multiple of the normal amount.
        thinking: Whether the text is reasoning, which goes over the same ground for much longer.
        cutting: Whether to hold back text that may turn out to be a needless copy.
    """

    def __init__(self, patience: float, thinking: bool, cutting: bool) -> None:
        self.held = 0
        self._patience = patience
        self._cutting = cutting
        self._echoes = Echoes()
        self._recycling = Recycling(patience, thinking)
        self._position = 0
        self._released = 0
        self._unread = ""
        self._stride = BLOCK  # How much to read next. It is more only where nothing can match.
        self._older = ""
        self._newer = ""

    def feed(self, text: str, /) -> Match | None:
        text, start = self._unread + text, 0
        while (end := start + self._stride) <= len(text):
            if match := self._read(text[start:end]):
                return match
            start = end
        self._unread = text[start:]
        if self._cutting:
            self.held = self._position + len(self._unread) - self._released
        return None

    def finish(self) -> Match | None:
        return None

    def _read(self, blocks: str) -> Match | None:
        self._position += len(blocks)
        self._newer += blocks
        if len(self._newer) > 1024:
            self._text(self._position)
        self._echoes.read(blocks)
        for end in self._recycling.read(blocks):
            if match := self._recycled(end):
                return match
        # Finding a period means searching all the text, so it waits for a long echo.
        echo = self._position - self._echoes.suspect
        due = echo > _LONG_ECHO and self._position % (2 * BLOCK) == 0
        if due and (match := self._cycling(echo)):
            return match
        suspect = min(self._echoes.suspect, self._recycling.suspect)
        self._released = max(suspect, self._position + BLOCK - MAX_LOOP_HELD)
        if not self._cutting:
            shortest = int(SHORTEST_IN_LETTERS / 2 * self._patience)  # A loop of syllables.
            room = min(_LONG_ECHO - echo, self._recycling.suspect + shortest - 1 - self._position)
            self._stride = max(room - room % BLOCK, BLOCK)
        return None

    def _cycling(self, echo: int) -> Match | None:
        text = self._text(self._position)
        for probe in PROBE, echo // 2:
            cycle = final_cycle(text, min(probe, MAX_LOOP_PERIOD))
            if cycle and self._has_copies(cycle):
                start = len(text) - cycle.needless - cycle.period
                enough = not _is_data(text, start) or cycle.needless >= SHORTEST_IN_DATA
                if enough and self._is_long(text, start):
                    return self._match(text, second_copy(text, cycle))
        return None

    def _has_copies(self, cycle: Cycle) -> bool:
        more = min(MORE_COPIES * cycle.period, MORE_CHARACTERS)
        return cycle.needless >= cycle.period + more * self._patience

    def _recycled(self, end: int) -> Match | None:
        text = self._text(end)
        suspect = max(len(text) - (end - self._recycling.suspect), 0)
        if _is_data(text, suspect):
            self._recycling.score = 0  # Only the cycle check judges data.
            return None
        if not self._is_long(text, suspect):
            return None
        cycle = final_cycle(text)
        start = second_copy(text, cycle) if cycle else first_recycled_sentence(text, suspect)
        return self._match(text, start)

    def _is_long(self, text: str, start: int) -> bool:
        """Whether the repetition from `start` on is longer than healthy text of its kind has."""
        length, patience = len(text) - start, self._patience
        stretch = text[-min(length, int(SHORTEST_IN_LAYOUT * patience)) :]
        symbols = len(stretch) - sum(map(str.isalpha, stretch))
        letters = len(stretch) - symbols + len(SYLLABLE.findall(stretch))
        if letters / SHORTEST_IN_LETTERS + symbols / SHORTEST_IN_SYMBOLS < patience:
            return False
        if _is_layout(stretch):
            return length >= SHORTEST_IN_LAYOUT * patience and not _fits_its_table(text)
        return True

    def _match(self, text: str, start: int) -> Match:
        offset, end = self._position - len(text), self._position
        released = self._released - offset
        cut = start if start >= released else word_end(text, released)
        return Match(offset + start, end, end, offset + cut, "length")

    def _text(self, end: int) -> str:
        """The text up to a recent position. Joining it costs its length, so new blocks gather."""
        text = self._older = (self._older + self._newer)[-_REMEMBERED - _LONG_ECHO :]
        self._newer = ""
        stop = len(text) - (self._position - end)
        return text[max(stop - _REMEMBERED, 0) : stop]


def _is_layout(stretch: str) -> bool:
    """Whether the text is one line of symbols, or nothing but the grid of a table."""
    if "\n" in stretch.strip("\n") or not stretch.strip("\n"):
        return "|" in stretch and not stretch.strip("-+:| \n")
    return not any(map(str.isalnum, stretch))


def _fits_its_table(text: str) -> bool:
    """Whether the last line is no wider than a table's header row above it, give or take."""
    *_, above, row = ("\n" + text).rsplit("\n", 2)
    return "|" in above and any(map(str.isalnum, above)) and len(row) <= 1.1 * len(above)


def _is_data(text: str, start: int) -> bool:
    """Whether all from `start` on continues base64 or hexadecimal data, on one line or wrapped."""
    begins = len(text.rstrip(_BASE64))
    return bool(_ENCODED_LINE.search(text[begins : min(begins + 256, start + 1)]))
