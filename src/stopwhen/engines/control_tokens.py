"""Control tokens, told by their look where the tokenizer is a server's secret."""

from __future__ import annotations

import re
from collections.abc import Iterable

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


def disarmed(text: str, stretches: Iterable[tuple[int, int]], markers: Iterable[str]) -> str:
    """The text, with nothing in these stretches that looks like a control token or is a marker.

    The bracket that opens one becomes a look-alike, so every offset stays as it was.
    """
    tags = {tag for marker in markers for tag in _TAG.findall(marker)}
    pattern = re.compile("|".join([_LOOK, *map(re.escape, sorted(tags))]))
    parts, done = list[str](), 0
    for start, end in stretches:
        # One may begin in the model's text, and end in the stretch.
        for tag in pattern.finditer(text, max(done, start - _LONGEST), end + _LONGEST):
            if tag.start() < end and start < tag.end():
                parts += text[done : tag.start()], _LOOKALIKES[tag[0][0]]
                done = tag.start() + 1
    return "".join(parts) + text[done:]
