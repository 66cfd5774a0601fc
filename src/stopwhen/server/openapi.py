"""The request schemas for `/docs`, made from the parameter model and the rules' own schema."""

from __future__ import annotations

from typing import Any

from stopwhen.params.catalogue import is_chat_only, schemas
from stopwhen.params.spellings import ALIASES
from stopwhen.rules import rule_schema
from stopwhen.server.request import STREAM_OPTIONS

_STRING, _BOOLEAN = {"type": "string"}, {"type": "boolean"}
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
    return {
        "Rule": rule_schema(),
        "Chat": _object({"messages": messages, **_parameters(chat=True)}, "messages")
        | {"examples": [{"messages": [{"role": "user", "content": question}], **example}]},
        "Completion": _object({"prompt": prompt, **_parameters(chat=False)}, "prompt")
        | {"examples": [{"prompt": question, **example}]},
        "Tokenize": _object({"content": _STRING, **switches}, "content"),
        "Detokenize": _object({"tokens": ids}, "tokens"),
    }


def takes(schema: str) -> dict[str, Any]:
    """What a route adds to its entry, to say which of the components its body is."""
    content = {"application/json": {"schema": {"$ref": f"#/components/schemas/{schema}"}}}
    return {"requestBody": {"required": True, "content": content}}


def _parameters(*, chat: bool) -> dict[str, Any]:
    fields = {name: field for name, field in schemas().items() if chat or not is_chat_only(name)}
    fields["stop_when"] = fields["stop_when"] | {"anyOf": [_RULE, _array(_RULE)]}
    for name in ("stop", "stop_regex", "samplers"):
        fields[name] = {
            "description": fields[name]["description"],
            "anyOf": [_STRING, _array(_STRING)],
        }
    for alias, name in ALIASES.items():
        if name in fields:
            fields[alias] = fields[name] | {"title": alias, "description": f"The same as `{name}`."}
    options = _object(dict.fromkeys(STREAM_OPTIONS, _BOOLEAN))
    return {**fields, "stream": _BOOLEAN, "stream_options": options}
