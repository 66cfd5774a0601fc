"""What can be asked about a parameter: its group, its schema, and when it changes nothing."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, get_type_hints

from pydantic import TypeAdapter

from stopwhen.params.kinds import ChatOnly, Neutral, Tunes
from stopwhen.params.model import GROUPS, Params

Note = TypeVar("Note")

_HINTS = get_type_hints(Params, include_extras=True)
NAMES = tuple(name for group in GROUPS.values() for name in group.__annotations__)


def _notes(name: str, kind: type[Note]) -> Iterator[Note]:
    return (note for note in getattr(_HINTS[name], "__metadata__", ()) if isinstance(note, kind))


def is_chat_only(name: str) -> bool:
    return any(_notes(name, ChatOnly))


def is_neutral(name: str, params: Mapping[str, Any]) -> bool:
    """Whether the reply would be the same if this parameter were not acted on."""
    return (
        name not in params
        or name == "passed_on"
        or any(params[name] == note.value for note in _notes(name, Neutral))
        or any(is_neutral(note.switch, params) for note in _notes(name, Tunes))
    )


@functools.cache
def schemas() -> dict[str, dict[str, Any]]:
    """The JSON Schema of each parameter, with its description."""
    found: dict[str, dict[str, Any]] = {}
    for group in GROUPS.values():
        schema = TypeAdapter(group).json_schema()
        for name, field in schema["properties"].items():
            inner = schema.get("$defs", {}).get(field.pop("$ref", "").rpartition("/")[2], {})
            found[name] = {**inner, **field, "title": name}
    return found
