"""The tokenizer, sampling defaults and grammar compiler that a model's jobs share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from stopwhen.engines.local.runner import Tokenizer
from stopwhen.engines.local.sampler import DEFAULTS
from stopwhen.engines.prompt import PromptReader
from stopwhen.grammar.compiler import Compiler


class Model:
    """Everything about a model but its weights. It is safe to use from any thread.

    Args:
        context: Tokens for each request.
        defaults: The sampling values that the model's makers set in place of llama.cpp's.
        llama_vocabulary: llama.cpp's handle on the vocabulary. Without one there is no DRY.
        speculates: Whether jobs make drafts. The runner must be able to truncate anywhere.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        context: int,
        defaults: Mapping[str, Any],
        llama_vocabulary: Any = None,
        *,
        speculates: bool = False,
    ) -> None:
        self.tokenizer = tokenizer
        self.context = context
        self.speculates = speculates
        self.defaults = {**DEFAULTS, **defaults}
        self.dry = None
        if llama_vocabulary:
            from stopwhen.engines.local.llama_chain import DrySamplers

            self.dry = DrySamplers(llama_vocabulary)
        self.prompts = PromptReader(tokenizer, context)
        self.compiler = Compiler(tokenizer)
