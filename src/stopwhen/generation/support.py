"""A parameter is honoured or refused, never dropped. This is where it is refused."""

from __future__ import annotations

from stopwhen.engines.protocol import Engine, Prompt
from stopwhen.errors import RequestError, unsupported
from stopwhen.grammar import Grammar
from stopwhen.params import Params, alternatives_wanted, is_neutral
from stopwhen.params.stops import BANS

#: What the generation layer does itself, on every engine.
ON_EVERY_ENGINE = frozenset(
    {"stop", "stop_when", "stop_regex", "include_stop_str_in_output", "repetition_detection"}
    | {"max_tokens", "max_time", "start", "model", "n", "echo"}
    | {"continue_final_message", "thinking_budget", "thinking_budget_message"}
    | {"banned_strings", "bad_words", "vote"}
)

#: What it also does wherever it renders the chat template.
WITH_A_TEMPLATE = frozenset(
    {"tools", "tool_choice", "parallel_tool_calls"}
    | {"add_generation_prompt", "chat_template_kwargs", "reasoning_effort"}
)

_SHAPE = frozenset({"grammar", "json_schema", "response_format", "structured_outputs"})


def refuse_unsupported(
    engine: Engine, params: Params, grammar: Grammar | None, *, chat: bool, acts: bool
) -> None:
    honoured = ON_EVERY_ENGINE | engine.supports
    if engine.template:
        honoured |= WITH_A_TEMPLATE
    if grammar is None:
        honoured |= _SHAPE
    if alternatives_wanted(params) is None:
        honoured |= {"logprobs", "top_logprobs"}
    if params.get("top_logprobs") == 0 and "logprobs" in honoured:
        honoured |= {"top_logprobs"}
    if params.get("continue_final_message"):
        honoured |= {"add_generation_prompt"}
    for name in params:
        if name not in honoured and not is_neutral(name, params):
            raise lacking(engine, name)

    if chat and not (engine.template or engine.continues_chat):
        if not is_neutral("thinking_budget", params):
            raise lacking(engine, "thinking_budget", "continuing a message")
        if acts:
            param = next((name for name in BANS if params.get(name)), "stop_when")
            raise lacking(engine, param, "continuing a message, as a retry or an insert has to")


def needs_engine_echo(params: Params, prompt: Prompt) -> bool:
    """Whether `echo` asks for more than the prompt's text, which is at hand."""
    return params.get("echo", False) and (
        isinstance(prompt, list)
        or (isinstance(prompt, str) and alternatives_wanted(params) is not None)
    )


def lacking(engine: Engine, param: str, what: str = "this parameter") -> RequestError:
    return unsupported(param, f"{engine.name} does not support {what}")
