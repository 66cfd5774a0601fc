"""Where a retry goes back to, and what it rules out there."""

from __future__ import annotations

import re
from collections import Counter

from stopwhen.engines.detour import Detour, RuledOut
from stopwhen.generation.limits import MAX_DEAD_ENDS
from stopwhen.rules.watching.reader import Reader
from stopwhen.transcript import Transcript

#: The penalty of a path whose fault begins with the match. It is left at the first token that can
#: be changed, since to turn away later gives a misspelling of the same thing.
_FIRM = 100.0

#: That of a path with a fault somewhere in it. It is left where another token is nearly as likely,
#: and not at the `{"` or the `- ` that any line would begin with. Further failures there add up.
_GENTLE = 2.0

#: Characters that a path may grow to as the reply goes back. A model seldom writes as many again.
_REMEMBERED = 4_096

_WORD_END = re.compile(r"(?<=\w)\W")


class Backtracker:
    """The paths of one choice that have failed."""

    def __init__(self, reader: Reader, transcript: Transcript) -> None:
        self._reader = reader
        self._transcript = transcript
        self._paths: list[tuple[int, RuledOut]] = []  # By the offset that each begins at.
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
        lead = "" if repeats else text[start:fault].rstrip()
        path = RuledOut(text[start:end].encode(), len(lead.encode()), ends, _FIRM)
        if not hit.leaf.rule.locates_fault:
            path = path._replace(penalty=_GENTLE * 2**repeats)
        elif _WORD_END.match(text, start + len(lead)):
            path = path._replace(word_end=path.free)
        self.go_back(start)
        self._paths.append((start, path))
        return start

    def go_back(self, offset: int) -> None:
        """Before a truncation: keep later paths ruled out, for a reply that gets there again."""
        paths, later = self._paths, list[tuple[int, RuledOut]]()
        text = self._transcript.text
        while paths and paths[-1][0] > offset:
            start, path = paths.pop()
            if start - offset + len(path.text) <= _REMEMBERED:
                later.append((offset, path.shifted(text[offset:start].encode() + path.text)))
        paths += reversed(later)
        sent = self._reader.way_back(0)
        while paths and paths[0][0] + len(paths[0][1].text) < sent:
            del paths[0]

    def ruled_out(self) -> list[RuledOut]:
        """What is left of each path that the transcript ends on."""
        text, ahead = self._transcript.text, []
        for start, path in self._paths:
            if len(text) - start <= len(path.text):
                detour = Detour([path])
                detour.accept(text[start:].encode())
                ahead += detour.paths
        return ahead
