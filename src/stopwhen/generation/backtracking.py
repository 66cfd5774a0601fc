"""Where a retry goes back to, and what it rules out there."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from stopwhen.engines.detour import RuledOut
from stopwhen.generation.limits import MAX_DEAD_ENDS
from stopwhen.rules.watching.reader import Reader
from stopwhen.transcript import Transcript

#: The penalty of a path whose fault begins with the match. It is left at the first token that can
#: be changed, since to turn away later gives a misspelling of the same thing.
_FIRM = 100.0

#: That of a path with a fault somewhere in it. It is left where another token is nearly as likely,
#: and not at the `{"` or the `- ` that any line would begin with. Further failures there add up.
_GENTLE = 2.0


class _Path(NamedTuple):
    """A `RuledOut`, in characters, and the offset that it is ruled out at."""

    start: int
    text: str
    free: int
    ends: bool
    penalty: float


class Backtracker:
    """The paths of one choice that have failed."""

    def __init__(self, reader: Reader, transcript: Transcript) -> None:
        self._reader = reader
        self._transcript = transcript
        self._paths: list[_Path] = []
        self._failures: Counter[int] = Counter()

    def rule_out_hit(self) -> int | None:
        """Rule out the reader's hit, and return the offset to go back to, or None if there is none.

        That is the beginning of the token in which the match begins. A text that has failed before
        shows that there was no way out from there, and the reply goes further back.
        """
        reader, hit, text = self._reader, self._reader.hit, self._transcript.text
        assert hit
        fault, end = reader.offset_of(hit.cut), reader.offset_of(hit.settled)
        ends, end = end > reader.text_end, min(end, reader.text_end)
        failure = hash((text[:end], ends))
        repeats = self._failures[failure]
        self._failures[failure] += 1
        start = reader.way_back(self._transcript.boundary(fault, back=2**repeats // 2))
        if repeats > MAX_DEAD_ENDS or start >= end + ends:
            return None
        free = 0 if repeats else len(text[start:fault].rstrip())
        penalty = _FIRM if hit.leaf.rule.locates_fault else _GENTLE * 2**repeats
        self._paths.append(_Path(start, text[start:end], free, ends, penalty))
        return start

    def go_back(self, offset: int) -> None:
        """Before a truncation: keep later paths ruled out, for a reply that gets there again."""
        text = self._transcript.text
        for index, path in enumerate(self._paths):
            if lead := text[offset : path.start]:
                longer = path._replace(text=lead + path.text, free=len(lead) + path.free)
                self._paths[index] = longer._replace(start=offset)

    def ruled_out(self) -> list[RuledOut]:
        """What is left of each path that the transcript ends on."""
        text, ahead = self._transcript.text, []
        for start, whole, free, ends, penalty in self._paths:
            done = len(text) - start
            if done < len(whole) + ends and whole.startswith(text[start:]):
                free = len(whole[done:free].encode())
                ahead.append(RuledOut(whole[done:].encode(), free, ends, penalty))
        return ahead
