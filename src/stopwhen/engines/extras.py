"""The fields of a server's reply that stopwhen does not act on, and passes to its client."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

#: The fields of a response that cannot hold anything that the model wrote.
LABELS = ("id", "created", "model", "system_fingerprint", "service_tier", "provider")
#: In a delta, these say what a thing is, and so are repeated rather than continued.
_REPEATED = frozenset({"type", "id", "format", "role", "name"})
#: The same for a call. The second is Gemini's signature, without which it refuses the next turn.
_CALL_LABELS = ("type", "extra_content")


@dataclass
class Extras:
    """A server's own fields, by where they stand in OpenAI's format.

    Attributes:
        response: Those beside `choices`, such as the `model` that answered.
        choice: Those beside the message, such as `content_filter_results`.
        message: Those beside its content, such as `annotations`. As with content, each is a delta.
        calls: Those of each tool call, by its index. These are deltas too.
        usage: The server's own `usage`, with such fields as `cost`.
        names: The server's names for the `content` and the `reasoning_content`.
    """

    response: Json = field(default_factory=dict)
    choice: Json = field(default_factory=dict)
    message: Json = field(default_factory=dict)
    calls: dict[int, Json] = field(default_factory=dict)
    usage: Json = field(default_factory=dict)
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def reasoning_tokens(self) -> int:
        """The server's count, which includes thinking that it did not show."""
        match self.usage:
            case {"completion_tokens_details": {"reasoning_tokens": int(count)}}:
                return max(count, 0)
        return 0

    def without_text(self) -> Extras:
        """Only what is known to hold none of the model's text, which no rule has read here."""
        return Extras(
            response={name: self.response[name] for name in LABELS if name in self.response},
            calls={
                index: labels
                for index, fields in self.calls.items()
                if (labels := {name: fields[name] for name in _CALL_LABELS if name in fields})
            },
            usage=self.usage,
            names=self.names,
        )


def join_extras(parts: Iterable[Extras | None]) -> Extras | None:
    """Put together the extras of one choice, in order. None if it has none."""
    given = [part for part in parts if part]
    if len(given) < 2:
        return given[0] if given else None
    whole = Extras()
    for part in given:
        whole.response |= part.response
        whole.choice |= part.choice
        whole.names |= part.names
        whole.usage = add_usage(whole.usage, part.usage)
    whole.message = _joined([part.message for part in given])
    for index in {index for part in given for index in part.calls}:
        whole.calls[index] = _joined([part.calls.get(index) for part in given])
    return whole


def add_usage(first: Mapping[str, Any], second: Mapping[str, Any]) -> Json:
    """The usage of two requests to a server together."""
    total = {**first, **second}
    for name in first.keys() & second.keys():
        one, other = first[name], second[name]
        if isinstance(one, dict) and isinstance(other, dict):
            total[name] = add_usage(one, other)
        elif {type(one), type(other)} <= {int, float}:
            total[name] = one + other
    return total


def _joined(deltas: list[Any], name: str = "") -> Any:
    """The value that some deltas add up to. Texts and lists go on; anything else is replaced."""
    deltas = [delta for delta in deltas if delta is not None]
    kinds = set(map(type, deltas))
    if kinds == {str} and name not in _REPEATED:
        return "".join(deltas)
    if kinds == {dict}:
        fields: dict[str, list[Any]] = {}
        for delta in deltas:
            for key, value in delta.items():
                fields.setdefault(key, []).append(value)
        return {key: _joined(values, key) for key, values in fields.items()}
    if kinds == {list}:
        entries: list[list[Any]] = []
        for entry in (entry for delta in deltas for entry in delta):
            if entries and _continues(entries[-1][-1], entry):
                entries[-1].append(entry)
            else:
                entries.append([entry])
        return [_joined(each) if len(each) > 1 else each[0] for each in entries]
    return deltas[-1] if deltas else None


def _continues(last: object, entry: object) -> bool:
    """Whether an entry of a list is more of the last one, as in OpenRouter's and LiteLLM's."""
    if not (isinstance(last, dict) and isinstance(entry, dict)):
        return False
    if last.get("type") != entry.get("type") or last.get("signature") or "data" in entry:
        return False
    return last.get("index") == entry.get("index") and ("index" in entry or "thinking" in entry)
