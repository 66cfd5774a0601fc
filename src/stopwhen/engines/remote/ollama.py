"""Ollama's own API, as a translation of OpenAI's bodies and chunks.

Its `/v1` ignores most samplers, and puts a raw prompt through the chat template. A chat that
needs neither still goes there, so that it arrives as the client wrote it.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stopwhen.engines.extras import Json
from stopwhen.engines.remote.client import Client
from stopwhen.errors import RequestError

#: What `/v1` would drop: samplers, and fields of the API itself that a client has had forwarded.
_ONLY_OPTIONS = ("top_k", "min_p", "typical_p", "repeat_penalty", "repeat_last_n")
_ONLY_FIELDS = ("options", "keep_alive", "think", "truncate", "shift")
_OPTIONS = (*_ONLY_OPTIONS, "temperature", "top_p", "presence_penalty", "frequency_penalty", "seed")
#: The fields of OpenAI's that have another form here. Any other goes as it is.
_TRANSLATED = frozenset(
    {*_OPTIONS, "max_tokens", "logprobs", "top_logprobs", "response_format", "reasoning_effort"}
    | {"messages", "prompt", "stream", "stream_options"}
)
#: What `/v1` sets, over the model's own values.
_DEFAULTS = {"temperature": 1, "top_p": 1}


def needs_own_api(body: Mapping[str, Any]) -> bool:
    return "prompt" in body or any(name in body for name in (*_ONLY_OPTIONS, *_ONLY_FIELDS))


def to_request(body: Mapping[str, Any]) -> tuple[str, Json]:
    """The route and the body that ask for the same as one of OpenAI's."""
    own = {name: value for name, value in body.items() if name not in _TRANSLATED}
    if not isinstance(options := own.get("options") or {}, Mapping):
        raise RequestError("must be an object", param="options")
    own["options"] = {**_DEFAULTS, **options} | {n: body[n] for n in _OPTIONS if n in body}
    if "max_tokens" in body:
        own["options"]["num_predict"] = body["max_tokens"]
    if logprobs := body.get("logprobs"):
        own |= {"logprobs": True, "top_logprobs": body.get("top_logprobs", int(logprobs))}
    match body.get("response_format"):
        case {"json_schema": {"schema": schema}}:
            own["format"] = schema
        case {"type": "json_object"}:
            own["format"] = "json"
    if "messages" in body:
        if effort := body.get("reasoning_effort"):
            own["think"] = effort != "none" and effort
        return "/api/chat", own | {"messages": list(_messages(body["messages"]))}
    if not body["prompt"]:  # It would take that for a request to load the model.
        raise RequestError("Ollama cannot continue an empty text", param="prompt")
    # Unless told not to, it parses thinking, cuts a long prompt, and runs on past the context.
    plain = {"think": False, "truncate": False, "shift": False}
    plain["raw"] = not own.get("suffix")  # It is the template that fills in a middle.
    return "/api/generate", own | plain | {"prompt": body["prompt"]}


async def render(client: Client, body: Mapping[str, Any]) -> str | None:
    """The prompt that a chat makes, or None from a version that answers the chat instead."""
    route, own = to_request({**body, "max_tokens": 1})
    match await client.ask(route, own | {"stream": False, "_debug_render_only": True}):
        case {"_debug_info": {"rendered_template": str(text)}}:
            return text
    return None


def to_chunk(line: Json) -> Json:
    """One line of its stream, as a chunk of OpenAI's."""
    if "error" in line:
        return line
    message = line.get("message") or {"content": line["response"]}
    delta = {"content": message.get("content"), "reasoning": message.get("thinking")}
    if calls := message.get("tool_calls"):
        delta["tool_calls"] = [{"id": c.get("id"), "function": c["function"]} for c in calls]
    choice: Json = {"delta": {name: value for name, value in delta.items() if value}}
    chunk = {"model": line.get("model"), "choices": [choice]}
    if scores := line.get("logprobs"):
        choice["logprobs"] = {"content": _mended(scores, message)}
    if line.get("done"):
        choice["finish_reason"] = line.get("done_reason") or "stop"
        counts = line.get("prompt_eval_count"), line.get("eval_count")
        chunk["usage"] = dict(zip(("prompt_tokens", "completion_tokens"), counts, strict=True))
    return chunk


def _mended(scores: list[Json], message: Mapping[str, Any]) -> list[Json]:
    """It gives U+FFFD for each byte of a split character, so the bytes are found from the text."""
    if not any("\ufffd" in score["token"] for score in scores):
        return scores
    data = (message.get("thinking", "") + message.get("content", "")).encode()
    sizes = [len(score["token"].replace("\ufffd", "?").encode()) for score in scores]
    if sum(sizes) == len(data):
        for score, size in zip(scores, sizes, strict=True):
            score["bytes"], data = list(data[:size]), data[size:]
    return scores


def _messages(given: Sequence[Mapping[str, Any]]) -> Iterator[Json]:
    called: dict[object, str] = {}
    for index, message in enumerate(given):
        own = {"role": message["role"], "thinking": message.get("reasoning")}
        try:
            own |= _content(message.get("content") or "")
            for call in message.get("tool_calls") or ():
                name, arguments = call["function"]["name"], call["function"].get("arguments") or {}
                called[call.get("id")] = name
                parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
                function = {"name": name, "arguments": parsed}
                own.setdefault("tool_calls", []).append(
                    {"id": call.get("id"), "function": function}
                )
            if message["role"] == "tool":
                own["tool_call_id"] = call_id = message.get("tool_call_id")
                own["tool_name"] = message.get("name") or called.get(call_id)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            fault = "Ollama takes text, pictures as base64, and calls whose arguments are JSON"
            raise RequestError(fault, param=f"messages[{index}]") from None
        yield {name: value for name, value in own.items() if value is not None}


def _content(content: str | Sequence[Any]) -> Json:
    if isinstance(content, str):
        return {"content": content}
    texts, files = [], []
    for part in content:
        match part:
            case {"type": "text", "text": str(text)}:
                texts.append(text)
            case {"image_url": {"url": str(url)} | str(url)} if url.startswith("data:"):
                files.append(url.split(";base64,", 1)[1])
            case {"input_audio": {"data": str(data)}}:
                files.append(data)
            case _:
                raise ValueError
    return {"content": "\n\n".join(texts), "images": files or None}
