"""Translates a request into the inputs that mean the same to TensorRT-LLM."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from stopwhen.engines.grammars import gbnf_of, refuse_skipped_keywords
from stopwhen.engines.healing import split_space
from stopwhen.engines.prompt import PromptReader
from stopwhen.engines.protocol import Conversation, PromptInfo, Request
from stopwhen.engines.template import Rendered
from stopwhen.engines.triton.tokenizer import HubTokenizer
from stopwhen.errors import unsupported
from stopwhen.grammar import Grammar, JsonSchema, Regex
from stopwhen.params import Params

if TYPE_CHECKING:  # These need the triton extra, which the manual's table of parameters does not.
    from stopwhen.engines.triton.models import ServedModel, Target

NEEDS_TOKENIZER = "Triton does not share its tokenizer; give it with --tokenizer"

_PENALTIES = ("repetition_penalty", "presence_penalty", "frequency_penalty")
_SHAPES = ("grammar", "json_schema", "response_format", "structured_outputs")


def supported(target: Target) -> frozenset[str]:
    """The parameters that a target acts on."""
    model = target.model
    names = {*filter(model.takes, ("temperature", "top_k", "top_p", "seed", "min_tokens"))}
    names |= {*filter(model.takes, _PENALTIES)}
    if model.takes("end_id"):
        names.add("ignore_eos")
    if model.takes_tokens:
        names |= {"stop_token_ids", "return_token_ids", "echo"}
    return frozenset(names.union(_SHAPES) if target.takes_grammars else names)


@dataclass(frozen=True)
class InferRequest:
    """A request that is ready to send, and what is needed to read the answer.

    Attributes:
        prompt: As it is sent, in tokens or as text. A whole reply may repeat it.
        budget: The most tokens that the reply may have.
        space: The end of the prefix that was left for the model to write, as part of a word.
        named: The control tokens that give text.
    """

    inputs: dict[str, Any]
    prompt: list[int] | str
    prompt_info: PromptInfo
    budget: int
    space: str
    named: frozenset[int]
    ignores_end: bool


class InputBuilder:
    """Makes an `InferRequest` of a `Request`, or refuses it. It is slow, and safe on any thread."""

    def __init__(self, target: Target, tokenizer: HubTokenizer | None, context: int) -> None:
        self._target = target
        self._tokenizer = tokenizer
        self._context = context
        self.prompts = PromptReader(tokenizer, context) if tokenizer else None

    def build(self, request: Request) -> InferRequest:
        if isinstance(request.prompt, Conversation):
            raise unsupported("messages", f"a chat needs the model's template. {NEEDS_TOKENIZER}")
        model, params = self._target.model, request.params
        if not model.takes_tokens:
            request = replace(request, generated=())  # The server tokenizes the prefix.
        prefix, space = split_space(request)
        tokens: list[int] = []
        named: frozenset[int] = frozenset()
        if self.prompts:
            self.prompts.check_ids(params.get("stop_token_ids", ()), "stop_token_ids")
            named = self.prompts.named_in(request.named)
            tokens, _ = self.prompts.read(replace(request, prefix=prefix), named)
        room = self._context - len(tokens)
        budget = min(params.get("max_tokens", room), room)
        ignores_end = params.get("ignore_eos", False) and not request.grammar

        inputs = _sampling_inputs(request, model)
        if request.grammar:
            kind, guide = _guide(request.grammar, request.prefix[request.grammar_from :], space)
            inputs |= {"guided_decoding_guide_type": kind, "guided_decoding_guide": guide}
        if "min_tokens" in inputs:
            inputs["min_tokens"] = min(inputs["min_tokens"], budget)
        inputs["stream"] = streams = self._target.streams
        # The space may come as a token of its own, which is not part of the reply.
        inputs["max_tokens"] = min(budget + bool(space and streams), room)
        inputs |= {"exclude_input_in_output": True, "return_finish_reason": True}
        inputs["stop_when"] = "[]"  # The drop-in model's default rules are for other clients.
        prompt: list[int] | str
        if model.takes_tokens:
            prompt = inputs["input_ids"] = tokens
            inputs["input_lengths"] = len(tokens)
            if self._tokenizer and self._tokenizer.end_id is not None and not ignores_end:
                inputs["end_id"] = self._tokenizer.end_id
        else:
            prompt = inputs["text_input"] = self._text(request, prefix, tokens)
            if ignores_end:
                inputs["end_id"] = -1
        prompt_info = PromptInfo(len(tokens), text=self._echo(request))
        return InferRequest(inputs, prompt, prompt_info, budget, space, named, ignores_end)

    def _text(self, request: Request, prefix: str, tokens: list[int]) -> str:
        """The prompt for a model that tokenizes it."""
        prompt, tokenizer, name = request.prompt, self._tokenizer, self._target.model.name
        if isinstance(prompt, Rendered):
            if prompt.quoted:
                fault = f"spells a control token, which {name} would obey rather than read as text"
                raise unsupported("messages", fault)
            prompt = prompt.text
        if isinstance(prompt, str):
            text = prompt + prefix
        elif tokenizer:
            text = tokenizer.decode(tokens).decode()
        else:
            raise unsupported("prompt", f"{name} takes text, not token ids. {NEEDS_TOKENIZER}")
        if tokenizer and tokenizer.begin_id is not None:  # The server adds this one.
            text = text.removeprefix(tokenizer.pieces[tokenizer.begin_id].decode())
        if tokenizer and not isinstance(prompt, str) and tokenizer.with_additions(text) != tokens:
            raise unsupported("prompt", f"{name} takes text, and no text gives these token ids")
        return text

    def _echo(self, request: Request) -> str | None:
        if request.echo and self._tokenizer and isinstance(request.prompt, list | tuple):
            return self._tokenizer.decode(request.prompt).decode()
        return None


def _sampling_inputs(request: Request, model: ServedModel) -> dict[str, Any]:
    params: dict[str, Any] = dict(request.params)
    inputs = {name: params[name] for name in _PENALTIES if name in params}
    if request.avoid:
        # The LLM-API model has no repetition penalty.
        has_repetition = model.takes("repetition_penalty")
        name, least = ("repetition_penalty", 1.3) if has_repetition else ("frequency_penalty", 0.7)
        inputs[name] = max(inputs.get(name, least), least)
    if params.get("min_tokens") and not request.grammar:
        inputs["min_tokens"] = params["min_tokens"]
    # TensorRT-LLM's own default is the same seed every time.
    seed = params.get("seed", -1)
    inputs["seed"] = secrets.randbits(63) if seed == -1 else seed % 2**64
    return inputs | _truncation(request.params)


def _truncation(params: Params) -> dict[str, Any]:
    """TensorRT-LLM is greedy, whatever the temperature, unless `top_k` or `top_p` is set."""
    if 0 in (params.get("temperature"), params.get("top_p")):
        return {"top_k": 1}  # It takes neither of those at 0.
    if not params.keys() & {"temperature", "top_k", "top_p"}:
        return {}
    inputs = {"temperature": params.get("temperature", 1), "top_p": params.get("top_p", 1)}
    top_k = params.get("top_k", 0)
    return inputs | ({"top_k": min(top_k, 2**31 - 1)} if top_k > 0 else {})


def _guide(grammar: Grammar, start: str, owed: str) -> tuple[str, str]:
    """The type and the text of the guide after `start`, of which `owed` is yet to be written."""
    if isinstance(grammar, JsonSchema):
        refuse_skipped_keywords(grammar, "Triton", llama_cpp=False)
    match grammar:
        case JsonSchema() if not (start or owed):
            return "json_schema", grammar.text
        case Regex() if not (start or owed):
            return "regex", grammar.pattern
    return "ebnf_grammar", gbnf_of(grammar, "Triton", start, owed)
