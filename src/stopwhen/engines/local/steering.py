"""An n-gram repetition penalty for loop recovery, which keeps the model from looping again."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence

from stopwhen.engines.local.runner import Logits
from stopwhen.grammar.vocabulary import Tokens
from stopwhen.threads import checkpoint

#: A token is penalised for each time that it has already followed the last this many tokens.
_RUNS = (2, 3, 4, 6, 8, 12)

#: The shortest run after which punctuation, or the rest of a word, is penalised. Turning away
#: there gives broken lists and misspelt words, so it is left for loops that have no word to change.
_LONG_RUN = 8

#: What each such time takes from the logit. A second recovery takes twice as much, and so on.
_PENALTY = 1.0

#: Digits of a number that are passed over, so that item 8 is seen to repeat item 7.
_COUNTER_DIGITS = 4

#: Characters of the kept text that count as said.
_REACH = 8_000

_Followers = defaultdict[tuple[int, ...], Counter[int]]


class Steering:
    """Makes a token less likely the more often, and the longer, it would repeat the reply.

    The discarded texts count as said, so the old loop is far out of reach from its first words,
    while a phrase that is merely used again costs little.

    Args:
        avoid: The continuations that turned out to be loops, oldest first.
        kept: The reply up to where the last of them began.
    """

    def __init__(self, avoid: Sequence[str], kept: str, tokens: Tokens) -> None:
        self._pieces = tokens.pieces
        self._suffixes = tokens.letter_ids
        self._penalty = _PENALTY * len(avoid)
        self._followers: _Followers = defaultdict(Counter)
        self._latest: deque[int] = deque(maxlen=max(_RUNS))
        self._digits = 0
        self._in_word = False
        self._read = 0
        for text in (*avoid[:-1], kept[-_REACH:] + avoid[-1]):
            self._latest.clear()
            self._note(tokens.spell(text.encode()))

    def apply(self, logits: Logits, tokens: Sequence[int]) -> None:
        """Change the logits that follow `tokens`, the prompt and the reply so far.

        A grammar's mask comes after this, and may leave little choice, so no token is put out of
        reach altogether.
        """
        if self._read:
            self._note(tokens[self._read :])
        else:
            # The engine may have taken back the last of the kept tokens, to spell it again.
            self._latest.clear()
            self._note(tokens[-2 * max(_RUNS) :], said=False)
        self._read = len(tokens)
        favourite = int(logits.argmax())
        unpenalised = logits[favourite]
        for run in self._runs():
            for token, times in self._followers.get(run, {}).items():
                logits[token] -= self._penalty * times
        word_has_ended = self._in_word and not self._pieces[favourite][:1].isalpha()
        if word_has_ended and logits[favourite] < unpenalised:
            # Or the cheapest way round "I then went" would be "I thence went".
            logits[self._suffixes] -= unpenalised - logits[favourite]

    def _note(self, tokens: Iterable[int], said: bool = True) -> None:
        for token in tokens:
            checkpoint()
            piece = self._pieces[token]
            self._digits = self._digits + len(piece) if piece.strip().isdigit() else 0
            if 0 < self._digits <= _COUNTER_DIGITS:
                continue
            if said:
                opens_word = self._opens_word(piece)
                for run in self._runs():
                    if opens_word or len(run) >= _LONG_RUN:
                        self._followers[run][token] += 1
            self._latest.append(token)
            self._in_word = piece[-1:].isalpha()

    def _runs(self) -> list[tuple[int, ...]]:
        latest = tuple(self._latest)
        return [latest[-length:] for length in _RUNS if length <= len(latest)]

    def _opens_word(self, piece: bytes) -> bool:
        if self._in_word and piece[:1].isalpha():
            return False
        return any(map(str.isalpha, piece.decode(errors="ignore")))
