"""A request of another API, as it is turned into the body of a chat."""

from __future__ import annotations

import base64
import re
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from stopwhen.engines import Engine
from stopwhen.errors import RequestError, StopwhenError, unsupported
from stopwhen.params.limits import MAX_MESSAGES
from stopwhen.server.wire.base import Json
from stopwhen.threads import checkpoint

_PACKED = "stopwhen:"
_STEP = re.compile(r"[.\[]")


@dataclass
class Turn:
    """One message of the chat, which may be made from several items or blocks.

    Attributes:
        origin: Where the client wrote the first of them.
        parts: Its content, in the chat route's form.
        answers: The id of the call whose result it is.
    """

    role: str
    origin: str
    parts: list[Json] = field(default_factory=list)
    thinking: list[str] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)
    answers: str | None = None

    def message(self, between_texts: str) -> Json:
        message: Json = {"role": self.role, "content": self.parts}
        if all(part["type"] == "text" for part in self.parts):  # Every server takes a string.
            message["content"] = between_texts.join(part["text"] for part in self.parts)
        optional = {
            "reasoning_content": "\n\n".join(filter(None, self.thinking)),
            "tool_calls": self.calls,
            "tool_call_id": self.answers,
        }
        return message | {name: value for name, value in optional.items() if value}


class Translation:
    """The body of a chat in the making, which remembers where the client wrote each part.

    Attributes:
        fields: At first the client's own. Whatever is not taken out is a parameter of the chat.
        effort_is_advice: Whether `reasoning_effort` may be left out for a server that refuses it.
    """

    def __init__(self, body: Json, engine: Engine, *, history: str) -> None:
        self.fields = {name: value for name, value in body.items() if value is not None}
        self.engine = engine
        self.effort_is_advice = False
        self._turns: list[Turn] = []
        self._attachments: list[Turn] = []
        self._origins = {"messages": history}

    def take(self, name: str, default: Any = None) -> Any:
        return self.fields.pop(name, default)

    def discard(self, *names: str) -> None:
        for name in names:
            self.take(name)

    def put(self, name: str, value: object, origin: str) -> None:
        """Set a parameter from the API's own field for it, unless that is null."""
        if value is not None:
            if self.fields.setdefault(name, value) != value:
                raise RequestError(f"disagrees with {name}; give only one", param=origin)
            self._origins[name] = origin

    def rename(self, theirs: str, ours: str) -> None:
        self.put(ours, self.take(theirs), theirs)

    def ask_effort(self, value: object, origin: str) -> None:
        """Set the effort of thinking, if the model has such a setting. Agents ask it of all."""
        name, template = "reasoning_effort", self.engine.template
        has_it = name in template.source if template else name in self.engine.supports
        if (has_it or (template and value == "none")) and name not in self.fields:
            self.put(name, value, origin)
            self.effort_is_advice = value is not None

    def offer(self, name: str, about: Json, schema: object, origin: str, schema_at: str) -> None:
        """Add a function to the tools, with the `description` and `strict` that `about` has."""
        tools = self.fields.setdefault("tools", [])
        function = {"name": name, "description": about.get("description"), "parameters": schema}
        function["strict"] = about.get("strict") or None
        place = f"tools[{len(tools)}]"
        self._origins |= {place: origin, f"{place}.function": origin}
        self._origins[f"{place}.function.parameters"] = f"{origin}.{schema_at}"
        given = {key: value for key, value in function.items() if value is not None}
        tools.append({"type": "function", "function": given})

    def turn(self, role: str, origin: str) -> Turn:
        """The message to add to. Templates expect one message where a side goes on speaking."""
        self._turns += self._attachments
        self._attachments = []
        is_under_way = self._turns and self._turns[-1].role != "system"
        if role == "system" and is_under_way and not self.engine.template:
            role = "user"  # Many servers' templates take a system message only at the start.
        if not self._turns or self._turns[-1].role != role:
            self._turns.append(Turn(role, origin))
        return self._turns[-1]

    def call(self, call_id: str, name: str, arguments: str, item: Json, origin: str) -> None:
        function = {"name": name, "arguments": arguments}
        call = {"id": call_id, "type": "function", "function": function}
        self.turn("assistant", origin).calls.append(call | signature_of(item))

    def result(self, call_id: str, parts: Sequence[Json], origin: str) -> None:
        """Add what a tool returned. In a chat that is text, so pictures follow as the user's."""
        texts = [part for part in parts if part["type"] == "text"]
        self._turns.append(Turn("tool", origin, texts, answers=call_id))
        if others := [part for part in parts if part["type"] != "text"]:
            self._attachments = self._attachments or [Turn("user", origin)]
            self._attachments[0].parts += others

    def body(self) -> Json:
        """The finished body."""
        if self.fields.get("n", 1) != 1 and self.fields.get("vote", False) is False:
            fault = "this API has one reply; give vote too, or use /v1/chat/completions"
            raise unsupported("n", fault)
        turns = self._turns + self._attachments
        for index, turn in enumerate(turns):
            self._origins[f"messages[{index}]"] = turn.origin
        messages = [turn.message("\n") for turn in turns]
        if turns and turns[-1].role == "assistant":  # A prefill is one stretch of text.
            messages[-1] = turns[-1].message("")
        return self.fields | {"messages": messages}

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Make an error name the field that the client wrote, rather than the chat's."""
        try:
            yield
        except StopwhenError as error:
            error.param = error.param and self._origin(error.param)
            raise

    def _origin(self, param: str) -> str:
        for end in reversed([*(step.start() for step in _STEP.finditer(param)), len(param)]):
            if origin := self._origins.get(param[:end]):
                # A message was put together from several places, so what is inside it has moved.
                return origin if param.startswith("messages[") else origin + param[end:]
        return param


def entries(given: object, where: str) -> Iterator[tuple[Json, str]]:
    """Each object of a list that may be null, with its place."""
    if not isinstance(given, list | None):
        raise RequestError("must be a list", param=where)
    # One message of the chat can take several: its thinking, its text and its calls.
    if len(given or ()) > 4 * MAX_MESSAGES:
        fault = f"may have {4 * MAX_MESSAGES} entries, which is four times MAX_MESSAGES"
        raise RequestError(fault, param=where)
    for index, entry in enumerate(given or ()):
        checkpoint()
        if not isinstance(entry, dict):
            raise RequestError("must be an object", param=f"{where}[{index}]")
        yield entry, f"{where}[{index}]"


def options(given: object, where: str, *known: str) -> Json:
    """An object that may be null, without its nulls. It may have only the `known` fields."""
    if not isinstance(given, dict | None):
        raise RequestError("must be an object", param=where)
    found = {name: value for name, value in (given or {}).items() if value is not None}
    for name in found.keys() - known:
        raise unsupported(f"{where}.{name[:100]}", "is not supported; leave it out")
    return found


def unreadable(entry: Json, where: str, forms: dict[str, str]) -> RequestError:
    """The error for an entry that fits none of `forms`, which says what each type needs."""
    kind = entry.get("type")
    if isinstance(kind, str) and kind in forms:
        return RequestError(f"needs {forms[kind]}", param=where)
    fault = f"{reprlib.repr(kind)} is not supported here; use {', '.join(forms)}"
    return RequestError(fault, param=f"{where}.type")


def hosted(tool: Json, where: str, remedy: str) -> RequestError:
    kind = reprlib.repr(tool.get("type"))
    return unsupported(where, f"this server has no built-in tools such as {kind}; {remedy}")


def signature_of(call: Json) -> Json:
    """The field in which Gemini signs a call. It refuses the next turn without it."""
    return {"extra_content": call["extra_content"]} if call.get("extra_content") else {}


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def pack(thinking: str) -> str:
    """Thinking as the opaque string that a client sends back. It is encoded, not encrypted."""
    return _PACKED + base64.b64encode(thinking.encode(errors="replace")).decode()


def unpack(packed: object) -> str:
    """The thinking in such a string. Another server's has none that can be read."""
    if isinstance(packed, str) and packed.startswith(_PACKED):
        with suppress(ValueError):
            return base64.b64decode(packed.removeprefix(_PACKED)).decode()
    return ""
