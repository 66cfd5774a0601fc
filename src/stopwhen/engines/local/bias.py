"""The logits processor that runs before the grammar and the samplers."""

from __future__ import annotations

import math
import reprlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from stopwhen.engines.local.limits import MAX_BIAS_TEXT
from stopwhen.engines.local.runner import Logits, Tokenizer
from stopwhen.errors import RequestError
from stopwhen.threads import checkpoint


class Bias:
    """A logits processor for `logit_bias`, banned tokens and `repetition_penalty`.

    Attributes:
        banned: The tokens that can never be chosen.
    """

    def __init__(
        self,
        amounts: Mapping[int, float],
        penalty: float,
        tokenizer: Tokenizer,
        prompt: Sequence[int],
        banned: Collection[int],
    ) -> None:
        never = (token for token, amount in amounts.items() if amount == -math.inf)
        self.banned = {*banned, *tokenizer.suppressed_ids, *never}
        self._banned_ids = np.fromiter(self.banned, np.intp)
        self._never = np.full(len(self.banned), -np.inf, np.float32)  # Quicker than a scalar.
        self._ids = np.fromiter(amounts, np.intp)
        self._amounts = np.fromiter(amounts.values(), np.float32)
        self._penalty = penalty
        self._seen = np.zeros(len(tokenizer.pieces) if self._penalty != 1 else 0, bool)
        if self._penalty != 1:
            self._seen[list(prompt)] = True

    def apply(self, logits: Logits) -> None:
        if self._penalty != 1:
            ids = np.flatnonzero(self._seen)
            seen = logits[ids]
            with np.errstate(all="ignore"):
                penalised = np.where(seen > 0, seen / self._penalty, seen * self._penalty)
            logits[ids] = np.nan_to_num(penalised)
        if len(self._ids):
            logits[self._ids] += self._amounts
        self.ban(logits)

    def ban(self, logits: Logits) -> None:
        """Apply only the bans. Unlike the rest, they may be applied twice."""
        logits[self._banned_ids] = self._never

    def accept(self, token: int) -> None:
        if self._penalty != 1:
            self._seen[token] = True


def amounts_of(given: Any, tokenizer: Tokenizer) -> Mapping[int, float]:
    """What a `logit_bias`, of ids or of texts, adds to the logit of each token."""
    entries = given.items() if isinstance(given, Mapping) else given
    if sum(len(key) for key, _ in entries if isinstance(key, str)) > MAX_BIAS_TEXT:
        fault = f"its texts may have {MAX_BIAS_TEXT} characters in all (MAX_BIAS_TEXT)"
        raise RequestError(fault, param="logit_bias")
    amounts: dict[int, float] = defaultdict(float)
    for key, amount in entries:
        checkpoint()
        # The keys of a JSON object are strings, so there digits are an id rather than a text.
        if isinstance(given, Mapping) and isinstance(key, str) and _is_whole_number(key):
            key = int(key)
        if amount is True or abs(amount) > 1e30:
            raise RequestError(f"{amount} is not a bias; ban with false", param="logit_bias")
        tokens = tokenizer.encode(key, parse_special=False) if isinstance(key, str) else [key]
        for token in tokens:
            if type(token) is not int or not 0 <= token < len(tokenizer.pieces):
                raise RequestError(f"{reprlib.repr(token)} is not a token id", param="logit_bias")
            amounts[token] += -math.inf if amount is False else amount
    return amounts


def _is_whole_number(text: str) -> bool:
    return text.isascii() and text.removeprefix("-").isdigit() and len(text) < 20
