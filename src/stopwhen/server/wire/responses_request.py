"""A request of OpenAI's Responses API, translated into a chat."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from stopwhen.engines import Engine
from stopwhen.errors import RequestError, unsupported
from stopwhen.server import limits
from stopwhen.server.wire.base import Json
from stopwhen.server.wire.translation import (
    Translation,
    entries,
    hosted,
    options,
    text_part,
    unpack,
    unreadable,
)

#: What tunes OpenAI's own service or its built-in tools, and asks nothing of the reply.
_BOOKKEEPING = (
    *("client_metadata", "max_tool_calls", "metadata"),
    *("prompt_cache_options", "store", "truncation"),
)
_RESEND = "send the whole conversation in input, with the output of earlier responses"
_NEEDS_STATE = {
    "previous_response_id": _RESEND,
    "conversation": _RESEND,
    "background": "wait for the response, or stream it",
    "prompt": "send the prompt's text in instructions or input",
    "context_management": "shorten the conversation in the client",
}
#: The settings that a response repeats, with their defaults.
_REPEATED: Json = {
    **dict.fromkeys(("instructions", "max_output_tokens", "reasoning", "temperature", "top_p")),
    "metadata": {},
    "parallel_tool_calls": True,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
}
_OUR_THINKING = re.compile(r"rs_[0-9a-f]{24}")
_ONE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}

_PARTS = {
    "input_text": "a text",
    "output_text": "a text",
    "input_image": "an image_url, since this server stores no files",
    "input_file": "file_data, since this server stores and fetches no files",
}
_ITEMS = {
    "message": "content, and a role of user, assistant, system or developer",
    "reasoning": "a summary",
    "function_call": "a call_id, a name, and arguments as a string",
    "function_call_output": "a call_id and an output",
    "custom_tool_call": "a call_id, a name and an input",
    "custom_tool_call_output": "a call_id and an output",
}


class Tool(NamedTuple):
    """A tool as the client knows it. A custom one takes a text, rather than JSON."""

    name: str
    namespace: str | None = None
    is_custom: bool = False


class ResponsesRequest(Translation):
    """The body of `/v1/responses`.

    Attributes:
        settings: The fields that the response repeats.
        tools: Each tool, by the name of the function that the model is shown.
        summarizes: Whether the client looks for thinking in `summary`, rather than `content`.
        packs_thinking: Whether it asked for `encrypted_content`.
    """

    def __init__(self, body: Json, engine: Engine) -> None:
        super().__init__(body, engine, history="input")
        self.settings = {name: self.fields.get(name, usual) for name, usual in _REPEATED.items()}
        _check_repeatable(self.settings)
        self.tools: dict[str, Tool] = {}
        self.discard(*_BOOKKEEPING)
        for name, remedy in _NEEDS_STATE.items():
            if self.take(name):
                raise unsupported(name, f"this server keeps no state; {remedy}")
        self.rename("max_output_tokens", "max_tokens")
        self._read_tools(self.take("tools"), "tools")
        self._read_history()
        self._read_tool_choice()
        self._read_format()

        known = ("effort", "summary", "generate_summary", "context")
        reasoning = options(self.take("reasoning"), "reasoning", *known)
        self.ask_effort(reasoning.get("effort"), "reasoning.effort")
        self.summarizes = "summary" in reasoning or "generate_summary" in reasoning

        if not isinstance(include := self.take("include", []), list):
            raise RequestError("must be a list of strings", param="include")
        self.packs_thinking = "reasoning.encrypted_content" in include
        if "message.output_text.logprobs" in include:
            self.put("logprobs", True, "include")
        elif self.fields.get("top_logprobs") == 0:
            self.discard("top_logprobs")

    def _read_history(self) -> None:
        if "messages" in self.fields:
            raise RequestError("belongs on /v1/chat/completions; use input", param="messages")
        for part in _parts(self.take("instructions") or None, "instructions"):
            self.turn("system", "instructions").parts.append(part)
        if (items := self.take("input")) is None:
            raise RequestError("is required", param="input")
        if isinstance(items, str):
            self.turn("user", "input").parts.append(text_part(items))
            return
        for item, where in entries(items, "input"):
            self._read_item(item, where)
        match items:
            case [*_, {"role": "assistant", "status": "completed"}]:  # It is not a prefill.
                self.fields.setdefault("continue_final_message", False)

    def _read_item(self, item: Json, where: str) -> None:
        kind = item.get("type") or ("item_reference" if item.keys() == {"id"} else "message")
        match kind, item:
            case "message", {
                "role": "user" | "assistant" | "system" | "developer" as role,
                "content": content,
            }:
                turn = self.turn("system" if role == "developer" else role, where)
                turn.parts += _parts(content, f"{where}.content")
            case "reasoning", _:
                if thinking := _thinking(item, where):
                    self.turn("assistant", where).thinking.append(thinking)
            case "function_call", {"call_id": str(call_id), "name": str(), "arguments": str(text)}:
                self.call(call_id, _function_name(item), text, item, where)
            case "custom_tool_call", {"call_id": str(call_id), "name": str(), "input": str(text)}:
                arguments = json.dumps({"input": text}, ensure_ascii=False)
                self.call(call_id, _function_name(item), arguments, item, where)
            case "function_call_output" | "custom_tool_call_output", {
                "call_id": str(call_id),
                "output": output,
            }:
                self.result(call_id, list(_parts(output, f"{where}.output")), where)
            case "additional_tools", _:
                self._read_tools(item.get("tools"), f"{where}.tools")
            case "item_reference", {"id": str(name)} if _OUR_THINKING.fullmatch(name):
                pass  # The conversation is whole without its earlier thinking.
            case "item_reference", _:
                fault = (
                    "this server keeps no state; set store to false, so that items are sent whole"
                )
                raise unsupported(where, fault)
            case _:
                raise unreadable({"type": kind}, where, _ITEMS)

    def _read_tools(self, given: object, where: str, namespace: str | None = None) -> None:
        for tool, place in entries(given, where):
            match tool:
                case {"type": "function" | "custom" as kind, "name": str(name)}:
                    function = _function_name({"name": name, "namespace": namespace})
                    self.tools[function] = Tool(name, namespace, kind == "custom")
                    if kind == "custom":
                        tool = {"description": _with_format(tool), "parameters": _ONE_TEXT}
                    self.offer(function, tool, tool.get("parameters"), place, "parameters")
                case {"type": "namespace", "name": str(name)}:
                    self._read_tools(tool.get("tools"), f"{place}.tools", name)
                case {"type": "function" | "custom" | "namespace"}:
                    raise RequestError("is required, beside the type", param=f"{place}.name")
                case {"type": "web_search", "external_web_access": False}:
                    pass  # Codex's default: a search of the server's cache of pages. There is none.
                case _:
                    raise hosted(tool, place, "leave it out, or give a function of your own")

    def _read_tool_choice(self) -> None:
        match choice := self.fields.get("tool_choice", "auto"):
            case {"type": "function" | "custom", "name": str()}:
                function = {"name": _function_name(choice)}
                self.fields["tool_choice"] = {"type": "function", "function": function}
            case {"type": "allowed_tools", "mode": "auto" | "required" as mode, "tools": allowed}:
                names = {_function_name(each) for each, _ in entries(allowed, "tool_choice.tools")}
                tools = [
                    each for each in self.take("tools", []) if each["function"]["name"] in names
                ]
                self.fields |= {"tools": tools, "tool_choice": mode}
            case dict():
                fault = "must be auto, none or required, a function by its name, or allowed_tools"
                raise RequestError(fault, param="tool_choice")

    def _read_format(self) -> None:
        text = options(self.take("text"), "text", "format", "verbosity")
        match shape := text.get("format"):
            case None | {"type": "text"}:
                pass
            case {"type": "json_object"}:
                self.put("response_format", shape, "text.format")
            case {"type": "json_schema", "schema": dict(), **rest}:
                named = {"type": "json_schema", "json_schema": rest | {"schema": shape["schema"]}}
                self.put("response_format", named, "text.format")
            case _:
                fault = "must have the type text or json_object, or else json_schema with a schema"
                raise RequestError(fault, param="text.format")


def _function_name(tool: Json) -> str:
    """A chat has no namespaces. `functions` is the one that a tool is in by default."""
    name, namespace = tool.get("name"), tool.get("namespace")
    return f"{namespace}__{name}" if namespace and namespace != "functions" else str(name)


def _with_format(tool: Json) -> str:
    """The description of a custom tool, with the grammar of its text."""
    description = str(tool.get("description") or "")
    match tool.get("format"):
        case {"syntax": str(syntax), "definition": str(grammar)}:
            return f"{description}\nThe input follows this {syntax} grammar:\n{grammar}".strip()
    return description


def _thinking(item: Json, where: str) -> str:
    def text_of(name: str) -> str:
        parts = entries(item.get(name), f"{where}.{name}")
        return "\n\n".join(str(part.get("text") or "") for part, _ in parts)

    return text_of("content") or unpack(item.get("encrypted_content")) or text_of("summary")


def _parts(content: object, where: str) -> Iterator[Json]:
    """A string or a list of parts, as those of a chat's message."""
    for part, place in entries(
        [text_part(content)] if isinstance(content, str) else content, where
    ):
        match part:
            case {"type": "input_text" | "output_text" | "text", "text": str(text)} | {
                "type": "refusal",
                "refusal": str(text),
            }:
                yield text_part(text)
            case {"type": "input_image", "image_url": str(url)}:
                detail = {"detail": part["detail"]} if part.get("detail") else {}
                yield {"type": "image_url", "image_url": {"url": url, **detail}}
            case {"type": "input_file", "file_data": str()}:
                file = {name: part[name] for name in ("filename", "file_data") if name in part}
                yield {"type": "file", "file": file}
            case {"type": "input_audio"}:
                yield part
            case _:
                raise unreadable(part, place, _PARTS)


def _check_repeatable(settings: Json) -> None:
    """Several events repeat the settings, and are encoded on the event loop."""
    room = limits.MAX_REPEATED_VALUES
    for name in settings:
        waiting = [settings[name]]
        while waiting:
            value = waiting.pop()
            if isinstance(value, float) and not math.isfinite(value):
                raise RequestError("has a number that is too large", param=name)
            if isinstance(value, dict | list):
                if (room := room - len(value)) < 0:
                    fault = f"a response repeats at most {limits.MAX_REPEATED_VALUES} values"
                    raise RequestError(f"{fault} (MAX_REPEATED_VALUES)", param=name)
                waiting += value.values() if isinstance(value, dict) else value
