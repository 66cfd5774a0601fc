"""Control tokens, told by their look where the tokenizer is a server's secret."""

from __future__ import annotations

import re
from collections.abc import Iterable

_LOOK = (
    r"<[|｜]|<\w{1,32}\|>|</?(?:s|[be]os|pad|unk|\w{1,32}[_:]\w{1,32})>"
    r"|\[/?(?:INST|THINK|ARGS|[A-Z]{1,32}_[A-Z_]{1,32})\]"
)
_TAG = re.compile(r"<[^<>\s]+>|\[[^][\s]+\]")
_LOOKALIKES = {"<": "＜", "[": "［"}


def disarmed(text: str, stretches: Iterable[tuple[int, int]], markers: Iterable[str]) -> str:
    """The text, with nothing in these stretches that looks like a control token or is a marker.

    The bracket that opens one becomes a look-alike, so every offset stays as it was.
    """
    tags = {tag for marker in markers for tag in _TAG.findall(marker)}
    pattern = "|".join([_LOOK, *map(re.escape, sorted(tags))])
    for start, end in stretches:
        safe = re.sub(pattern, lambda tag: _LOOKALIKES[tag[0][0]] + tag[0][1:], text[start:end])
        text = text[:start] + safe + text[end:]
    return text
