"""How a row ended, and with which answer, worked out from its line of the results.

Nothing is stored for this, so it holds as well for lines that an earlier release wrote.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from stopwhen.cli.batch.rows import Row
from stopwhen.cli.unfinished import unfinished_shape
from stopwhen.generation.ballot import answer_of
from stopwhen.generation.defaults import Defaults
from stopwhen.generation.messages import check_messages, split_prefill
from stopwhen.generation.replies import Choice, ToolCall
from stopwhen.params import Params
from stopwhen.rules import StoppedBy

_FINISH_REASONS = {"stop": "the model", "length": "a length limit", "tool_calls": "a tool call"}


def ending_of(result: Mapping[str, Any], row: Row, defaults: Defaults) -> str:
    """Return a phrase such as ``stopped by loop``, or ``failed:`` and the reason."""
    if error := result.get("error"):
        return ": ".join(filter(None, ("failed", error["param"], error["message"])))
    if not (stop := result.get("stopped_by")):
        reason = str(result["finish_reason"])
        return f"stopped by {_FINISH_REASONS.get(reason, reason)}"
    rule = f"{stop['rule']} {stop['name']!r}" if "name" in stop else stop["rule"]
    if result.get("tool_calls"):
        return f"stopped by {rule}"
    params = defaults.under(row.params)
    shape = unfinished_shape(_whole_answer(result["text"], row, params), params)
    return f"cut by {rule} in the middle of the {shape}" if shape else f"stopped by {rule}"


def answer_in(result: Mapping[str, Any], row: Row, defaults: Defaults) -> str | None:
    """Return the winner of a vote, or else what this reply would have voted for."""
    if result.get("error"):
        return None
    if vote := result.get("vote"):
        winner: str | None = vote["answer"]
        return winner
    stop, calls = result.get("stopped_by"), result.get("tool_calls", ())
    choice = Choice(
        text=result["text"],
        tool_calls=[ToolCall(call["id"], **call["function"]) for call in calls],
        finish_reason=result["finish_reason"],
        stopped_by=StoppedBy(**stop) if stop else None,
    )
    return answer_of(choice, defaults.under(row.params))


def _whole_answer(text: str, row: Row, params: Params) -> str:
    """A grammar covers a prefill, which is not returned, and not a prompt that is."""
    if isinstance(row.prompt, str):
        return text.removeprefix(row.prompt) if params.get("echo") else text
    if params.get("echo") or not isinstance(row.prompt[0], dict):
        return text
    _, prefill = split_prefill(check_messages(row.prompt), params)
    return prefill["content"] + text if prefill else text
