"""Translates a request's parameters and grammar into the fields of one kind of server."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any

from stopwhen.engines.control_tokens import CONTROL_TOKEN
from stopwhen.engines.grammars import gbnf_of, refuse_skipped_keywords
from stopwhen.engines.protocol import Conversation, Request
from stopwhen.engines.remote.dialects import ANY_SUPPORTS, Dialect, Fields
from stopwhen.errors import RequestError, unsupported
from stopwhen.grammar import Grammar, JsonSchema, Regex
from stopwhen.params import is_neutral
from stopwhen.params.catalogue import is_chat_only

_LOOK_BACK = ("repeat_last_n", "dry_penalty_last_n")
#: What can make a reply go on past a stop string, or needs the text that follows it.
_OTHER_ENDINGS = (
    *("stop_when", "stop_regex", "stop_token_ids", "min_tokens", "banned_strings", "bad_words"),
    "repetition_detection",
)
#: As many as OpenAI and vLLM take.
_MOST_STOPS = 4
#: The keywords that OpenAI takes in a strict schema, beside those that hold other schemas.
_STRICT_KEYWORDS = frozenset(
    {"type", "enum", "const", "$ref", "title", "description", "required", "additionalProperties"}
    | {"pattern", "minLength", "maxLength", "minItems", "maxItems", "multipleOf"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
)


def parameter_fields(request: Request, dialect: Dialect, context: int | None) -> dict[str, Any]:
    """Every field but those of the model, the prompt, the grammar and the length."""
    chat = isinstance(request.prompt, Conversation)
    params: dict[str, Any] = dict(request.params)
    if not chat:
        _refuse_chat_only(request, dialect)
        params = {name: value for name, value in params.items() if not is_chat_only(name)}
    _settle(params, request, dialect, context)
    tools = _settle_tools(params, dialect)
    # A request that came before the server first answered has not been checked against it.
    for name in (params.keys() & ANY_SUPPORTS) - dialect.supports - {"echo", "grammar"}:
        if not is_neutral(name, params):
            raise unsupported(name, f"{dialect.title} does not support this parameter")

    body = {"stream": True, **dialect.always, **tools}
    if chat and not request.grammar and params.get("response_format"):
        body["response_format"] = params["response_format"]
    for name in params.keys() & dialect.names.keys():
        correct = dialect.values.get(name)
        body[dialect.names[name]] = correct(params[name]) if correct else params[name]
    if request.alternatives is not None:
        count = max(request.alternatives, 1)  # Several servers take 0 for no logprobs at all.
        body |= {"logprobs": True, "top_logprobs": count} if chat else {"logprobs": count}
    controls = CONTROL_TOKEN.findall("\0".join(request.named).replace("\\", ""))
    if controls and dialect.revealing:
        body |= dialect.revealing(list(dict.fromkeys(controls)))
    return body


def stop_fields(request: Request, dialect: Dialect) -> Fields:
    """The plain stops, for a server to end the reply by itself where that changes nothing.

    It has to send the stop's text, for our own rule to fire on. In a chat, it would also apply
    them to the thinking and to tool calls.
    """
    params = request.params
    is_plain = not (isinstance(request.prompt, Conversation) or request.prefix or request.grammar)
    is_alone = not any(map(params.get, _OTHER_ENDINGS))
    if dialect.keeps_stop and params.get("stop") and is_plain and is_alone:
        return {"stop": params["stop"][:_MOST_STOPS], dialect.keeps_stop: True}
    return {}


def grammar_fields(
    grammar: Grammar, dialect: Dialect, asked: Fields, start: str = "", owed: str = ""
) -> Fields:
    """The fields for what a grammar allows after `start`, of which `owed` is yet to be written.

    Args:
        asked: The client's own `response_format`.
    """
    if (start or owed) and not dialect.is_stopwhen:
        if dialect.gbnf is None:
            fault = f"{dialect.title} cannot resume {grammar.param} after a forced start"
            raise unsupported("start", fault)
        return dialect.gbnf(gbnf_of(grammar, dialect.title, start, owed))
    match grammar:
        case JsonSchema():
            if dialect.skips_keywords:
                refuse_skipped_keywords(grammar, dialect.title, llama_cpp=True)
            if dialect.is_opaque and isinstance(asked.get("json_schema"), Mapping):
                return {"response_format": asked}  # It may enforce more than our mask of it does.
            schema = {} if grammar.schema is True else grammar.schema
            if dialect.schema:
                return dialect.schema(schema)
            return {"response_format": _response_format(schema, asked)}
        case Regex() if dialect.regex:
            return dialect.regex(grammar.pattern)
        case _ if dialect.gbnf:
            return dialect.gbnf(gbnf_of(grammar, dialect.title))
    raise unsupported(grammar.param, f"{dialect.title} takes no grammar but a JSON Schema")


def _response_format(schema: Any, asked: Mapping[str, Any]) -> Fields:
    wrapper = asked.get("json_schema")
    if not isinstance(wrapper, Mapping):
        if schema == {"type": "object"}:
            return {"type": "json_object"}
        # OpenAI takes a schema as advice unless it is strict, and then refuses most.
        is_object = isinstance(schema, Mapping) and schema.get("type") == "object"
        wrapper = {"strict": True} if is_object and _can_be_strict(schema) else {}
    return {"type": "json_schema", "json_schema": {"name": "reply", **wrapper, "schema": schema}}


def _can_be_strict(schema: object) -> bool:
    """Whether every object is closed and requires all its keys, and every keyword is plain."""
    if not (isinstance(schema, Mapping) and schema.keys() & {"type", "anyOf", "$ref"}):
        return False
    rest = {key: value for key, value in schema.items() if key not in _STRICT_KEYWORDS}
    properties, types = rest.pop("properties", {}), schema.get("type", ())
    inner = [*properties.values(), *rest.pop("$defs", {}).values(), *rest.pop("anyOf", ())]
    inner += [rest.pop("items", None)] if "array" in types else []
    is_closed = schema.get("additionalProperties") is False
    if "object" in types and not (is_closed and set(schema.get("required", ())) == {*properties}):
        return False
    return not (rest or ("$ref" in schema and len(schema) > 1)) and all(map(_can_be_strict, inner))


def _refuse_chat_only(request: Request, dialect: Dialect) -> None:
    asked = [] if request.alternatives is None else ["logprobs"]
    asked += [request.grammar.param.partition(".")[0]] if request.grammar else []
    for name in dialect.chat_only.intersection(asked):
        raise unsupported(name, f"{dialect.title} supports this in a chat only")


def _settle(
    params: dict[str, Any], request: Request, dialect: Dialect, context: int | None
) -> None:
    """Bring the values to where they mean to the server what they mean to us."""
    if is_neutral("seed", params):
        params.pop("seed", None)
    else:
        params["seed"] %= 2**63
    if request.prefix or params.get("continue_final_message"):
        params.pop("add_generation_prompt", None)
    if not params.get("stop_token_ids"):
        params.pop("include_stop_str_in_output", None)
    if request.grammar and not dialect.is_stopwhen:
        # A finished grammar leaves only the end token, so to ban that would leave none.
        params.pop("ignore_eos", None)
        params.pop("min_tokens", None)
    if "logit_bias" in params and not dialect.biases_texts:
        params["logit_bias"] = _biases_by_id(params["logit_bias"], dialect)
    for name in _LOOK_BACK:
        if context and not 0 <= params.get(name, 0) <= context:
            params[name] = context
    if request.avoid:
        for name, least in dialect.steering.items():
            params[name] = max(params.get(name, least), least)


def _biases_by_id(given: Any, dialect: Dialect) -> dict[str, float]:
    biases: dict[str, float] = {}
    for key, amount in given.items() if isinstance(given, Mapping) else given:
        # The keys of a JSON object are strings, so there digits are an id rather than a text.
        is_id = isinstance(key, int) or (isinstance(given, Mapping) and str(key).isdecimal())
        if not is_id:
            fault = f"{dialect.title} takes token ids only, not {reprlib.repr(key)}"
            raise unsupported("logit_bias", fault)
        if amount is True:
            raise RequestError("true is not a bias; ban with false", param="logit_bias")
        biases[str(key)] = biases.get(str(key), 0) + (-100 if amount is False else amount)
    return biases


def _settle_tools(params: dict[str, Any], dialect: Dialect) -> Fields:
    """Return the `tools` field, and leave in `params` the choices that go with it."""
    is_stated = "tool_choice" in params or not dialect.assumes_auto
    tools, choice = params.get("tools"), params.pop("tool_choice", "auto")
    if not tools and choice not in ("auto", "none"):
        raise RequestError("needs tools", param="tool_choice")
    if not tools or (choice == "none" and "tool_choice" not in dialect.names):
        params.pop("parallel_tool_calls", None)
        return {}
    if isinstance(choice, Mapping) and not dialect.names_tools:
        tools = [tool for tool in tools if _name(tool) == _name(choice)]
        if not tools:
            raise RequestError("must name one of the tools", param="tool_choice")
        choice = "required"
    if is_stated:
        params["tool_choice"] = choice
    return {"tools": tools}


def _name(tool: Mapping[str, Any]) -> object:
    function = tool.get("function")
    return function.get("name") if isinstance(function, Mapping) else None
