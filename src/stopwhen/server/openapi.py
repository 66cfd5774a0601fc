"""The request schemas for `/docs`, made from the parameter model and the rules' own schema."""

from __future__ import annotations

from typing import Any

from stopwhen.params.catalogue import is_chat_only, schemas
from stopwhen.params.spellings import ALIASES
from stopwhen.rules import rule_schema
from stopwhen.server.request import STREAM_OPTIONS

_STRING, _BOOLEAN = {"type": "string"}, {"type": "boolean"}
_OBJECT = {"type": "object"}
_TYPED = {**_OBJECT, "properties": {"type": _STRING}, "required": ["type"]}
_RULE = {"$ref": "#/components/schemas/Rule"}


def _array(items: dict[str, Any], least: int = 0) -> dict[str, Any]:
    return {"type": "array", "items": items, "minItems": least}


def _object(properties: dict[str, Any], *required: str) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required)}


def components() -> dict[str, Any]:
    ids = _array({"type": "integer", "minimum": 0}, 1)
    text_part = _object({"type": {"const": "text"}, "text": _STRING}, "type", "text")
    message = {
        "role": {"enum": ["system", "developer", "user", "assistant", "tool"]},
        "content": {"anyOf": [_STRING, _array(text_part), {"type": "null"}]},
    }
    messages = _array(_object(message, "role", "content"), 1)
    prompt = {"anyOf": [_STRING, ids, _array(_STRING, 1), _array(ids, 1)]}
    switches = dict.fromkeys(("add_special", "parse_special", "with_pieces"), _BOOLEAN)
    example = {"max_tokens": 64, "stop_when": {"type": "regex", "pattern": r"\d+"}}
    question = "How many legs has a spider?"
    # The other two APIs take every parameter of a chat, but spell tools in their own way.
    shared = _parameters(chat=True)
    del shared["tools"], shared["tool_choice"]
    return {
        "Rule": rule_schema(),
        "Chat": _object({"messages": messages, **_parameters(chat=True)}, "messages")
        | {"examples": [{"messages": [{"role": "user", "content": question}], **example}]},
        "Completion": _object({"prompt": prompt, **_parameters(chat=False)}, "prompt")
        | {"examples": [{"prompt": question, **example}]},
        "Response": _object({**_responses_fields(), **shared}, "input")
        | {"examples": [{"input": question, **example}]},
        "Message": _object({**_messages_fields(), **shared}, "messages")
        | {"examples": [{"messages": [{"role": "user", "content": question}], **example}]},
        "Tokenize": _object({"content": _STRING, **switches}, "content"),
        "Detokenize": _object({"tokens": ids}, "tokens"),
    }


def takes(schema: str) -> dict[str, Any]:
    """What a route adds to its entry, to say which of the components its body is."""
    content = {"application/json": {"schema": {"$ref": f"#/components/schemas/{schema}"}}}
    return {"requestBody": {"required": True, "content": content}}


def _responses_fields() -> dict[str, Any]:
    message = _object({"role": {"enum": ["user", "assistant"]}, "content": _STRING}, "role")
    function = {"type": {"const": "function"}, "name": _STRING, "parameters": _OBJECT}
    return {
        "input": {"anyOf": [_STRING, _array({"anyOf": [message, _TYPED]}, 1)]},
        "instructions": _STRING,
        "max_output_tokens": {"type": "integer", "minimum": 0},
        "tools": _array({"anyOf": [_object(function, "type", "name"), _TYPED]}),
        "tool_choice": {"anyOf": [{"enum": ["auto", "none", "required"]}, _TYPED]},
        "text": _object({"format": _TYPED}),
        "reasoning": _object({"effort": _STRING, "summary": _STRING}),
        "include": _array(_STRING),
    }


def _messages_fields() -> dict[str, Any]:
    content = {"anyOf": [_STRING, _array(_TYPED)]}
    message = {"role": {"enum": ["user", "assistant", "system"]}, "content": content}
    return {
        "messages": _array(_object(message, "role", "content"), 1),
        "system": content,
        "stop_sequences": _array(_STRING),
        "tools": _array(_object({"name": _STRING, "input_schema": _OBJECT}, "name")),
        "tool_choice": _TYPED,
        "thinking": _TYPED,
        "output_config": _object({"effort": _STRING, "format": _TYPED}),
    }


def _parameters(*, chat: bool) -> dict[str, Any]:
    fields = {name: field for name, field in schemas().items() if chat or not is_chat_only(name)}
    fields["stop_when"] = fields["stop_when"] | {"anyOf": [_RULE, _array(_RULE)]}
    # A vote's `key` is a function, so it is for Python alone.
    count = {"type": ["integer", "null"], "minimum": 1}
    fields["vote"] = fields["vote"] | {
        "anyOf": [_BOOLEAN, _object({"lead": count, "width": count})]
    }
    for name in ("stop", "stop_regex", "samplers", "banned_strings", "bad_words"):
        fields[name] = {
            "description": fields[name]["description"],
            "anyOf": [_STRING, _array(_STRING)],
        }
    for alias, name in ALIASES.items():
        if name in fields:
            fields[alias] = fields[name] | {"title": alias, "description": f"The same as `{name}`."}
    options = _object(dict.fromkeys(STREAM_OPTIONS, _BOOLEAN))
    return {**fields, "stream": _BOOLEAN, "stream_options": options}
