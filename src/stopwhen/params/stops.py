"""The one rule that a request's stopping parameters add up to."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal

from stopwhen.errors import RequestError
from stopwhen.params.model import Params
from stopwhen.rules import Rule, any_of
from stopwhen.rules.ban import Ban
from stopwhen.rules.loop import repetition
from stopwhen.rules.regex import Regex
from stopwhen.rules.text import Text
from stopwhen.threads import checkpoint

BANS: tuple[Literal["banned_strings", "bad_words"], ...] = ("banned_strings", "bad_words")


def rule_of(params: Params) -> Rule | None:
    keep = params.get("include_stop_str_in_output", False)
    rules = [
        *_each("stop", params.get("stop", ()), partial(Text, keep=keep or None)),
        *_each("stop_regex", params.get("stop_regex", ()), Regex),
    ]
    if "stop_when" in params:
        rules.append(params["stop_when"])
    for name in BANS:
        rules += _bans(name, params.get(name, ()))
    if detection := params.get("repetition_detection"):
        rules += filter(None, [repetition(**detection)])
    return any_of(*rules) if rules else None


def _bans(param: Literal["banned_strings", "bad_words"], phrases: Sequence[str]) -> list[Ban]:
    """These apply to the thinking too, where they come from. Nothing can go back in a call."""
    if not (phrases := [phrase for phrase in phrases if phrase]):  # Forms send their empty lines.
        return []
    try:
        return [Ban(phrases, param, scope=scope, param=param) for scope in ("answer", "reasoning")]
    except RequestError as error:
        error.param = (error.param or "").replace("phrases", param) or param
        raise


def _each(param: str, values: Sequence[str], build: Callable[..., Rule]) -> Iterator[Rule]:
    for index, value in enumerate(values):
        checkpoint()
        where = f"{param}[{index}]" if len(values) > 1 else param
        try:
            yield build(value, param=where)
        except RequestError as error:
            error.param = where
            raise
