"""Every parameter, declared once.

This one class validates requests, completes keyword arguments in an editor, and gives the command
line its flags, `/docs` its schema and the manual its table. A key that is absent is unset.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, SkipValidation, with_config
from typing_extensions import TypedDict

from stopwhen.params.classes import ResponseFormat, Schema, StructuredOutputs, Tool
from stopwhen.params.kinds import (
    ChatOnly,
    Count,
    CountOrAll,
    Flag,
    Neutral,
    Number,
    OneOrMany,
    Seed,
    Share,
    Tunes,
    within,
)
from stopwhen.rules import limits as rule_limits

_documented = with_config(ConfigDict(use_attribute_docstrings=True))
_closed = with_config(ConfigDict(extra="forbid", allow_inf_nan=False))

Phrases = Annotated[Sequence[str], OneOrMany, within("MAX_PHRASES", rule_limits), Neutral([])]


@_closed
class RepetitionDetection(TypedDict, total=False):
    max_pattern_size: Count
    min_pattern_size: Count
    min_count: Count


@_closed
class VoteOptions(TypedDict, total=False):
    lead: Annotated[Count, Field(ge=1)] | None
    width: Annotated[Count, Field(ge=1)] | None
    key: SkipValidation[Any]


@_documented
class Stopping(TypedDict, total=False):
    stop: Annotated[Sequence[str], OneOrMany, within("MAX_STOPS")]
    """Texts that end the reply, and are cut from it."""
    stop_when: SkipValidation[Any]
    """A rule, or a list of rules, that ends the reply."""
    stop_regex: Annotated[Sequence[str], OneOrMany, within("MAX_STOPS")]
    """Patterns that end the reply, and stay in it."""
    stop_token_ids: Annotated[Sequence[Count], within("MAX_TOKEN_ENTRIES"), Neutral([])]
    """Tokens that end the reply."""
    banned_strings: Phrases
    """Texts that the model goes back from, in any case, even inside a word."""
    bad_words: Phrases
    """Whole words that the model goes back from, in the case that is given."""
    include_stop_str_in_output: Flag
    """Keep the text of `stop` or `stop_token_ids` that ended the reply."""
    repetition_detection: RepetitionDetection
    """Stop at `min_count` copies of `min_pattern_size` to `max_pattern_size` tokens, as in vLLM."""
    max_tokens: CountOrAll
    """The most tokens to generate. Unset, or -1, runs to the end of the context."""
    min_tokens: Annotated[Count, Neutral(0)]
    """Tokens to generate before a rule or an end-of-sequence token may end the reply."""
    max_time: Annotated[Number, Field(gt=0)]
    """Seconds, from the arrival of the request, after which the reply is cut short."""
    ignore_eos: Annotated[Flag, Neutral(False)]
    """Let no end-of-sequence token end the reply."""


@_documented
class Sampling(TypedDict, total=False):
    temperature: Annotated[Number, Field(ge=0)]
    """Divides the logits. 0 always takes the likeliest token."""
    top_k: Annotated[CountOrAll, Neutral(0), Neutral(-1)]
    """Keep this many of the likeliest tokens. 0 keeps all."""
    top_p: Annotated[Share, Neutral(1)]
    """Keep the likeliest tokens whose probabilities add up to this."""
    min_p: Annotated[Share, Neutral(0)]
    """Keep tokens that are at least this share as likely as the likeliest."""
    typical_p: Annotated[Share, Neutral(1)]
    """Keep the most typical tokens whose probabilities add up to this."""
    top_n_sigma: Annotated[Number, Neutral(-1), Neutral(0)]
    """Keep tokens within this many standard deviations of the highest logit."""
    min_keep: Annotated[Count, Neutral(0), Neutral(1)]
    """The fewest tokens that `top_p`, `min_p`, `typical_p` and XTC may leave."""
    dynatemp_range: Annotated[Number, Neutral(0)]
    """Vary the temperature by this much either way, following the entropy."""
    dynatemp_exponent: Annotated[Number, Tunes("dynatemp_range")]
    """The power to which that entropy is raised."""
    xtc_probability: Annotated[Share, Neutral(0)]
    """How often to exclude the top choices (XTC)."""
    xtc_threshold: Annotated[Share, Tunes("xtc_probability")]
    """The probability from which a token is a top choice."""
    dry_multiplier: Annotated[Number, Neutral(0)]
    """The penalty for extending a repeated sequence (DRY)."""
    dry_base: Annotated[Number, Field(ge=1), Tunes("dry_multiplier")]
    """The factor by which that penalty grows with each token."""
    dry_allowed_length: Annotated[Count, Tunes("dry_multiplier")]
    """The longest repeat that goes unpunished."""
    dry_penalty_last_n: Annotated[CountOrAll, Tunes("dry_multiplier")]
    """How many tokens DRY looks back. -1 is the whole context."""
    dry_sequence_breakers: Annotated[
        Sequence[Annotated[str, Field(min_length=1)]],
        within("MAX_DRY_BREAKERS"),
        Tunes("dry_multiplier"),
    ]
    """Texts that no repeat reaches across."""
    mirostat: Annotated[Literal[0, 1, 2], Neutral(0)]
    """The version of Mirostat to use in place of the other samplers."""
    mirostat_tau: Annotated[Number, Tunes("mirostat")]
    """The surprise that Mirostat aims for."""
    mirostat_eta: Annotated[Number, Tunes("mirostat")]
    """Mirostat's learning rate."""
    adaptive_target: Annotated[Number, Field(le=1), Neutral(-1)]
    """Prefer tokens near this probability (adaptive-p). Negative is off."""
    adaptive_decay: Annotated[Number, Field(ge=0, le=0.99), Tunes("adaptive_target")]
    """How slowly adaptive-p forgets."""
    samplers: Annotated[Sequence[str], OneOrMany, within("MAX_SAMPLERS")]
    """The samplers to run, in order, by llama.cpp's names or letters."""
    repeat_penalty: Annotated[Number, Field(gt=0), Neutral(1)]
    """llama.cpp's penalty on the last `repeat_last_n` tokens."""
    repeat_last_n: Annotated[CountOrAll, Neutral(64)]
    """How many tokens the repeat, presence and frequency penalties look back. -1 is all."""
    repetition_penalty: Annotated[Number, Field(gt=0), Neutral(1)]
    """vLLM's penalty on every token of the prompt and the reply."""
    presence_penalty: Annotated[Number, Neutral(0)]
    """Taken from the logit of a token that has appeared."""
    frequency_penalty: Annotated[Number, Neutral(0)]
    """Taken from the logit of a token for each time that it has appeared."""
    logit_bias: Annotated[
        Mapping[Any, Number | Flag] | Sequence[tuple[Any, Number | Flag]],
        within("MAX_TOKEN_ENTRIES"),
        Neutral({}),
        Neutral([]),
    ]
    """What to add to the logits of token ids, or of the tokens of texts. `false` bans."""
    seed: Annotated[Seed, Neutral(-1)]
    """Makes sampling repeatable. Unset, or -1, is random."""


@_documented
class Shape(TypedDict, total=False):
    grammar: str
    """A GBNF grammar for the reply."""
    json_schema: Schema
    """A JSON Schema for the reply."""
    response_format: ResponseFormat
    """OpenAI's `text`, `json_object` or `json_schema` format."""
    structured_outputs: StructuredOutputs
    """One of vLLM's `regex`, `choice`, `json`, `json_object` and `grammar`."""
    start: str
    """Text that the reply begins with."""


@_documented
class Output(TypedDict, total=False):
    model: str
    """The model that a remote engine is asked for. A local engine accepts any name."""
    n: Annotated[Count, Field(ge=1), within("MAX_CHOICES")]
    """How many choices to generate."""
    vote: Annotated[Flag | VoteOptions, Neutral(False)]
    """Sample until one answer is `lead` votes ahead, with `n` as the cap."""
    logprobs: Annotated[Flag | Count, within("MAX_TOP_LOGPROBS")]
    """Report each token's log probability. A number also asks for that many alternatives."""
    top_logprobs: Annotated[Count, within("MAX_TOP_LOGPROBS")]
    """How many alternatives to report for each token."""
    echo: Flag
    """Return the prompt of a completion, or the prefill of a chat, ahead of the reply."""
    return_token_ids: Annotated[Flag, Neutral(False)]
    """Put the ids of the reply's tokens in an HTTP response."""
    cache_prompt: Annotated[Flag, Neutral(True)]
    """Reuse the work done on an earlier prompt that began the same way."""


@_documented
class Chat(TypedDict, total=False):
    tools: Annotated[Sequence[Tool], within("MAX_TOOLS"), Neutral([]), ChatOnly()]
    """Functions that the model may call."""
    tool_choice: Annotated[
        Literal["auto", "none", "required"] | Mapping[str, Any],
        Neutral("auto"),
        Neutral("none"),
        ChatOnly(),
    ]
    """`auto`, `none`, `required`, or the function that must be called."""
    parallel_tool_calls: Annotated[Flag, Tunes("tools"), ChatOnly()]
    """Whether one reply may make several calls."""
    continue_final_message: Annotated[Flag, Neutral(False), ChatOnly()]
    """Whether a final assistant message is continued, as it is by default, or answered."""
    add_generation_prompt: Annotated[Flag, Neutral(True), ChatOnly()]
    """Whether the template opens the assistant's turn."""
    chat_template_kwargs: Annotated[Mapping[str, Any], Neutral({}), ChatOnly()]
    """Further variables for the chat template, such as `enable_thinking`."""
    reasoning_effort: Annotated[str, ChatOnly()]
    """How hard to think, for a template or a server that takes it."""
    thinking_budget: Annotated[CountOrAll, Neutral(-1), ChatOnly()]
    """Tokens after which the thinking is closed, so that the model answers."""
    thinking_budget_message: Annotated[str, Tunes("thinking_budget"), ChatOnly()]
    """Text that is written at the end of the thinking, when the budget closes it."""


@_closed
class Params(Stopping, Sampling, Shape, Output, Chat, total=False):
    """The parameters of a request: the same over HTTP, in Python and on the command line."""

    #: Not given by callers: the fields that a remote server is sent as they are, such as `user`.
    passed_on: Mapping[str, Any]


GROUPS = {
    "stopping": Stopping,
    "sampling": Sampling,
    "shape": Shape,
    "output": Output,
    "chat": Chat,
}
