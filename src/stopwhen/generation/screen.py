"""The operator's rule, applied to what a reply has beside the model's own text."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from stopwhen.formats import CallDelta, Part
from stopwhen.rules import Rule, StoppedBy
from stopwhen.rules.watching.reader import Reader
from stopwhen.rules.watching.tree import compile_rule
from stopwhen.threads import checkpoint
from stopwhen.transcript import Logprob

_TOKENS_REMEMBERED = 4_096
_ESCAPES = re.compile(r'(?:\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})+')


class Screen:
    """Keeps the matches of a rule out of echoes, errors, calls and the alternatives to tokens."""

    def __init__(self, rule: Rule) -> None:
        self._rule = compile_rule(None, rule)
        self._allows = lru_cache(_TOKENS_REMEMBERED)(lambda token: self.cut(token) == token)

    def cut(self, text: str) -> str:
        """The text before the first match."""
        match = self._first_match(text)
        return text[: match.start] if match else text

    def match_in(self, deltas: Sequence[CallDelta]) -> StoppedBy | None:
        """A match in what a client will make of some calls: their names, and their strings."""
        texts: defaultdict[int, str] = defaultdict(str)
        for delta in deltas:
            texts[delta.index] += (delta.name + "\n" if delta.name else "") + delta.arguments
        for text in texts.values():
            unescaped = _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), text)
            if match := self._first_match(unescaped, "tool_call"):
                return match
        return None

    def filter(self, logprobs: Sequence[Logprob]) -> list[Logprob]:
        """The same tokens, less each alternative that is a match in itself."""
        return list(map(self._filtered, logprobs))

    def _filtered(self, token: Logprob) -> Logprob:
        checkpoint()
        top = [other for other in token.top if self._allows(other.token)]
        return token if len(top) == len(token.top) else replace(token, top=top)

    def _first_match(self, text: str, part: Part = "answer") -> StoppedBy | None:
        """Functions and expressions are not asked. They read only the reply, as it is written."""
        reader = Reader(self._rule, part=part)
        reader.push(text, (), None)
        reader.close("interrupted")
        while query := reader.advance():
            checkpoint()
            query.answer(False)
        return reader.stopped_by
