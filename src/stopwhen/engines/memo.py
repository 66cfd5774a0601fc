"""The work that an engine does once for all the choices of a prompt."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from stopwhen.errors import RequestError
from stopwhen.grammar.cache import Cache

Value = TypeVar("Value")

#: Values that are kept. Those that every request uses are never the oldest.
_SIZE = 16


class Memo:
    """Links the requests of one prompt's choices, a vote's samples, and their retries and inserts.

    They have the same `prompt`, `named` and `logit_bias`. What it keeps is freed with them.

    Attributes:
        turn: Held while one of them is set up, so that together they take a single thread.
    """

    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self._made = Cache[Any](_SIZE)

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """What `make` gave the first time, which is not to be changed, or its refusal."""

        def outcome() -> Value | RequestError:
            try:
                return make()
            except RequestError as refusal:
                return copy.copy(refusal)  # A copy has no traceback, which would keep the request.

        made: Value | RequestError = self._made.get(key, outcome)
        if isinstance(made, RequestError):
            raise copy.copy(made)
        return made
