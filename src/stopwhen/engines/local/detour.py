"""The logits processor of a retry."""

from __future__ import annotations

import string
from collections import defaultdict
from collections.abc import Iterator, Sequence

from stopwhen.engines.detour import COMPLETING, Detour, RuledOut
from stopwhen.engines.local.runner import Logits
from stopwhen.grammar.vocabulary import Tokens

_LETTERS = [letter.encode() for letter in string.ascii_letters + string.digits]


class TokenDetour(Detour):
    """Penalises every token that keeps to a path, in whatever way it spells it.

    Args:
        owed: The end of the prefix that token healing has taken back, and that comes first.
    """

    def __init__(self, paths: Sequence[RuledOut], tokens: Tokens, owed: bytes) -> None:
        super().__init__(path.shifted(owed + path.text) for path in paths)
        self._tokens = tokens
        tokens.starting_with(b"\0")  # This builds its index, which the step loop must not wait for.

    def apply(self, logits: Logits) -> None:
        pieces = self._tokens.pieces
        for path in self.paths:
            for token in self._keeping_to(path):
                logits[token] -= path.cost(pieces[token])
            if path.text and not path.ends:  # A space alone begins a third of a vocabulary.
                logits[self._tokens.starting_with(path.text)] -= COMPLETING
        # Most of a vocabulary may lengthen a word, so that is worked out once for all the paths.
        words: defaultdict[bytes, float] = defaultdict(float)
        for path in self.paths:
            if path.word_end >= 0:
                words[path.text[: path.word_end]] += path.penalty / 2
        for word, cost in words.items():
            for letter in _LETTERS:
                logits[self._tokens.starting_with(word + letter)] -= cost
        if not self.may_end:
            logits[list(self._tokens.end_ids)] -= COMPLETING

    def _keeping_to(self, path: RuledOut) -> Iterator[int]:
        """The tokens that spell a beginning of the path, and do not complete it."""
        tokens = self._tokens
        for size in range(1, len(path.text) + path.ends):
            if not len(longer := tokens.starting_with(path.text[:size])):
                return
            for token in longer:  # The shortest come first.
                if len(tokens.pieces[token]) > size:
                    break
                yield int(token)
