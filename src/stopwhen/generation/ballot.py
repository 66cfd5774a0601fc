"""What a sample votes for, and which answers count as the same."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Hashable
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from stopwhen.generation.replies import Choice
from stopwhen.params import Params
from stopwhen.rules.answer import last_answer
from stopwhen.rules.answer.limits import MAX_ANSWER_LENGTH
from stopwhen.rules.answer.values import bare

_DECIMAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,9})?")
_FRACTION = re.compile(r"([-+]?)(?:(-?\d+)/(\d+)|\\frac(\d|\{-?\d+\})(\d|\{\d+\}))")
_LATEX_LAYOUT = re.compile(r"\s|\\[,;! ]|\\left\b|\\right\b|(?<=\\)[dt](?=frac)")
_NAMED = re.compile(r"[a-z] ?= ?")


class Ballot(NamedTuple):
    """One sample's vote: the answer as it was written, and what it is compared by."""

    answer: str
    identity: Hashable

    @classmethod
    def of(cls, answer: str) -> Ballot:
        return cls(answer, _identity(answer))


def is_complete(choice: Choice) -> bool:
    """Whether a choice came to an end of its own, or of a rule's, and so may vote."""
    return choice.finish_reason in ("stop", "tool_calls")


def answer_of(choice: Choice, params: Params) -> str | None:
    """The answer that a choice gives, trimmed. One that is empty or was cut short gives none."""
    if not is_complete(choice):
        return None
    if choice.tool_calls:
        calls = (f"{{{json.dumps(call.name)}: {call.arguments}}}" for call in choice.tool_calls)
        return f"[{', '.join(calls)}]"
    return _matched(choice, params) or last_answer(choice.text) or choice.text.strip() or None


def _matched(choice: Choice, params: Params) -> str:
    """What the rule that stopped a choice found, if it was looking for an answer."""
    stop = choice.stopped_by
    # A function's match is only the last token, and a stop string is the same for every sample.
    if not stop or stop.rule in ("function", "expr"):
        return ""
    if stop.rule == "text" and stop.match in params.get("stop", ()):
        return ""
    found = (stop.groups.get("answer"), *stop.groups.values(), stop.match)
    return next(text for text in found if text is not None).strip()


def _identity(answer: str) -> Hashable:
    if len(answer) <= MAX_ANSWER_LENGTH:
        answer = bare(answer) or answer
        if (value := _number(answer)) is not None:
            return value
    text = " ".join(answer.casefold().split()).removesuffix(".")
    if text.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.dumps(json.loads(text), sort_keys=True)
    return _LATEX_LAYOUT.sub("", text) if re.search(r"[\\^=(]", text) else text


def _number(answer: str) -> Decimal | Fraction | None:
    """A `Decimal` is compared and hashed by value, without its exponent being multiplied out."""
    text = answer.lower()
    if named := _NAMED.match(text):
        text = bare(text[named.end() :])
    text = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", text)
    if _DECIMAL.fullmatch(text):
        return Decimal(text)
    if fraction := _FRACTION.fullmatch(re.sub(r"\\[dt]frac", r"\\frac", text)):
        sign, *parts = fraction.groups()
        above, below = (int(part.strip("{}")) for part in parts if part)
        return Fraction(-above if sign == "-" else above, below) if below else None
    return None
