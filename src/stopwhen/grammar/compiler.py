"""Grammars and forced starts, compiled for one vocabulary."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from functools import partial

from stopwhen.errors import RequestError
from stopwhen.grammar import layout
from stopwhen.grammar.cache import Cache
from stopwhen.grammar.constraint import Constraint
from stopwhen.grammar.following import Follower
from stopwhen.grammar.limits import MAX_CACHED_GRAMMARS
from stopwhen.grammar.meter import Meter
from stopwhen.grammar.parser import Parser
from stopwhen.grammar.translation import Translation
from stopwhen.grammar.turns import large_grammar_turn
from stopwhen.grammar.validation import located, schemas_in
from stopwhen.grammar.values import Choice, Gbnf, Grammar, Regex
from stopwhen.grammar.vocabulary import Tokens, Vocabulary

__all__ = ["Compiler", "Constraint", "Vocabulary"]

# A word that a single token could spell is seldom in more pieces than this.
_HEALED_TOKENS = 4


class Compiler:
    """Makes constraints. Thread-safe, and free until it is used. Call it off the step loop.

    Attributes:
        tokens: The vocabulary, indexed by text.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.tokens = Tokens(vocabulary)
        self._compiled = Cache[Parser](MAX_CACHED_GRAMMARS)
        self._follower = Follower()
        self._lock = threading.Lock()

    def warm_up(self) -> None:
        """Index the vocabulary now. That holds the GIL, for up to a second if it is large."""
        with self._lock:
            self.tokens.for_llguidance  # noqa: B018 - built once, however many ask at once
            self.tokens.starting_with(b"\0")

    def heal(self, tokens: Sequence[int], limit: int) -> tuple[list[int], bytes]:
        """Take back the end of a prompt, where a longer token could span the boundary.

        A model that has read "is" and " " expects anything but a word, since " Paris" would have
        been one token. Without the " " it is free to write that token.

        Returns:
            The tokens to keep, and the text of the others (at most `limit`), which is `owed`.
        """
        kept, owed = len(tokens), b""
        tail = b""
        for position in reversed(range(len(tokens))[-_HEALED_TOKENS:]):
            if len(tokens) - position > limit or tokens[position] in self.tokens.markup_ids:
                break
            tail = self.tokens.pieces[tokens[position]] + tail
            if not tail or 0x80 <= tail[0] < 0xC0:
                continue  # inside a character
            longer = self.tokens.starting_with(tail)[-1:]
            if len(longer) and self.tokens.pieces[longer[0]] != tail:
                kept, owed = position, tail
        return list(tokens[:kept]), owed

    def constrain(
        self, grammar: Grammar | None, *, start: bytes = b"", owed: bytes = b""
    ) -> Constraint | None:
        """A fresh constraint for one reply, or None if there is nothing to constrain.

        Args:
            start: The reply so far, which the grammar has to produce.
            owed: Healed text, which the next tokens spell again. It ends where `start` ends, and
                may begin before it.
        """
        if grammar is None:
            return Constraint(self.tokens, None, owed) if owed else None
        lead = owed[: max(len(owed) - len(start), 0)]
        text, has_json = lead + start, any(schemas_in(grammar))
        settled = text[: len(text) - len(owed)]
        follow = partial(self._follower.follow, meter=Meter("MAX_FOLLOW_SECONDS", grammar.param))
        furthest = 0
        for habits in _layouts(grammar, start):
            fresh = self._compiled.get(
                (grammar, lead, habits), partial(self._compile, grammar, lead.decode(), habits)
            )
            parser, reached = follow(fresh, settled)
            if reached == len(settled) and (not owed or follow(parser, owed)[1] == len(owed)):
                return Constraint(self.tokens, parser, owed, has_json=has_json)
            if owed:  # It may begin inside what the grammar reads as one token.
                parser, reached = follow(fresh, text)
                if reached == len(text):
                    replay = self.tokens.spell(owed)
                    return Constraint(self.tokens, parser, owed, replay, has_json=has_json)
            furthest = max(furthest, reached - len(lead))
        fits, rest = (
            start[:furthest].decode(errors="ignore"),
            start[furthest:].decode(errors="ignore"),
        )
        place = f"after {fits[-40:]!r}" if fits else "at the beginning"
        raise RequestError(
            f"{grammar.param} cannot produce this start: {rest[:40]!r} does not fit {place}",
            param="start",
        )

    def _compile(self, grammar: Grammar, lead: str, habits: layout.Habits | None) -> Parser:
        self.warm_up()
        with large_grammar_turn() as on_read:
            translation = Translation(self.tokens.split_at_controls, habits, on_read)
            root = translation.graph(grammar, lead)
            try:
                return Parser(root, translation.terminals, self.tokens, grammar.param)
            except RequestError as error:
                problem = error.message
        raise located(problem, grammar)


def _layouts(grammar: Grammar, start: bytes) -> Iterator[layout.Habits | None]:
    """The layouts of JSON to try a start in, tightest first."""
    yield None
    if start and not isinstance(grammar, Gbnf | Regex | Choice):
        yield from layout.habits(start.decode(errors="ignore"))
