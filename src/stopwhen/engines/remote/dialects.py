"""The dialects of OpenAI's API: what each kind of server takes, and how it spells it.

Most servers ignore a field that they do not know, so nothing is sent that is not listed here.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from stopwhen.params.model import Sampling

Fields: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Tokenizing:
    """The fields of `/tokenize` and `/detokenize`, and the one that has the latter's answer."""

    text: str
    add_special: str
    decoded: str
    parse_special: str | None = None
    decoding: Fields = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """One kind of server. The defaults describe OpenAI's own API."""

    #: What errors and the manual call it.
    title: str
    #: The `owned_by` of its models, by which it is detected.
    owner: str | None = None
    #: The parameters that are passed on, with its name for each.
    names: Mapping[str, str]
    #: Those that it ignores on a raw completion.
    chat_only: frozenset[str] = frozenset()
    #: Corrections for values that it would misread.
    values: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    #: What every request has, chiefly so that tokens are counted as they come.
    always: Fields = field(default_factory=lambda: {"stream_options": {"include_usage": True}})
    #: The fields for a GBNF grammar, a regex, and a schema if it does not go in `response_format`.
    gbnf: Callable[[str], Fields] | None = None
    regex: Callable[[str], Fields] | None = None
    schema: Callable[[Any], Fields] | None = None
    #: Whether it makes grammars from schemas as llama.cpp does, skipping what it cannot enforce.
    skips_keywords: bool = False
    #: The fields that make it continue a final assistant message.
    continuing: Fields | None = None
    #: Whether it continues one even if told not to.
    continues_unasked: bool = False
    #: Whether it puts that message's text after the opening of a new turn, which may open thinking.
    appends_prefill: bool = False
    #: Whether it then sends that message back, and wants its thinking in a field of its own.
    parses_prefill: bool = False
    #: Whether it does what the embedded engine does with a start, a grammar and an echo.
    is_stopwhen: bool = False
    #: Whether it has Ollama's own API, which takes a prompt as text only.
    is_ollama: bool = False
    #: The fields of a message that it is known not to read, of those in `corrections.py`.
    ignores: frozenset[str] = frozenset()
    #: Whether any host may be behind it, so that nothing is added to a message or a format.
    is_opaque: bool = False
    #: The field that makes it send a stop string with the text, so that it can be told of them.
    keeps_stop: str | None = None
    #: How a completion with no `max_tokens` gets to the end of the context: by itself, by a count
    #: of the prompt's tokens, or by asking for too much and reading the refusal.
    open_end: Literal["default", "counted", "refused"] = "refused"
    #: Whether `tools` without a `tool_choice` means `auto`.
    assumes_auto: bool = True
    #: Whether a named `tool_choice` works. If not, that tool is offered alone, and required.
    names_tools: bool = True
    #: Whether `logit_bias` takes texts and `false`, beside ids and numbers.
    biases_texts: bool = False
    #: Whether `echo` gives the prompt's logprobs.
    scores_prompt: bool = True
    #: Whether the last ids and logprobs of a reply include its end-of-sequence token.
    lists_end_token: bool = False
    #: The least values of the penalties that steer a model away from a loop.
    steering: Mapping[str, float] = field(default_factory=lambda: {"frequency_penalty": 0.7})
    #: The fields that make it send the text of some control tokens.
    revealing: Callable[[list[str]], Fields] | None = None
    tokenizing: Tokenizing | None = None
    #: Whether `/tokenize` also takes `messages`.
    tokenizes_chats: bool = False
    #: Whether `/apply-template` renders them.
    applies_template: bool = False
    #: A cheap route that fails when the server cannot generate. SGLang's own generates a token.
    health: str | None = None

    @property
    def supports(self) -> frozenset[str]:
        names = {*self.names, "json_schema", "response_format", "structured_outputs"}
        names |= {"logprobs", "top_logprobs", "tools", "model"}
        conditional = {
            "grammar": self.gbnf,
            "echo": self.scores_prompt or self.tokenizing,
            "return_token_ids": self.always.get("return_token_ids"),
        }
        return frozenset(names | {name for name, given in conditional.items() if given})


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


_BASIC = _same(
    "temperature", "top_p", "presence_penalty", "frequency_penalty", "seed", "reasoning_effort"
)
_OPENAI = _BASIC | _same("logit_bias", "tool_choice", "parallel_tool_calls")
_VLLM = _OPENAI | _same(
    *("top_k", "min_p", "repetition_penalty", "min_tokens", "ignore_eos", "stop_token_ids"),
    *("include_stop_str_in_output", "add_generation_prompt", "chat_template_kwargs"),
)
_LLAMA = _OPENAI | _same(
    *(name for name in Sampling.__annotations__ if name != "repetition_penalty"),
    *("ignore_eos", "cache_prompt", "add_generation_prompt", "chat_template_kwargs"),
)

_SCHEMAS = frozenset({"json_schema", "response_format", "structured_outputs"})
_RUNNING_USAGE = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}
_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
# The other penalties of these servers do not count the prompt, where the first lap of a loop is.
_PROMPT_PENALTY = {"repetition_penalty": 1.3}
_LLAMA_PENALTIES = {"dry_multiplier": 1.0, "repeat_penalty": 1.3}
_LLAMA_TOKENIZING = Tokenizing("content", "add_special", "content", "parse_special")


def _without(names: Mapping[str, str], *lacking: str) -> dict[str, str]:
    return {name: spelling for name, spelling in names.items() if name not in lacking}


DIALECTS = {
    "vllm": Dialect(
        title="vLLM",
        owner="vllm",
        names=_VLLM,
        always={**_RUNNING_USAGE, "return_token_ids": True},
        gbnf=lambda text: {"structured_outputs": {"grammar": text}},
        regex=lambda pattern: {"structured_outputs": {"regex": pattern}},
        continuing=_CONTINUE,
        keeps_stop="include_stop_str_in_output",
        open_end="counted",
        lists_end_token=True,
        steering=_PROMPT_PENALTY,
        revealing=lambda _: {"skip_special_tokens": False, "spaces_between_special_tokens": False},
        tokenizing=Tokenizing("prompt", "add_special_tokens", "prompt"),
        tokenizes_chats=True,
        health="/health",
    ),
    "llama-server": Dialect(
        title="llama-server",
        owner="llamacpp",
        names=_LLAMA,
        values={"seed": lambda seed: seed % (2**32 - 1)},  # The last of 32 bits means random.
        always={"stream_options": {"include_usage": True}, "timings_per_token": True},
        gbnf=lambda text: {"grammar": text},
        schema=lambda schema: {"json_schema": schema},
        skips_keywords=True,
        # Some versions send the prefill back whatever `echo` says, so all are made to.
        continuing={**_CONTINUE, "echo": True},
        continues_unasked=True,
        parses_prefill=True,
        open_end="default",
        names_tools=False,
        biases_texts=True,
        scores_prompt=False,
        steering=_LLAMA_PENALTIES,
        revealing=lambda tokens: {"preserved_tokens": tokens},
        tokenizing=_LLAMA_TOKENIZING,
        applies_template=True,
        health="/health",
    ),
    "trtllm-serve": Dialect(
        title="trtllm-serve",
        owner="tensorrt_llm",
        names=_without(_VLLM, "parallel_tool_calls"),
        values={"top_k": lambda count: max(count, 0)},
        always=_RUNNING_USAGE,
        gbnf=lambda text: {"response_format": {"type": "ebnf", "ebnf": text}},
        regex=lambda pattern: {"response_format": {"type": "regex", "regex": pattern}},
        # Version 1.2 takes the whole of OpenAI's wrapper for the schema, and so allows anything.
        schema=lambda schema: {"response_format": {"type": "json", "schema": schema}},
        keeps_stop="include_stop_str_in_output",
        assumes_auto=False,
        open_end="default",
        scores_prompt=False,
        steering=_PROMPT_PENALTY,
        revealing=lambda _: {"skip_special_tokens": False, "spaces_between_special_tokens": False},
        health="/health",
    ),
    "sglang": Dialect(
        title="SGLang",
        owner="sglang",
        names=_without(_VLLM, "add_generation_prompt")
        | {"include_stop_str_in_output": "no_stop_trim"},
        values={"top_k": lambda count: count or -1},
        always=_RUNNING_USAGE,
        gbnf=lambda text: {"ebnf": text},
        regex=lambda pattern: {"regex": pattern},
        continuing={"continue_final_message": True},
        appends_prefill=True,
        keeps_stop="no_stop_trim",
        lists_end_token=True,
        revealing=lambda _: {"skip_special_tokens": False},
        tokenizing=Tokenizing(
            "prompt", "add_special_tokens", "text", decoding={"skip_special_tokens": False}
        ),
    ),
    "ollama": Dialect(
        title="Ollama",
        names=_BASIC | _same("top_k", "min_p", "typical_p", "repeat_penalty", "repeat_last_n"),
        values={"top_k": lambda count: max(count, 0), "seed": lambda seed: seed % (2**31 - 1)},
        skips_keywords=True,
        continuing={},
        continues_unasked=True,
        appends_prefill=True,
        is_ollama=True,
        ignores=frozenset({"reasoning_content"}),
        steering={"repeat_penalty": 1.3, "repeat_last_n": 256},
        open_end="default",
        scores_prompt=False,
    ),
    "stopwhen": Dialect(
        title="stopwhen",
        owner="stopwhen",
        names=_LLAMA | _VLLM,
        always={**_RUNNING_USAGE, "return_token_ids": True},
        gbnf=lambda text: {"grammar": text},
        regex=lambda pattern: {"structured_outputs": {"regex": pattern}},
        continuing={"continue_final_message": True},
        is_stopwhen=True,
        open_end="default",
        biases_texts=True,
        steering=_PROMPT_PENALTY,
        # It shows the control tokens that a rule names, so this is a rule that never fires.
        revealing=lambda tokens: {"stop_regex": "[^\\s\\S]" + "".join(map(re.escape, tokens))},
        tokenizing=_LLAMA_TOKENIZING,
        applies_template=True,
        health="/health",
    ),
    "litellm": Dialect(
        title="LiteLLM",
        names=_OPENAI,
        chat_only=_SCHEMAS | {"logprobs"},  # It leaves them out of a completion's stream.
        is_opaque=True,
        scores_prompt=False,
        health="/health/liveliness",
    ),
    "openai": Dialect(title="the OpenAI API", names=_OPENAI, chat_only=_SCHEMAS, is_opaque=True),
}

#: What a server that has not answered yet might support.
ANY_SUPPORTS = frozenset().union(*(dialect.supports for dialect in DIALECTS.values()))
