"""Chooses `max_tokens` for servers that default it to 16, or refuse more than the context holds."""

from __future__ import annotations

import re
from typing import Any

from stopwhen.engines.protocol import Request
from stopwhen.engines.remote.faults import CONTEXT_EXCEEDED, optional_route
from stopwhen.engines.remote.payload import Payload
from stopwhen.engines.remote.server import Server
from stopwhen.errors import StopwhenError

#: What is asked for first, from a server that does not tell its context.
_FIRST_GUESS = 2**15
_CONTEXT = re.compile(r"maximum context length is (\d{1,9})")
_PROMPT = re.compile(r"(\d{1,9}) (?:tokens from the input|in your prompt|in the messages)")
_ABOUT_LENGTH = re.compile(r"max_(new_|completion_)?tokens")


class MaxTokens:
    """Chooses the length to ask for, and corrects it when the server refuses."""

    def __init__(self, server: Server, request: Request, payload: Payload) -> None:
        self._server = server
        self._prompt: Any = payload.body.get("prompt")
        self._chat = self._prompt is None
        self._counts = server.dialect.open_end == "counted"
        self._model = payload.body.get("model", "")
        exact = payload.unwanted.tokens_left
        self._asked = request.params.get("max_tokens") if exact is None else exact + 1
        self._guessing = False

    @property
    def fields(self) -> dict[str, int]:
        return {} if self._asked is None else {"max_tokens": self._asked}

    async def choose(self) -> None:
        open_end = self._server.dialect.open_end
        if self._asked is not None or self._chat or open_end == "default":
            return
        self._asked = await self._counted_room()
        if self._asked is None:
            self._asked = self._server.context(self._model) or _FIRST_GUESS
            self._guessing = True

    async def correct(self, error: StopwhenError) -> bool:
        """Whether the refusal was of the length, and there is now another to try."""
        if self._asked is None or error.status not in (400, 422):
            return False
        if error.code != CONTEXT_EXCEEDED and not _ABOUT_LENGTH.search(error.message):
            return False
        if error.code == CONTEXT_EXCEEDED and self._chat and self._counts:
            self._asked = None  # The reply cannot get that far, and by default fills the context.
            return True
        room = await self._counted_room() or _stated_room(error.message)
        if room is None and self._guessing:
            room = self._asked // 2
        if room is None or not 0 < room < self._asked:
            return False
        self._asked = room
        return True

    async def _counted_room(self) -> int | None:
        """What the prompt leaves of the context. If nothing, 1, which the server will refuse."""
        prompt, context = self._prompt, self._server.context(self._model)
        if self._counts and context and not self._chat:
            with optional_route():
                if isinstance(prompt, str):
                    prompt = await self._server.tokenize(prompt, self._model, add_special=True)
                return max(context - len(prompt), 1)
        return None


def _stated_room(message: str) -> int | None:
    context, prompt = _CONTEXT.search(message), _PROMPT.search(message)
    return int(context[1]) - int(prompt[1]) if context and prompt else None
