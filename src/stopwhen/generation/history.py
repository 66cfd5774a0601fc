"""An agent's history, adapted to what one chat template takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile

from stopwhen.formats.calls import fit_id
from stopwhen.formats.inference import ReplyFormat
from stopwhen.generation.messages import Message
from stopwhen.params import gradual_json

#: What a result is taken to answer, once its call has been trimmed from the history.
_UNKNOWN = {"name": "unknown", "arguments": {}}


def fit_calls(messages: Sequence[Message], form: ReplyFormat) -> list[Message]:
    """Give calls and results the ids, names and arguments that the template expects.

    Where it writes one call a turn, each call gets a turn of its own, followed by its result.
    """
    assert form.calls
    fitted: list[Message] = []
    latest: dict[str, Message] = {}
    unanswered: dict[str, Message] = {}
    for message in messages:
        if "tool_calls" in message:
            calls = [_fit_call(call, at, form) for at, call in enumerate(message["tool_calls"])]
            unanswered = dict(calls)
            latest |= unanswered
            text = "" if form.text_hides_calls else message["content"]
            message = {**message, "content": text, "tool_calls": [call for _, call in calls]}
        elif message["role"] == "tool":
            given = str(message.get("tool_call_id") or next(iter(unanswered), ""))
            unanswered.pop(given, None)
            call = latest.get(given) or _fit_call({"id": given, "function": _UNKNOWN}, 0, form)[1]
            message = {"name": call["function"]["name"], **message, "tool_call_id": call["id"]}
        fitted.append(message)
    return list(_one_call_a_turn(fitted)) if form.calls.between is None else fitted


def _fit_call(call: Message, number: int, form: ReplyFormat) -> tuple[str, Message]:
    """The id by which the history knows a call, and the call as the template takes it."""
    assert form.calls
    given, function = str(call.get("id") or f"call_{number}"), dict(call["function"])
    if form.arguments_as_text:
        function["arguments"] = gradual_json.dumps(function["arguments"], ensure_ascii=False)
    new_id = fit_id(form.calls.ids, given, function["name"], number)
    return given, {**call, "id": new_id, "type": "function", "function": function}


def _one_call_a_turn(messages: list[Message]) -> Iterator[Message]:
    at = 0
    while at < len(messages):
        message, at = messages[at], at + 1
        if len(message.get("tool_calls", ())) < 2:
            yield message
            continue
        following = (messages[index] for index in range(at, len(messages)))
        results: dict[str, list[Message]] = {}
        for result in takewhile(lambda each: each["role"] == "tool", following):
            results.setdefault(result["tool_call_id"], []).append(result)
            at += 1
        for call in message["tool_calls"]:
            yield {**message, "tool_calls": [call]}
            yield from results.pop(call["id"], ())
            message = {"role": "assistant", "content": ""}
        for rest in results.values():
            yield from rest


def fold_system(messages: Sequence[Message], *, keep_first: bool) -> list[Message]:
    """Make system messages part of the user's turns, apart from any that open the conversation."""
    opening = list(takewhile(lambda each: keep_first and each["role"] == "system", messages))
    turns = [opening] if opening else []
    follows_system = False
    for message in messages[len(opening) :]:
        is_system = message["role"] == "system"
        message = {**message, "role": "user"} if is_system else message
        if (is_system or follows_system) and _speaks_again(turns, message):
            turns[-1].append(message)
        else:
            turns.append([message])
        follows_system = is_system
    return _joined(turns)


def alternatives(messages: list[Message], thinking_field: str) -> Iterator[list[Message]]:
    """The history as it is, and then ever plainer, for templates that refuse it."""

    def changed(turns: list[Message], **fields: str) -> list[Message]:
        return [{**fields, **each} if each["role"] == "assistant" else each for each in turns]

    with_thinking = [
        {**each, thinking_field: each["reasoning_content"]} if "reasoning_content" in each else each
        for each in messages
    ]
    yield with_thinking
    yield changed(with_thinking, reasoning_content="")
    yield _taking_turns(with_thinking)
    unthinking = [
        {key: each[key] for key in each.keys() - {"reasoning_content", "reasoning", "thinking"}}
        for each in messages
    ]
    yield _taking_turns(fold_system(unthinking, keep_first=True))
    # Some need a user's turn, or text in every one.
    filled = [{**each, "content": each["content"] or " "} for each in unthinking]
    yield _taking_turns(fold_system(filled, keep_first=False))


def _taking_turns(messages: Sequence[Message]) -> list[Message]:
    """Begin with the user, and put a blank turn wherever a side would speak twice."""
    turns: list[list[Message]] = []
    last = "assistant"
    for message in messages:
        role = message["role"]
        if _speaks_again(turns, message):
            turns[-1].append(message)
            continue
        if role == last:
            turns.append([{"role": "assistant" if role == "user" else "user", "content": " "}])
        turns.append([message])
        # Calls and their results are all part of the way to an answer.
        if role in ("user", "assistant"):
            last = "user" if "tool_calls" in message else role
    return _joined(turns)


def _speaks_again(turns: list[list[Message]], message: Message) -> bool:
    return bool(turns) and turns[-1][0]["role"] == message["role"] == "user"


def _joined(turns: list[list[Message]]) -> list[Message]:
    return [{**turn[0], "content": "\n\n".join(each["content"] for each in turn)} for turn in turns]
