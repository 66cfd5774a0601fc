"""From a request to a model's inputs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from stopwhen.engines.prompt import PromptReader
from stopwhen.engines.protocol import Conversation, PromptInfo, Request
from stopwhen.engines.remote.faults import unsupported
from stopwhen.engines.remote.prefix import split_space
from stopwhen.engines.template import Rendered
from stopwhen.engines.triton.sampling import grammar_inputs, sampling_inputs
from stopwhen.engines.triton.target import Target
from stopwhen.engines.triton.tokenizer import Tokenizer

NEEDS_TOKENIZER = "Triton does not share its tokenizer; give it with --tokenizer"


@dataclass(frozen=True)
class Draft:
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


class Drafter:
    """Does the slow work on a request, and finds its faults. It may run on any thread."""

    def __init__(self, target: Target, tokenizer: Tokenizer | None, context: int) -> None:
        self._target = target
        self._tokenizer = tokenizer
        self._context = context
        self.prompts = PromptReader(tokenizer, context) if tokenizer else None

    def draft(self, request: Request) -> Draft:
        if isinstance(request.prompt, Conversation):
            raise unsupported("messages", f"a chat needs the model's template. {NEEDS_TOKENIZER}")
        model, params = self._target.model, request.params
        prefix, space = split_space(request.prefix)
        tokens: list[int] = []
        named: frozenset[int] = frozenset()
        if self.prompts:
            self.prompts.check_ids(params.get("stop_token_ids", ()), "stop_token_ids")
            named = self.prompts.named_in(request.named)
            tokens, _ = self.prompts.read(replace(request, prefix=prefix), named)
        room = self._context - len(tokens)
        budget = min(params.get("max_tokens", room), room)
        ignores_end = params.get("ignore_eos", False) and not request.grammar

        inputs = sampling_inputs(request, model) | grammar_inputs(request, space)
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
        return Draft(inputs, prompt, prompt_info, budget, space, named, ignores_end)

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
