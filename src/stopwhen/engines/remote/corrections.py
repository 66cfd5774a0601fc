"""Takes out of a request the fields of stopwhen's that a strict server has refused.

A client sends our replies back as its history, so the fields of those count as ours.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from stopwhen.errors import StopwhenError

#: What each field becomes once it is refused. None leaves it out.
_IN_BODY = {"max_tokens": "max_completion_tokens", "stream_options": None}
_IN_MESSAGES = {"reasoning_content": "reasoning", "reasoning": None, "refusal": None}

_NOT_TAKEN = re.compile(
    r"unsupported|not supported|not permitted|not allowed|unknown|unrecognized|unexpected|instead",
    re.IGNORECASE,
)


def corrected(body: Mapping[str, Any], refused: Collection[str]) -> dict[str, Any]:
    """The body without the fields that are refused, or with the next name for each."""
    body = _renamed(body, _IN_BODY, refused)
    if "messages" in body and not _IN_MESSAGES.keys().isdisjoint(refused):
        body["messages"] = [_renamed(each, _IN_MESSAGES, refused) for each in body["messages"]]
    return body


def fields_refused(error: StopwhenError, body: Mapping[str, Any]) -> set[str]:
    """The fields of this body that an error refuses as such, and that can be corrected."""
    if error.status not in (400, 422) or not _NOT_TAKEN.search(error.message):
        return set()
    sent = _IN_BODY.keys() & body.keys()
    sent |= {name for each in body.get("messages", ()) for name in _IN_MESSAGES if name in each}
    words = set(re.findall(r"\w+", str(error)))
    if "max_completion_tokens" in words:
        words.add("max_tokens")
    else:  # It is the value that is refused.
        words.discard("max_tokens")
    return sent & words


def _renamed(
    fields: Mapping[str, Any], names: Mapping[str, str | None], refused: Collection[str]
) -> dict[str, Any]:
    fields = dict(fields)
    for name, other in names.items():
        if name in refused and (value := fields.pop(name, None)) is not None and other:
            fields[other] = fields.get(other) or value
    return fields
