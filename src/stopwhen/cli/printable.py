"""Terminal output that escapes control characters, for text that cannot be trusted."""

from __future__ import annotations

import re

from rich.console import Console
from rich.text import Text

# Control characters, line breaks of every kind, overrides of direction, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Return the text on one line, with whatever a terminal would obey spelt as an escape."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def shortened(text: str, size: int) -> str:
    """Return the two ends of a text that is longer than `size`."""
    return text if len(text) <= size else f"{text[: size // 2]} ... {text[-size // 2 :]}"


class Lines:
    """A printer of lines of plain text, in any locale. Nothing in them is markup."""

    def __init__(self, *, stderr: bool = False) -> None:
        self.console = Console(stderr=stderr, soft_wrap=True)

    def say(self, *parts: str | tuple[str, str]) -> None:
        """Print one line, made of texts or of pairs of a text and its style."""
        line, encoding = Text(), self.console.encoding
        for part in parts:
            text, style = (part, "") if isinstance(part, str) else part
            shown = printable(text).encode(encoding, "backslashreplace").decode(encoding)
            line.append(shown, style)
        self.console.print(line)
