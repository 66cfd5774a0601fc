"""How a model is led off the paths that its rules have ruled out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

#: What completing a path costs a token. It is finite, so that a grammar which allows nothing else
#: is still followed. The rule then fires on the same text again, which shows a dead end.
COMPLETING = 10_000.0


class RuledOut(NamedTuple):
    """A text that the reply may not go on with.

    Attributes:
        free: How many of its bytes come before the fault, and may be written as they were.
        ends: Whether it is ruled out only as the end of the reply.
        penalty: What is taken from the logit of a token that keeps to it past those bytes.
        word_end: After how many bytes a word has ended that is not to be lengthened, or -1. To
            write "ofParis" is no way out of "of Paris".
    """

    text: bytes
    free: int
    ends: bool
    penalty: float
    word_end: int = -1

    def cost(self, piece: bytes) -> float:
        if piece.startswith(self.text) and not self.ends:
            return COMPLETING
        if (at := self.word_end) >= 0 and piece[at : at + 1].isalnum():
            return self.penalty / 2 if piece[:at] == self.text[:at] else 0
        return self.penalty if len(piece) > self.free and self.text.startswith(piece) else 0

    def shifted(self, text: bytes) -> RuledOut:
        """The same path from an earlier or a later place, from which its text is this."""
        shift = len(text) - len(self.text)
        word_end = max(-1, self.word_end + shift) if self.word_end >= 0 else -1
        return self._replace(text=text, free=max(0, self.free + shift), word_end=word_end)


class Detour:
    """The paths that a reply is still on. Once it has left them all, nothing more is penalised."""

    def __init__(self, paths: Iterable[RuledOut]) -> None:
        self.paths = list(paths)

    @property
    def may_end(self) -> bool:
        return not any(path.ends and not path.text for path in self.paths)

    def cost(self, piece: bytes) -> float:
        """What is taken from the logit of a token with this text."""
        return sum(path.cost(piece) for path in self.paths)

    def accept(self, piece: bytes) -> None:
        size = len(piece)
        self.paths = [
            path.shifted(path.text[size:])
            for path in self.paths
            if path.text.startswith(piece) and (path.ends or size < len(path.text))
        ]
