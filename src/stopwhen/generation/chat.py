"""From a conversation to the prompt and the formats of its reply, through a chat template."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from stopwhen.engines.protocol import Engine
from stopwhen.engines.template import ChatTemplate, Rendered
from stopwhen.errors import RequestError, forget_frames, unsupported
from stopwhen.formats import THINK, Thinking, Toolset, place_after
from stopwhen.formats.calls import GENERAL
from stopwhen.formats.inference import ReplyFormat
from stopwhen.formats.thinking import speaks_of_thinking
from stopwhen.generation import history
from stopwhen.generation.call_grammar import call_grammar
from stopwhen.generation.general_tools import (
    calls_as_text,
    list_tools,
    lone_results_as_text,
    spell_out,
)
from stopwhen.generation.messages import Message, plain_messages
from stopwhen.generation.support import lacking
from stopwhen.generation.tools import Tools, tools_of
from stopwhen.grammar import Arguments, Grammar, enforceable
from stopwhen.params import Params, is_neutral
from stopwhen.threads import checkpoint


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
        frame: The markup around its answer.
        calls: The calls that the reply may make, if any.
    """

    def __init__(self, engine: Engine, template: ChatTemplate, params: Params) -> None:
        self._template = template
        self._params = params
        self._tools = tools = tools_of(params)
        self._variables = _variables(template, params)
        self.thinking = _thinking(template, params)
        self.frame = template.format.frame
        self.calls = _calls(engine, template.format, tools) if tools else None

    def render(self, messages: list[Message], *, continuing: bool) -> Rendered:
        """Render the chat, in the first form that the template takes."""
        opens = continuing or self._params.get("add_generation_prompt", True)
        template, refusals = self._template, []
        for each, variables in self._attempts(self._adapted(plain_messages(messages))):
            try:
                prompt = template.render(each, add_generation_prompt=opens, variables=variables)
            except RequestError as refusal:
                forget_frames(refusal)  # They would keep every form of the chat.
                refusals.append(refusal)
            else:
                skips = opens and self._params.get("reasoning_effort") == "none"
                return self._without_thinking(prompt) if skips else prompt
        raise refusals.pop(0)

    def _attempts(self, messages: list[Message]) -> Iterator[tuple[list[Message], dict[str, Any]]]:
        form, tools = self._template.format, self._tools
        for listing in tools.listings() if tools and form.lists_tools else [None]:
            variables = {**self._variables, "tools": listing} if listing else self._variables
            for each in history.alternatives(messages, form.thinking_field):
                yield each, variables

    def _adapted(self, messages: list[Message]) -> list[Message]:
        template, form = self._template, self._template.format
        if form.calls is GENERAL:
            messages = spell_out(messages, self._tools)
        elif form.calls and not form.writes_calls:
            messages = [calls_as_text(each, form.calls) for each in messages]
        elif form.calls:
            if any(each["role"] == "tool" for each in messages) and not template.takes_lone_result:
                messages = list(lone_results_as_text(messages))
            messages = history.fit_calls(messages, form)
            if self._tools and not form.lists_tools:
                messages = list_tools(messages, self._tools)
        if any(each["role"] == "system" for each in messages) and not template.takes_later_system:
            return history.fold_system(messages, keep_first=template.takes_system)
        return messages

    def _without_thinking(self, prompt: Rendered) -> Rendered:
        """Write an empty thinking, where the template has no switch for it."""
        thinking = self._template.format.thinking
        place = place_after(prompt.text, thinking, self.frame)
        if not thinking or place == "answer":
            return prompt
        opener = thinking.opener if place == "opening" else ""
        header = "" if self.calls else self.frame.opener
        return replace(prompt, text=prompt.text + opener + thinking.closing + header)


def _variables(template: ChatTemplate, params: Params) -> dict[str, Any]:
    # As in llama-server, a model that can think does so unless it is told not to.
    effort = params.get("reasoning_effort")
    variables = {"enable_thinking": effort != "none", **params.get("chat_template_kwargs", {})}
    for name in variables.keys() & {"messages", "add_generation_prompt"}:
        fault = "is set by the request's own field of that name"
        raise RequestError(fault, param=f"chat_template_kwargs.{name}")
    if effort not in (None, "none"):
        if "reasoning_effort" not in template.source:
            fault = "the model's chat template has no such setting; use thinking_budget"
            raise unsupported("reasoning_effort", fault)
        variables["reasoning_effort"] = effort
    return variables


def _thinking(template: ChatTemplate, params: Params) -> Thinking | None:
    if template.format.thinking or is_neutral("thinking_budget", params):
        return template.format.thinking
    if speaks_of_thinking(template.source):
        fault = "the markers of this model's thinking are not known, so it cannot be closed"
        raise unsupported("thinking_budget", fault)
    return THINK  # A model that thinks under a plain template does so in these.


def _calls(engine: Engine, reply: ReplyFormat, tools: Tools) -> Calls:
    if (form := reply.calls) is None:
        raise unsupported(
            "tools",
            "how this model's chat template writes tool calls is not understood; serve it with "
            "llama-server or vLLM, and run stopwhen in front of that with --engine URL",
        )
    if "grammar" not in engine.supports:
        raise lacking(engine, "tools", "the grammar that tool calls need")
    arguments = {}
    for name, schema in tools.callable.items():
        checkpoint()
        arguments[name] = enforceable(Arguments(schema, form.tags, strict=name in tools.strict))
    rethinking = ""
    if (thinking := reply.thinking) and form is not GENERAL:
        is_message = thinking.closer == reply.frame.closer
        rethinking = (thinking.closing if is_message else "") + thinking.opener
    grammar = call_grammar(form, arguments, parallel=tools.parallel, rethinking=rethinking)
    schemas = {name: each.schema.schema for name, each in arguments.items()}
    return Calls(Toolset(form, schemas), grammar, tools.required)
