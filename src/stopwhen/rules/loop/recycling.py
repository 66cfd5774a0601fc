"""The repetition score, which finds inexact loops: text that recycles itself and adds nothing.

It is a CUSUM: each word adds to the score or takes from it, and it never falls below zero. Healthy
text keeps it near there, since even a templated list brings a new word with every item.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from stopwhen.rules.loop.cycles import BLOCK
from stopwhen.rules.loop.limits import MAX_LOOP_WORDS
from stopwhen.rules.loop.words import Words

#: Characters of spelling in a phrase (two or three words) and in a passage (seven or so).
PHRASE = 12
PASSAGE = 32


class Weights(NamedTuple):
    """The fitted weights of the score.

    Their unit is one character of a passage that has come once already since the last new word.

    Attributes:
        threshold: The score of a loop, at the start of an answer and at normal sensitivity.
        worn_phrase: Added for a character of a phrase that has come twice before. The first
            repeat is free, because healthy text quotes, sums up and rewrites itself.
        markup: What both kinds of repeat are multiplied by in code, a formula or a table.
        new_phrase: Taken for a character of a phrase that has not come before.
        new_word: Taken for a word that has not come before.
        decay: The share of the score that such a word takes as well, so that a long table or
            list levels off, where a loop goes on rising.
    """

    threshold: float = 400
    worn_phrase: float = 0.35
    markup: float = 0.25
    new_phrase: float = 0.5
    new_word: float = 60
    decay: float = 0.03


WEIGHTS = Weights()

#: Characters of healthy text that add one more threshold, since long documents restate themselves.
GROWTH = 4_000

#: The multiple of the threshold for thinking, and the most that an answer's grows to.
THINKING_PATIENCE = 16

#: By how many the words that begin like the one before must outnumber the rest, in a stutter.
STUTTER = 24

#: Repeats are counted in doublings, up to this many, so that no one phrase can decide.
_MOST_DOUBLINGS = 5
_DOUBLINGS = [
    count and min((count - 1).bit_length() + 1, _MOST_DOUBLINGS)
    for count in range(MAX_LOOP_WORDS + 1)
]


class Recycling:
    """The running score of one text.

    Attributes:
        score: Its present value.
        suspect: The earliest position at which the present repetition can have begun.
    """

    def __init__(self, patience: float, thinking: bool) -> None:
        self.score = 0.0
        self.suspect = 0
        self._weights = WEIGHTS
        self._patience = patience
        self._head_start = THINKING_PATIENCE if thinking else 1
        self._words = Words()
        self._passage = ""
        self._window: deque[str] = deque()  # Each word's term, and then its phrase.
        self._terms: dict[str, int] = {}
        self._phrases: dict[str, int] = {}
        self._passages: dict[str, int] = {}
        self._onset = ""
        self._stutter = 0

    def read(self, blocks: str) -> Iterator[int]:
        """Read on, and pause to yield the end of each block in which the threshold is reached."""
        weights, reached = self._weights, 0
        for spelling, term, in_markup, end in self._words.read(blocks):
            # A word belongs to the block of the character after it, which shows that it has ended.
            if reached and end >= reached:
                yield reached
                reached = 0
            new_word, repeats, stalled = self._remember(spelling, term)
            onset = term[:4] if len(spelling) > 2 else ""
            if (self._stutter or onset == self._onset) and self._stutters(onset):
                new_word, stalled = False, _MOST_DOUBLINGS
            self._onset = onset
            gain = float(stalled)
            # A grid of bits, or of T and F, has too few phrases for their repeats to mean much.
            if repeats > 1 and (len(spelling) > 2 or not in_markup):
                gain += weights.worn_phrase * (repeats - 1)
            if in_markup:
                gain *= weights.markup
            if not repeats:
                gain -= weights.new_phrase
            score = self.score + gain * (len(spelling) + 1)
            if new_word:
                score -= weights.new_word + weights.decay * score

            if score <= 0:
                score = 0
                if new_word:
                    self.suspect = end
                elif not repeats:
                    # A copy may have begun inside the phrase, which is longer as written.
                    self.suspect = max(self.suspect, end - 3 * PHRASE)
            elif gain > 0 and score >= (threshold := self._threshold()):
                # A burst too short to be a loop, such as a googol's zeros, runs up no debt.
                score, reached = threshold, end - end % BLOCK + BLOCK
            self.score = score
        if reached:
            yield reached

    def _threshold(self) -> float:
        multiple = min(self._head_start + self.suspect / GROWTH, THINKING_PATIENCE)
        if "choru" in self._terms:  # A song repeats on purpose, and most of all as it ends.
            multiple = max(multiple, 2)
        return self._weights.threshold * self._patience * multiple

    def _remember(self, spelling: str, term: str) -> tuple[bool, int, int]:
        """Count a word, and return what was known of it.

        That is whether it is new, how often the phrase that it ends has come, and how often the
        passage that it ends has come since the last new word. Both counts are in doublings.
        """
        terms, phrases, passages = self._terms, self._phrases, self._passages
        passage = self._passage = (self._passage + spelling)[-PASSAGE:]
        phrase = passage[-PHRASE:]
        uses, repeats = terms.get(term, 0), phrases.get(phrase, 0)
        new = not uses and term != ""
        if new or len(passages) == MAX_LOOP_WORDS:
            passages.clear()
        stalled = passages.get(passage, 0)
        terms[term], phrases[phrase] = uses + 1, repeats + 1
        passages[passage] = stalled + (stalled < MAX_LOOP_WORDS)

        window = self._window
        window += term, phrase
        if len(window) > 2 * MAX_LOOP_WORDS:
            term, phrase = window.popleft(), window.popleft()
            if left := terms.pop(term) - 1:
                terms[term] = left
            if left := phrases.pop(phrase) - 1:
                phrases[phrase] = left
        return new, _DOUBLINGS[repeats], _DOUBLINGS[stalled]

    def _stutters(self, onset: str) -> bool:
        """Whether this word, like most of late, begins as the one before: `tour tour tourism`."""
        if onset == self._onset and onset.isalpha():
            self._stutter = min(self._stutter + 1, 2 * STUTTER)
            return self._stutter >= STUTTER
        if self._stutter:
            self._stutter -= 1
        return False
