"""A request of Anthropic's Messages API, translated into a chat."""

from __future__ import annotations

from collections.abc import Iterator

from stopwhen.engines import Engine
from stopwhen.errors import RequestError, unsupported
from stopwhen.params import gradual_json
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

#: What tunes Anthropic's own service, and asks nothing of the reply.
_BOOKKEEPING = (
    *("cache_control", "context_management", "diagnostics"),
    *("inference_geo", "metadata", "service_tier", "speed"),
)
#: Claude Code's note to Anthropic. It is not for the model, and would defeat the prompt cache.
_BILLING_NOTE = "x-anthropic-billing-header:"

_CONTENT = {
    "text": "a text",
    "image": "a source of type base64 or url",
    "document": "a source of type text, content or base64",
    "search_result": "a title, a source and content",
}
_BLOCKS = {
    "system": _CONTENT,
    "user": _CONTENT | {"tool_result": "a tool_use_id"},
    "assistant": {
        "text": "a text",
        "thinking": "a thinking",
        "tool_use": "an id, a name and an input object",
    },
}


class MessagesRequest(Translation):
    """The body of `/v1/messages`.

    Attributes:
        shows_thinking: False if the thinking is to travel in its signature alone.
    """

    def __init__(self, body: Json, engine: Engine) -> None:
        super().__init__(body, engine, history="messages")
        self.discard(*_BOOKKEEPING)
        for name in ("container", "mcp_servers"):
            if self.take(name):
                fault = "this server runs no tools; run them in the client, and list them in tools"
                raise unsupported(name, fault)
        self.rename("stop_sequences", "stop")
        self._read_history()
        self._read_tools()
        self.shows_thinking = self._read_thinking()
        self._read_output()

    def _read_history(self) -> None:
        for part in _parts(self.take("system"), "system", _CONTENT):
            if not part.get("text", "").startswith(_BILLING_NOTE):
                self.turn("system", "system").parts.append(part)
        if not (messages := self.take("messages")):
            raise RequestError("must be a list of at least one message", param="messages")
        for message, where in entries(messages, "messages"):
            role, content = message.get("role"), message.get("content")
            if role not in ("user", "assistant", "system"):
                raise RequestError("must be user, assistant or system", param=f"{where}.role")
            if not isinstance(content, str | list):
                raise RequestError("must be a string or a list of blocks", param=f"{where}.content")
            blocks = [text_part(content)] if isinstance(content, str) else content
            for block, place in entries(blocks or [text_part("")], f"{where}.content"):
                self._read_block(role, block, place, where)

    def _read_block(self, role: str, block: Json, where: str, message: str) -> None:
        match role, block:
            case "assistant", {"type": "thinking", "thinking": str(thinking)}:
                self.turn(role, message).thinking.append(thinking or unpack(block.get("signature")))
            case "assistant", {"type": "redacted_thinking"}:
                pass  # Only the model that wrote it can read it.
            case "assistant", {
                "type": "tool_use",
                "id": str(call_id),
                "name": str(name),
                "input": dict(arguments),
            }:
                self.call(
                    call_id, name, gradual_json.dumps(arguments, ensure_ascii=False), block, message
                )
            case "user", {"type": "tool_result", "tool_use_id": str(call_id)}:
                failure = [text_part("Error:")] if block.get("is_error") else []
                parts = _parts(block.get("content"), f"{where}.content", _CONTENT)
                self.result(call_id, [*failure, *parts], where)
            case _:
                self.turn(role, message).parts += _content(block, where, _BLOCKS[role])

    def _read_tools(self) -> None:
        for tool, where in entries(self.take("tools"), "tools"):
            if tool.get("type") not in (None, "custom"):
                raise hosted(tool, where, "give a tool of your own, with an input_schema")
            if not isinstance(name := tool.get("name"), str):
                raise RequestError("is required, as a string", param=f"{where}.name")
            if examples := tool.get("input_examples"):
                listed = f"Examples of input: {gradual_json.dumps(examples, ensure_ascii=False)}"
                tool = tool | {"description": f"{tool.get('description') or ''}\n{listed}".strip()}
            self.offer(name, tool, tool.get("input_schema"), where, "input_schema")
        choice = self.take("tool_choice")
        match choice:
            case None:
                return
            case {"type": "auto" | "none" as kind}:
                self.fields["tool_choice"] = kind
            case {"type": "any"}:
                self.fields["tool_choice"] = "required"
            case {"type": "tool", "name": str(name)}:
                self.fields["tool_choice"] = {"type": "function", "function": {"name": name}}
            case _:
                fault = "must have the type auto, any or none, or else tool with a name"
                raise RequestError(fault, param="tool_choice")
        if choice.get("disable_parallel_tool_use"):
            self.put("parallel_tool_calls", False, "tool_choice.disable_parallel_tool_use")

    def _read_thinking(self) -> bool:
        thinking = self.take("thinking", {"type": "adaptive"})
        match thinking, self.fields.get("max_tokens"):
            case {"type": "disabled"}, _:
                self.ask_effort("none", "thinking")
            case {"type": "adaptive" | "between_tools"}, _:
                pass
            case {"type": "enabled", "budget_tokens": int(budget)}, int(most) if (
                budget >= most - 1 > 0
            ):
                pass  # It cannot bind, so it need not be refused where thinking cannot be closed.
            case {"type": "enabled", "budget_tokens": int(budget)}, _:
                self.put("thinking_budget", budget, "thinking.budget_tokens")
            case _:
                fault = "must have the type adaptive or disabled, or enabled with budget_tokens"
                raise RequestError(fault, param="thinking")
        return bool(thinking.get("display") != "omitted")

    def _read_output(self) -> None:
        output = options(self.take("output_config"), "output_config", "effort", "format")
        self.ask_effort(output.get("effort"), "output_config.effort")
        formats = {"output_config.format": output.get("format")}
        formats["output_format"] = self.take("output_format")  # its place while in beta
        for where, given in formats.items():
            match given:
                case {"type": "json_schema", "schema": dict(schema)}:
                    self.put("json_schema", schema, where)
                case _ if given is not None:
                    raise RequestError("must have the type json_schema, and a schema", param=where)


def _parts(content: object, where: str, forms: dict[str, str]) -> Iterator[Json]:
    """A string or a list of blocks, as the parts of a chat's message."""
    if isinstance(content, str):
        content = [text_part(content)] if content else []
    for block, place in entries(content, where):
        yield from _content(block, place, forms)


def _content(block: Json, where: str, forms: dict[str, str]) -> Iterator[Json]:
    if block.get("type") in ("document", "search_result"):
        about = [block.get(name) for name in ("title", "source", "context")]
        yield from (text_part(each) for each in about if isinstance(each, str))
    match block, block.get("source"):
        case {"type": "text", "text": str(text)}, _:
            yield text_part(text)
        case {"type": "tool_reference", "tool_name": str(name)}, _:
            yield text_part(name)
        case {"type": "image"}, {"type": "url", "url": str(url)}:
            yield {"type": "image_url", "image_url": {"url": url}}
        case {"type": "image"}, {"type": "base64", "media_type": str(kind), "data": str(data)}:
            yield {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{data}"}}
        case {"type": "document"}, {"type": "base64", "media_type": str(kind), "data": str(data)}:
            file = {"filename": "document.pdf", "file_data": f"data:{kind};base64,{data}"}
            yield {"type": "file", "file": file}
        case {"type": "document"}, {"type": "text", "data": str(text)}:
            yield text_part(text)
        case {"type": "document"}, {"type": "content", "content": content}:
            yield from _parts(content, f"{where}.source.content", _CONTENT)
        case {"type": "search_result", "content": content}, _:
            yield from _parts(content, f"{where}.content", _CONTENT)
        case _:
            raise unreadable(block, where, forms)
