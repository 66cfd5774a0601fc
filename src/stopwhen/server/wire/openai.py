"""The envelope of OpenAI's chat and completions routes."""

from __future__ import annotations

import secrets
import time
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial
from json.encoder import encode_basestring_ascii
from typing import ClassVar

from stopwhen.engines.extras import LABELS, add_usage
from stopwhen.generation.replies import Choice, Chunk, Usage, join
from stopwhen.server.request import PlannedRequest
from stopwhen.server.wire.base import Json, Wire, encode, ending, frame


class OpenAiWire(Wire):
    """The envelope of OpenAI's two routes. A remote server's extras go back where they stood.

    Attributes:
        names: That server's names for the fields of a message, where they are not ours.
    """

    keeps_all = False
    terminator = b"data: [DONE]\n\n"
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    event_object: ClassVar[str]

    def __init__(self, request: PlannedRequest) -> None:
        super().__init__(request)
        self.names: dict[str, tuple[str, ...]] = {}
        self._head = {
            "id": f"{self.id_prefix}-{request.id}",
            "object": self.event_object,
            "created": int(time.time()),
            "model": request.model,
            **({"usage": None} if request.include_usage and self.chat else {}),
        }
        self._is_labelled = False
        self._server_usage: Json = {}

    @abstractmethod
    def content(self, part: Choice | Chunk) -> Json:
        """The fields of a choice that differ between the routes."""

    def whole(self, chunks: Sequence[Chunk], usage: Usage) -> Json:
        choices, beside = join(chunks), Json()
        for choice in reversed(choices):
            beside |= self._beside(choice)
        return {
            **self._head,
            **beside,
            "object": self.whole_object,
            "choices": [partial(self._choice, choice) for choice in choices],
            "usage": self._usage(usage),
        }

    def events(self, chunk: Chunk) -> Iterable[Json]:
        beside = self._beside(chunk)
        labels = {name: beside.pop(name) for name in LABELS if name in beside}
        if not self._is_labelled:  # Clients expect every event of a stream to have the same id.
            self._head |= labels
            self._is_labelled = True
        return (labels | self.event(self._choice(chunk)) | beside,)

    def event(self, *choices: Json) -> Json:
        return {**self._head, "choices": choices}

    def progress_events(self, usage: Usage) -> Iterable[Json]:
        self._is_labelled = True
        return [self.event() | {"usage": usage.to_json()}]

    def last_events(self, usage: Usage) -> Iterable[Json]:
        return [self.event() | {"usage": self._usage(usage)}] if self.request.include_usage else []

    def _beside(self, part: Choice | Chunk) -> Json:
        """Take note of a part's extras, and return the fields that go beside the choices."""
        beside = {"vote": part.vote.to_json()} if part.vote else {}
        if extras := part.extras:
            self.names |= extras.names
            self._server_usage = add_usage(self._server_usage, extras.usage)
            return extras.response | beside
        return beside

    def _choice(self, part: Choice | Chunk) -> Json:
        choice = {"index": part.index, **self.content(part), "finish_reason": part.finish_reason}
        if self.has_token_ids:
            choice["token_ids"] = part.token_ids
        choice |= ending(part)
        return part.extras.choice | choice if part.extras else choice

    def _usage(self, usage: Usage) -> Json:
        """Our counts, over whatever else the server has reported."""
        ours, theirs = usage.to_json(), self._server_usage
        for name in ("prompt_tokens_details", "completion_tokens_details"):
            if isinstance(theirs.get(name), dict):
                ours[name] = theirs[name] | ours[name]
        match theirs:  # Gemini and xAI count hidden thinking in the total alone.
            case {"prompt_tokens": int(a), "completion_tokens": int(b), "total_tokens": int(total)}:
                ours["total_tokens"] += max(total - a - b, 0) if min(a, b) >= 0 else 0
        return theirs | ours


class Framer:
    """Encodes chunks as events. Most differ in their text alone, so the rest is encoded once."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._uniform = isinstance(wire, OpenAiWire) and not (
            wire.has_logprobs or wire.has_token_ids
        )
        self._around_text: dict[int, list[bytes]] = {}
        self._around_thought: dict[int, list[bytes]] = {}

    def frame(self, chunks: Sequence[Chunk], usage: Usage | None) -> bytes:
        """All their events, of which the last has the `usage` so far, if that is given."""
        if usage:
            events = [event for chunk in chunks for event in self._wire.events(chunk)]
            for last in events[-1:]:
                last["usage"] = usage.to_json()
            return frame(events)
        return b"".join([self.plain(chunk) or self._in_full(chunk) for chunk in chunks])

    def plain(self, chunk: Chunk) -> bytes | None:
        """The event for only text or only thinking. None until one like it has been encoded."""
        text, thought = chunk.text, chunk.reasoning
        around = (self._around_thought if thought else self._around_text).get(chunk.index)
        more = chunk.finish_reason or chunk.tool_calls or chunk.extras or (text and thought)
        if around and (text or thought) and not more:
            return encode_basestring_ascii(text or thought).encode().join(around)
        return None

    def _in_full(self, chunk: Chunk) -> bytes:
        events, index = frame(self._wire.events(chunk)), chunk.index
        if chunk.extras and chunk.extras.names:
            self._around_text.clear()
            self._around_thought.clear()
        known = self._around_thought if chunk.reasoning else self._around_text
        if self._uniform and index not in known and not chunk.finish_reason:
            blank = secrets.token_hex()
            sample = Chunk(index, reasoning=blank) if chunk.reasoning else Chunk(index, blank)
            known[index] = frame(self._wire.events(sample)).split(encode(blank).encode())
        return events
