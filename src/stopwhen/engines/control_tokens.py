"""Control tokens, told by their look where the tokenizer is a server's secret."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import chain

#: What is almost surely one.
CONTROL_TOKEN = re.compile(r"<[|｜][^|｜<>\s]{1,64}[|｜]>|</?s>|<(?:end|start)_of_turn>|<[be]os>")

#: What may be one, or the beginning of one.
_LOOK = (
    r"<[|｜]|<\w{1,32}\|>|</?(?:s|[be]o[sp]|sop|pad|unk|unused\d+|\w{1,32}[_:]\w{1,32})>"
    r"|\[/?(?:INST|THINK|ARGS|[gs]?MASK|[A-Z]{1,32}_[A-Z_]{1,32})\]"
)
_LONGEST = 70
_TAG = re.compile(r"<[^<>\s]+>|\[[^][\s]+\]")
_LOOKALIKES = {"<": "＜", "[": "［"}


class Disarmer:
    """Keeps control tokens and markers out of the inserted stretches of one reply.

    The bracket that opens one becomes a look-alike, so every offset stays as it was. A stretch is
    searched again only if the text around it has changed.
    """

    def __init__(self, markers: Sequence[str]) -> None:
        tags = {tag for marker in markers for tag in _TAG.findall(marker)}
        self._pattern = re.compile("|".join([_LOOK, *map(re.escape, sorted(tags))]))
        self._text = ""
        self._stretches: list[tuple[int, int]] = []
        self._brackets: list[list[int]] = []  # For each stretch, the offsets to replace.

    def disarm(self, text: str, stretches: list[tuple[int, int]]) -> str:
        """The reply so far, made safe in some stretches, which are in order."""
        del self._brackets[self._unchanged(text, stretches) :]
        self._text, self._stretches = text, stretches.copy()
        for start, end in stretches[len(self._brackets) :]:
            # One may begin in the model's text, and end in the stretch.
            near = self._pattern.finditer(text, max(0, start - _LONGEST), end + _LONGEST)
            self._brackets.append([t.start() for t in near if t.start() < end and start < t.end()])
        parts, done = list[str](), 0
        for offset in sorted({*chain.from_iterable(self._brackets)}):
            parts += text[done:offset], _LOOKALIKES[text[offset]]
            done = offset + 1
        return "".join(parts) + text[done:]

    def _unchanged(self, text: str, stretches: list[tuple[int, int]]) -> int:
        """How many of the first stretches are as they were last time, with the text around them."""
        for count in range(min(len(stretches), len(self._stretches)), 0, -1):
            reach = stretches[count - 1][1] + _LONGEST
            if stretches[:count] == self._stretches[:count] and text[:reach] == self._text[:reach]:
                return count
        return 0
