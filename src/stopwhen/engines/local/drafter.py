"""Drafts for speculative decoding: guesses at the next tokens, from the prompt and the reply.

A pass checks a whole draft at once, and the model's own samples decide how much of it is kept. So a
bad guess costs time, and changes nothing. No guess depends on a clock or on another request.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from stopwhen.engines.local.values import VALUE_BYTES, Values
from stopwhen.errors import RequestError
from stopwhen.grammar.constraint import Constraint
from stopwhen.grammar.vocabulary import Tokens

#: The lengths in bytes at which the end of the text is looked for earlier in it.
_MATCHES = (8, 12, 16, 24, 32, 48, 64, 96, 128)

#: The length of a match that is evidence neither for nor against the next token being a copy.
_EVEN_MATCH = 16

#: The most bytes that are copied for each token wanted.
_TOKEN_BYTES = 8

#: The most stretches of forced tokens in one draft. Each takes the grammar some work to find.
_FORCED_RUNS = 4

#: How far one surprise moves the log-odds of a kind of guess.
_LEARNING_RATE = 0.7

#: Stands for a control token in the text, and is never copied.
_MARKUP = b"\0"


@dataclass
class Odds:
    """The log-odds that a kind of guess is right, which are learnt as the reply goes."""

    bias: float

    def chance(self, evidence: float = 0.0) -> float:
        return 1 / (1 + math.exp(-self.bias - evidence))


class Guess(NamedTuple):
    """A token of a draft.

    Attributes:
        chance: That it is right, if those before it are.
        odds: Its kind. A token that a grammar forces has none.
    """

    token: int
    chance: float = 1.0
    odds: Odds | None = None


class Drafter:
    """Prompt lookup for one job: what followed the end of the text, where it last came before.

    It matches bytes, since a word is other tokens after a quote than after a space. Under a grammar
    it also guesses the text that is forced, the rest of a value that the prompt has, and that the
    value then ends, so that one pass can reach the next key. A number for that key may go in too.

    Attributes:
        next_search: It makes no draft until the history has this many tokens.
    """

    def __init__(self, tokens: Tokens, prompt: Sequence[int], *, constrained: bool) -> None:
        self._tokens = tokens
        self._text = bytearray()
        self._read = self.next_search = 0
        # A reply that quotes its prompt tends to go on for longer than one that repeats itself.
        self._quote, self._repeat = Odds(1.5), Odds(-0.5)
        self._value, self._number, self._ending = Odds(2.0), Odds(2.0), Odds(2.0)
        self._spelling = Odds(4.0)
        self._catch_up(prompt)
        self._prompt_bytes = len(self._text)
        self._values = Values(bytes(self._text) if constrained else b"")

    def draft(
        self, history: Sequence[int], constraint: Constraint | None, size: int, least: float
    ) -> list[Guess]:
        """Up to `size` tokens to follow `history`, while the chance of all stays over `least`."""
        if len(history) < self.next_search:
            return []
        self._catch_up(history)
        if not constraint:
            if self._text.rfind(self._text[-_MATCHES[0] :], 0, -1) < 0:  # As for most free text.
                # The more jobs share a pass, the less is lost by finding a copy a little late.
                # The next search is at the second token for one job, and the tenth for eight.
                self.next_search = len(history) + int((1 + least) / (1 - least))
                return []
            return _likely(self._copies(size, least), size, least)
        try:
            return _likely(self._under(constraint, size, least), size, least)
        except RequestError:  # A guess has met one of the grammar's limits.
            return []

    def learn(self, draft: Sequence[Guess], written: Sequence[int]) -> None:
        """Compare a draft with what the model wrote in its place."""
        for guess, token in zip(draft, written, strict=False):
            if guess.odds:
                guess.odds.bias += _LEARNING_RATE * ((token == guess.token) - guess.chance)
            if token != guess.token:
                return

    def _catch_up(self, history: Sequence[int]) -> None:
        pieces, markup = self._tokens.pieces, self._tokens.markup_ids
        for token in history[self._read :]:
            self._text += _MARKUP if token in markup else pieces[token]
        self._read = len(history)

    def _copies(self, size: int, least: float) -> list[Guess]:
        matched, source = self._longest_match()
        odds = self._quote if source < self._prompt_bytes else self._repeat
        if not matched or odds.chance(_evidence(matched)) < least:
            return []
        following, guesses = bytes(self._text[source : source + size * _TOKEN_BYTES]), []
        for token in self._spell(following.partition(_MARKUP)[0])[:size]:
            guesses.append(Guess(token, odds.chance(_evidence(matched)), odds))
            matched += len(self._tokens.pieces[token])
        return guesses

    def _longest_match(self) -> tuple[int, int]:
        """How much of the end of the text has come before, and where that stretch ends."""
        text, matched, end = self._text, 0, len(self._text) - 1
        for length in _MATCHES:
            if (start := text.rfind(text[-length:], 0, end)) < 0:
                break
            matched, end = length, start + length
        return matched, end

    def _under(self, constraint: Constraint, size: int, least: float) -> Iterator[Guess]:
        """Guesses that the grammar allows, each with the tokens that it then forces."""
        self._values.begin_draft()
        written, trial, runs = bytes(self._text[-VALUE_BYTES:]), None, 0
        proposals = self._proposals(constraint, written, size, least)
        while runs < _FORCED_RUNS and (guess := next(proposals, None)):
            trial = trial or constraint.copy()
            if not trial.allows(guess.token):
                return
            yield guess
            trial.accept(guess.token)
            forced = trial.forced()
            written += self._tokens.join([guess.token, *forced])
            if forced:
                yield from map(Guess, forced)
                for token in forced:
                    trial.accept(token)
                proposals, runs = self._lead_in(written, trial.forced_text()), runs + 1

    def _proposals(
        self, constraint: Constraint, written: bytes, size: int, least: float
    ) -> Iterator[Guess]:
        if text := constraint.forced_text():
            yield from self._lead_in(written, text)
        elif value := self._values.rest(written):
            rest, ending = value
            yield from self._guesses(rest, self._value)
            yield from self._guesses(ending, self._ending)
        else:
            yield from self._copies(size, least)

    def _lead_in(self, written: bytes, text: bytes) -> Iterator[Guess]:
        """Text that is forced and, if it ends a key, the number that the prompt has for that."""
        yield from self._guesses(text[:VALUE_BYTES], self._spelling)
        if len(text) <= VALUE_BYTES and (number := self._values.number(written + text)):
            yield from self._guesses(number + b",", self._number)

    def _guesses(self, text: bytes, odds: Odds) -> Iterator[Guess]:
        """The tokens of one guess. If the first is right, little but the spelling is in doubt."""
        for token in self._spell(text):
            yield Guess(token, odds.chance(), odds)
            odds = self._spelling

    def _spell(self, text: bytes) -> list[int]:
        """The tokens of its whole characters. Only those get the model's own spelling."""
        try:
            text.decode()
        except UnicodeDecodeError as error:
            text = text[: error.start]
        return self._tokens.spell(text) if text else []


def _evidence(matched: int) -> float:
    """The log-odds that a match of so many bytes adds. The odds grow as its square."""
    return 2 * math.log(matched / _EVEN_MATCH)


def _likely(guesses: Iterable[Guess], size: int, least: float) -> list[Guess]:
    draft, chance = [], 1.0
    for guess in islice(guesses, size):
        if (chance := chance * guess.chance) < least:
            break
        draft.append(guess)
    return draft
