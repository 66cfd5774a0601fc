"""A reply as blocks of thinking, text and calls, one after another, as the newer APIs have it."""

from __future__ import annotations

import json
import math
import re
import secrets
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from pydantic_core import from_json

from stopwhen.engines.extras import Extras
from stopwhen.errors import StopwhenError, unsupported
from stopwhen.generation.replies import Chunk, Usage
from stopwhen.server.request import PlannedRequest
from stopwhen.server.wire.base import Json, Wire, ending
from stopwhen.server.wire.translation import Translation, signature_of
from stopwhen.transcript import Logprob

Kind = Literal["thinking", "text", "call"]

_ABOUT_EFFORT = re.compile(r"think|reasoning.?effort", re.IGNORECASE)


@dataclass
class Block:
    """A stretch of one kind of output.

    Attributes:
        pieces: Its text, or a call's arguments, as they came.
        is_whole: Whether it is known to have ended as the model meant it to.
        signature: The fields that a server wants back with this call.
    """

    kind: Kind
    index: int
    pieces: list[str] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    is_whole: bool = False
    key: str = field(default_factory=lambda: secrets.token_hex(12))
    call_id: str = ""
    name: str = ""
    signature: Json = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def arguments(self) -> Json:
        """A call's arguments, or as much of them as was written."""
        if (arguments := _parsed(self.text)) is None:
            with suppress(ValueError, TypeError):
                begun = from_json(self.text, allow_inf_nan=False, allow_partial=True)
                arguments = _parsed(json.dumps(begun))
        return arguments if isinstance(arguments, dict) else {}


class BlockWire(Wire):
    """A wire format with one reply, in which each block is closed before the next is opened.

    A server may send the pieces of several calls in turn, so a block that begins while a call is
    unfinished waits for the end of the reply.
    """

    chat = True

    def __init__(self, request: PlannedRequest, given: Translation) -> None:
        super().__init__(request)
        if request.continuous_usage:
            fault = "this API reports usage at the end"
            raise unsupported("stream_options.continuous_usage_stats", fault)
        self.model = request.model
        self.blocks: list[Block] = []
        self.last = Chunk()
        self._effort_is_advice = given.effort_is_advice
        self._calls: dict[int, Block] = {}
        self._signatures: defaultdict[int, Json] = defaultdict(dict)
        self._was_refused = False
        self._token_ids: list[int] = []
        self._unplaced: list[Logprob] = []
        self._has_begun = False
        # The first block that is not closed, and its pieces and logprobs that have been sent.
        self._current = 0
        self._sent: tuple[int, int] | None = None

    @abstractmethod
    def reply(self, usage: Usage) -> Json:
        """The whole reply."""

    @abstractmethod
    def begin(self) -> Iterable[Json]: ...

    @abstractmethod
    def open(self, block: Block) -> Iterable[Json]: ...

    @abstractmethod
    def extend(self, block: Block, text: str, logprobs: Sequence[Logprob]) -> Iterable[Json]: ...

    @abstractmethod
    def close(self, block: Block) -> Iterable[Json]: ...

    @abstractmethod
    def end(self, usage: Usage) -> Iterable[Json]: ...

    def ask_less(self, refusal: StopwhenError) -> bool:
        is_about_effort = refusal.status in (400, 422) and _ABOUT_EFFORT.search(str(refusal))
        if not (self._effort_is_advice and is_about_effort):
            return False
        (plan,) = self.request.plans
        params = plan.params.copy()
        params.pop("reasoning_effort", None)
        self.request = replace(self.request, plans=[replace(plan, params=params)], params=params)
        return True

    def whole(self, chunks: Sequence[Chunk], usage: Usage) -> Json:
        for chunk in chunks:
            if chunk.index == 0:  # The others are the samples that a vote's winner beat.
                self._add(chunk)
        return self.reply(usage)

    def events(self, chunk: Chunk) -> Iterator[Json]:
        self._add(chunk)
        yield from self.begun()
        while self._current < len(self.blocks):
            block, is_over = self.blocks[self._current], bool(self.last.finish_reason)
            if block.kind == "call" and not (block.name or is_over):
                return
            yield from self._unsent(block)
            if not (block.is_whole or is_over):
                return
            yield from self.close(block)
            self._current, self._sent = self._current + 1, None

    def last_events(self, usage: Usage) -> Iterable[Json]:
        return self.end(usage)

    def begun(self) -> Iterable[Json]:
        """The first events, once. They wait for a chunk, which tells of the model and prompt."""
        has_begun, self._has_begun = self._has_begun, True
        return () if has_begun else self.begin()

    def own_fields(self) -> Json:
        """What stopwhen adds to the API's reply."""
        ids = {"token_ids": self._token_ids} if self.has_token_ids else {}
        return ending(self.last) | ids

    def _unsent(self, block: Block) -> Iterator[Json]:
        if self._sent is None:
            yield from self.open(block)
        pieces, logprobs = self._sent or (0, 0)
        self._sent = len(block.pieces), len(block.logprobs)
        if text := "".join(block.pieces[pieces:]):
            yield from self.extend(block, text, block.logprobs[logprobs:])

    def _add(self, chunk: Chunk) -> None:
        if chunk.extras:
            self._add_extras(chunk.extras)
        self._token_ids += chunk.token_ids
        self._unplaced += chunk.logprobs
        if chunk.reasoning:
            self._latest("thinking").pieces.append(chunk.reasoning)
        if chunk.text:
            block = self._latest("text")
            block.pieces.append(chunk.text)
            block.logprobs += _spelling(chunk.text, self._unplaced)
        if chunk.reasoning or chunk.text or chunk.tool_calls:
            self._unplaced = []
        for delta in chunk.tool_calls:
            if delta.index not in self._calls:
                self._calls[delta.index] = self._append("call")
                self._calls[delta.index].signature = self._signatures[delta.index]
            call = self._calls[delta.index]
            call.call_id = call.call_id or delta.id or f"call_{call.key}"
            call.name += delta.name or ""
            call.pieces.append(delta.arguments)
        if chunk.finish_reason:
            self._finish(chunk)

    def _add_extras(self, extras: Extras) -> None:
        """Of a server's own fields, take those that these APIs have a place for."""
        self.model = extras.response.get("model") or self.model
        for index, fields in extras.calls.items():
            self._signatures[index] |= signature_of(fields)
        self._was_refused |= "refusal" in extras.names.get("content", ())

    def _finish(self, last: Chunk) -> None:
        if self._was_refused:
            last = replace(last, finish_reason="content_filter")
        elif last.finish_reason == "tool_calls" and not self._calls:
            last = replace(last, finish_reason="stop")
        self.last = last
        was_cut = last.finish_reason in ("length", "content_filter")
        if all(block.kind == "thinking" for block in self.blocks):
            self._append("text")  # Clients look for an answer, even an empty one.
            for block in self.blocks[-2:-1]:
                block.is_whole = not was_cut
        for block in self.blocks:
            if block.kind == "call":
                if last.finish_reason == "tool_calls" and not block.text:
                    block.pieces.append("{}")
                block.is_whole = _parsed(block.text) is not None
            elif block is self.blocks[-1]:
                block.is_whole = not was_cut

    def _latest(self, kind: Kind) -> Block:
        is_open = self.blocks and self.blocks[-1].kind == kind
        return self.blocks[-1] if is_open else self._append(kind)

    def _append(self, kind: Kind) -> Block:
        for before in self.blocks[-1:]:
            before.is_whole = before.kind != "call" or _parsed(before.text) is not None
        self.blocks.append(Block(kind, len(self.blocks)))
        return self.blocks[-1]


def _spelling(text: str, logprobs: list[Logprob]) -> list[Logprob]:
    """The last tokens, which spell a text. Those before them were markup."""
    left, first = len(text.encode(errors="replace")), len(logprobs)
    while left > 0 and first:
        first -= 1
        left -= len(logprobs[first].bytes)
    return logprobs[first:]


def _parsed(text: str) -> object:
    """Whole JSON, as a model writes it, or else None. NaN and 1e999 cannot be sent, so are null."""
    try:
        return json.loads(text, strict=False, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError):
        return None


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None
