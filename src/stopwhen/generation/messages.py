"""OpenAI's messages: checked, and put into the plain form that chat templates expect."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from stopwhen.errors import RequestError
from stopwhen.params import Params, gradual_json
from stopwhen.params.limits import MAX_MESSAGES
from stopwhen.params.unicode import mend_surrogates
from stopwhen.threads import checkpoint

Message: TypeAlias = Mapping[str, Any]
_Decode: TypeAlias = Callable[[str], Any]

_ROLES = ("system", "developer", "user", "assistant", "tool")
#: A quote, a bracket, a comma, an escape, or the beginning of an escape that was cut short.
_JSON_MARK = re.compile(r"""["\[\]{},]|\\(?:u[0-9a-fA-F]{4}|[^u])|(?P<cut>\\)""")
_HALF_A_PAIR = re.compile(r"\\u[dD][89abAB][0-9a-fA-F]{2}\Z")


def check_messages(given: object) -> list[Message]:
    """Take a user's one message, or a list that may hold the OpenAI SDK's own objects."""
    if isinstance(given, str):
        given = [{"role": "user", "content": given}]
    if not isinstance(given, list | tuple) or not given:
        raise RequestError("must be a list of at least one message", param="messages")
    if len(given) > MAX_MESSAGES:
        raise RequestError(f"at most {MAX_MESSAGES} are allowed (MAX_MESSAGES)", param="messages")
    messages = [
        each.model_dump(exclude_none=True) if hasattr(each, "model_dump") else each
        for each in given
    ]
    for index, message in enumerate(messages):
        where = f"messages[{index}]"
        if not isinstance(message, Mapping):
            raise RequestError("must be an object with a role and content", param=where)
        if message.get("role") not in _ROLES:
            raise RequestError(f"must be one of {', '.join(_ROLES)}", param=f"{where}.role")
        content = message.get("content")
        rightly_absent = content is None and message["role"] == "assistant"
        if not (isinstance(content, str | list) or rightly_absent):
            raise RequestError("must be a string or a list of parts", param=f"{where}.content")
    try:
        return list(map(mend_surrogates, messages))
    except RecursionError:
        raise RequestError("are nested too deeply", param="messages") from None


def split_prefill(
    messages: list[Message], params: Params, *, by_default: bool = True
) -> tuple[list[Message], Message | None]:
    """Separate a final assistant message that is to be continued, in plain form.

    Args:
        by_default: Whether it is, if `continue_final_message` does not say.
    """
    last = messages[-1]
    possible = last["role"] == "assistant" and not last.get("tool_calls")
    asked = params.get("continue_final_message")
    if asked and not possible:
        fault = "needs a final assistant message without tool calls"
        raise RequestError(fault, param="continue_final_message")
    if asked and params.get("add_generation_prompt"):
        fault = "cannot be true together with continue_final_message"
        raise RequestError(fault, param="add_generation_prompt")
    wanted = by_default if asked is None else asked
    if not (possible and wanted) or params.get("add_generation_prompt"):
        return messages, None
    # The parts of a prefill are one stretch of the model's text.
    return messages[:-1], _plain(last, f"messages[{len(messages) - 1}]", between_parts="")


def plain_messages(messages: Sequence[Message]) -> list[Message]:
    """Give every message a string as content, and every call its arguments as an object."""
    decode = gradual_json.Decoder(strict=False).decode
    return [_with_calls(each, f"messages[{index}]", decode) for index, each in enumerate(messages)]


def _plain(message: Message, where: str, between_parts: str = "\n") -> dict[str, Any]:
    plain = {key: value for key, value in message.items() if value is not None and value != []}
    plain["content"] = _text(message.get("content") or "", f"{where}.content", between_parts)
    if plain["role"] == "developer":
        plain["role"] = "system"
    if thinking := plain.get("reasoning_content") or plain.get("reasoning"):
        plain["reasoning_content"] = _text(thinking, f"{where}.reasoning_content", between_parts)
    return plain


def _with_calls(message: Message, where: str, decode: _Decode) -> Message:
    plain = _plain(message, where)
    if "tool_calls" in plain:
        try:
            plain["tool_calls"] = [_call(call, decode) for call in plain["tool_calls"]]
        except (TypeError, KeyError, AttributeError, RecursionError):
            fault = "each needs a function with a name, and arguments that are a JSON object"
            raise RequestError(fault, param=f"{where}.tool_calls") from None
    return plain


def _text(content: object, where: str, between_parts: str) -> str:
    if isinstance(content, str):
        return content
    texts = []
    for index, part in enumerate(content if isinstance(content, list) else [content]):
        match part:
            case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
                texts.append(text)
            case _:
                raise RequestError("only text parts are supported", param=f"{where}[{index}]")
    return between_parts.join(texts)


def _call(call: Mapping[str, Any], decode: _Decode) -> Mapping[str, Any]:
    name, arguments = call["function"]["name"], call["function"].get("arguments") or {}
    if isinstance(arguments, str):
        arguments = mend_surrogates(_read_arguments(arguments, decode))
    if not (isinstance(name, str) and isinstance(arguments, Mapping)):
        raise TypeError
    return {**call, "function": {"name": name, "arguments": arguments}}


def _read_arguments(text: str, decode: _Decode) -> Mapping[str, Any]:
    """The object that a model wrote, or as much of it as is there if the reply was cut short."""
    for attempt in _completions(text):
        try:
            if isinstance(value := decode(attempt), dict):
                return value
        except RequestError:
            raise
        except ValueError:
            continue
    return {}


def _completions(text: str) -> Iterator[str]:
    """The text; then with all that is open closed; then also without its last member."""
    yield text
    closers: list[str] = []
    last_member, in_string = 0, False
    for mark in _JSON_MARK.finditer(text):
        checkpoint()
        if mark["cut"]:
            text = text[: mark.start()]
            break
        if mark[0] == '"':
            in_string = not in_string
        elif not in_string and len(mark[0]) == 1:
            if mark[0] in "[{":
                closers.append("]" if mark[0] == "[" else "}")
            elif mark[0] in "]}":
                del closers[-1:]
            last_member = mark.start() if mark[0] == "," else mark.end()
    if in_string:
        text = text[:-6] + _HALF_A_PAIR.sub("", text[-6:]) + '"'
    for kept in (text, text[:last_member]):
        yield kept + "".join(reversed(closers))
