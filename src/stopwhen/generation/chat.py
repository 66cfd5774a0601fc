"""From a conversation to the prompt and the formats of its reply, through a chat template."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from stopwhen.engines.protocol import Engine
from stopwhen.engines.template import ChatTemplate, Rendered
from stopwhen.errors import RequestError
from stopwhen.formats import THINK, Thinking, Toolset
from stopwhen.formats.calls import GENERAL
from stopwhen.generation.general_tools import spell_out
from stopwhen.generation.messages import Message, plain_messages
from stopwhen.generation.support import unsupported
from stopwhen.generation.tools import Tools, tools_of
from stopwhen.grammar import Grammar, check
from stopwhen.params import Params, is_neutral


@dataclass(frozen=True)
class Calls:
    """The tool calls that are read out of the model's text on this side."""

    toolset: Toolset
    grammar: Grammar
    required: bool


class ChatRenderer:
    """A chat template with one request's tools and settings, for any number of conversations.

    Attributes:
        thinking: The markers of the reply's thinking, if it can have any.
        calls: The calls that the reply may make, if any.
    """

    def __init__(self, engine: Engine, template: ChatTemplate, params: Params) -> None:
        self._template = template
        self._params = params
        self._tools = tools = tools_of(params)
        self._variables = _variables(template, params)
        self.thinking = _thinking(template, params)
        self.calls = _calls(engine, template, tools) if tools else None
        if tools and template.call_format is not GENERAL:
            self._variables["tools"] = tools.for_template()

    def render(self, messages: list[Message], *, continuing: bool) -> Rendered:
        template, messages = self._template, plain_messages(messages)
        if template.call_format is GENERAL:
            messages = spell_out(messages, self._tools, system=template.takes_system)
        opens = continuing or self._params.get("add_generation_prompt", True)
        return template.render(messages, add_generation_prompt=opens, variables=self._variables)


def _variables(template: ChatTemplate, params: Params) -> dict[str, Any]:
    # As in llama-server, a model that can think does so unless it is told not to.
    variables = {"enable_thinking": True, **params.get("chat_template_kwargs", {})}
    for name in variables.keys() & {"messages", "add_generation_prompt"}:
        fault = "is set by the request's own field of that name"
        raise RequestError(fault, param=f"chat_template_kwargs.{name}")
    if "reasoning_effort" in params:
        if "reasoning_effort" not in template.source:
            fault = "the model's chat template has no such setting; use thinking_budget"
            raise RequestError(fault, param="reasoning_effort", code="unsupported_parameter")
        variables["reasoning_effort"] = params["reasoning_effort"]
    return variables


def _thinking(template: ChatTemplate, params: Params) -> Thinking | None:
    if template.thinking or is_neutral("thinking_budget", params):
        return template.thinking
    if re.search("think|thought|reason", template.source, re.IGNORECASE):
        fault = "the markers of this model's thinking are not known, so it cannot be closed"
        raise RequestError(fault, param="thinking_budget", code="unsupported_parameter")
    return THINK  # A model that thinks under a plain template does so in these.


def _calls(engine: Engine, template: ChatTemplate, tools: Tools) -> Calls:
    if (form := template.call_format) is None:
        raise RequestError(
            "this model's tool-call format is not understood here; serve it with llama-server "
            "or vLLM, and run stopwhen in front of that with --engine URL",
            param="tools",
            code="unsupported_parameter",
        )
    if "grammar" not in engine.supports:
        raise unsupported(engine, "tools", "the grammar that tool calls need")
    for schema in tools.callable.values():
        check(schema)
    schemas = {name: schema.schema for name, schema in tools.callable.items()}
    return Calls(Toolset(form, schemas), tools.grammar(form), tools.required)
