"""Gathers, from what is left of a server's chunks once they are read, the extras to pass on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stopwhen.engines.extras import LABELS, Extras, Json, join_extras
from stopwhen.engines.protocol import Request
from stopwhen.engines.remote.dialects import Dialect
from stopwhen.formats import CallDelta

#: Numbers below this can be added up, over all of a process's replies, and still be a float.
LARGEST = 1e100


class Leftovers:
    """The extras of one stream. A field that every chunk repeats is passed on once.

    Attributes:
        response, choice: What was left of the latest chunk, and of its choice.
        blank_message: What was left of the latest delta that had nothing to add.
        pending: The extras that no step has taken yet.
        usage, timings: The latest, which go with the last step.
    """

    def __init__(self, request: Request, dialect: Dialect) -> None:
        self.response: Json = {}
        self.choice: Json = {}
        self.blank_message: Json = {}
        self.has_thinking = False
        self.pending: list[Extras] = []
        self.usage: Json = {}
        self.timings: Json = {}
        self._keeps_our_name = not dialect.is_opaque
        # Our own fields are made here, and the prompt's ids come only because we ask for ids.
        self._settled = {"index", "stopped_by", "recoveries", "thinking_closed", "actions"}
        if not request.params.get("return_token_ids"):
            self._settled.add("prompt_token_ids")

    def note_response(self, left: Json) -> None:
        new = self._new(left, self.response)
        # Azure leaves them blank in its first chunk.
        new = {name: value for name, value in new.items() if value or name not in LABELS}
        self._settled.update(new.keys() & LABELS)
        self.response = left
        if new:
            self.pending.append(Extras(response=new))

    def note_choice(self, left: Json) -> None:
        if new := self._new(left, self.choice):
            self.pending.append(Extras(choice=new))
        self.choice = left

    def note_message(self, left: Json) -> None:
        # Of the fields that are null, only OpenAI's own is one that clients look for.
        message = {
            name: each for name, each in left.items() if each is not None or name == "refusal"
        }
        message.pop("role", None)
        if not any(message.values()):
            self.blank_message = left
        if message:
            self.pending.append(Extras(message=finite(message)))

    def note_calls(self, calls: Sequence[CallDelta], left: Sequence[Json]) -> None:
        for call, fields in zip(calls, left, strict=True):
            if fields:
                self.pending.append(Extras(calls={call.index: finite(fields)}))

    def note_thinking(self, *, usual: bool, newer: bool) -> None:
        """Note which of `reasoning_content` and the newer `reasoning` the server writes."""
        self.has_thinking = True
        names = ("reasoning_content",) * (usual or self._keeps_our_name) + ("reasoning",) * newer
        self.pending.append(Extras(names={"reasoning_content": names}))

    def note_refusal(self) -> None:
        self.pending.append(Extras(names={"content": ("refusal",)}))

    def take(self) -> Extras | None:
        pending, self.pending = self.pending, []
        return join_extras(pending)

    def take_last(self) -> Extras | None:
        response = {"timings": self.timings} if self.timings else {}
        self.pending.append(Extras(response=finite(response), usage=finite(self.usage)))
        return self.take()

    def _new(self, left: Json, before: Json) -> Json:
        return {
            name: finite(value)
            for name, value in left.items()
            if name not in self._settled and (name not in before or before[name] != value)
        }


def finite(value: Any) -> Any:
    """With null for NaN and infinity, which JSON does not have, and what could add up to them."""
    if isinstance(value, dict):
        return {name: finite(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(finite, value))
    return None if isinstance(value, int | float) and not abs(value) < LARGEST else value
