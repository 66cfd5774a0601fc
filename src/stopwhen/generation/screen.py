"""The operator's rule, applied to what a reply has beside the model's own text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from stopwhen.rules import Rule
from stopwhen.rules.watching.reader import Reader
from stopwhen.transcript import Logprob

_TOKENS_REMEMBERED = 4_096


class Screen:
    """Keeps the matches of a rule out of an echo, a forced start and the alternatives to tokens."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._allows = lru_cache(_TOKENS_REMEMBERED)(lambda token: self.cut(token) == token)

    def cut(self, text: str) -> str:
        """The text before the first match. Functions and expressions read only the reply."""
        reader = Reader(None, operators=self._rule)
        reader.push(text, (), None)
        reader.close("interrupted")
        while query := reader.advance():
            query.answer(False)
        return text[: reader.hit.cut] if reader.hit else text

    def filter(self, logprobs: Sequence[Logprob]) -> list[Logprob]:
        """The same tokens, less each alternative that is a match in itself."""
        return [
            replace(each, top=[other for other in each.top if self._allows(other.token)])
            for each in logprobs
        ]
