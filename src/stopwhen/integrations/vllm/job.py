"""What a caller asks of the replies to one prompt."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from stopwhen.errors import RequestError
from stopwhen.formats import Place, Thinking, place_after
from stopwhen.integrations.vllm.calls import Calls
from stopwhen.rules import Rule, Watcher
from stopwhen.rules.function import Function

#: Enough of a prompt's end to hold an opening marker and the blank lines after it.
_TAIL_TOKENS = 8


class Markers:
    """The tokens that open and close the thinking, as vLLM's reasoning parser names them.

    Attributes:
        texts: The text of each, which vLLM leaves out if it is a special token.
    """

    def __init__(self, opening: int, closing: int, tokenizer: Any) -> None:
        self._decode = partial(tokenizer.decode, skip_special_tokens=False)
        self.texts = {token: str(self._decode([token])) for token in (opening, closing)}
        self.thinking = Thinking(self.texts[opening], self.texts[closing])

    @classmethod
    def of(cls, vllm_config: Any, tokenizer: Any) -> Markers | None:
        """The markers, if vLLM was given a reasoning parser and each is a single token."""
        config = vllm_config.reasoning_config
        if config is None or not config.enabled:
            return None
        opening, closing = config.reasoning_start_token_ids, config.natural_reasoning_end_token_ids
        return cls(opening[0], closing[0], tokenizer) if len(opening) == len(closing) == 1 else None

    def place(self, prompt: Sequence[int], prefill: str) -> Place:
        """Where the reply to a prompt begins. A prefill ends the prompt, and is the reply's."""
        ending = "" if prefill else self._decode(list(prompt[-_TAIL_TOKENS:]))
        return place_after(ending, self.thinking)


@dataclass(frozen=True)
class Job:
    """A rule that is known to work inside vLLM's loop.

    Attributes:
        markers: What sets the thinking apart, or None if all the output is the answer.
        prefill: The final assistant message that the reply continues.
        echo: Whether the prefill is returned, so that offsets count it.
        calls: The tool calls that the rule is to spare.

    Raises:
        RequestError: The rule cannot be honoured here.
    """

    rule: Rule
    markers: Markers | None
    prefill: str = ""
    echo: bool = False
    calls: Calls | None = None

    def __post_init__(self) -> None:
        Watcher(self.rule)  # It refuses async functions and loop recovery.
        if self.markers is None and any(member.scope == "reasoning" for member in self.rule.walk()):
            raise RequestError(
                'scope="reasoning" needs vLLM to run with a reasoning parser whose markers are '
                "single tokens (--reasoning-parser); without one, rules read all of the output",
                param="stop_when",
            )

    @cached_property
    def has_functions(self) -> bool:
        """Whether anything will look at more than the text and the token ids."""
        return any(isinstance(member, Function) for member in self.rule.walk())


def prefill_of(messages: Sequence[Mapping[str, Any]]) -> str:
    """The text of the final message, which `continue_final_message` makes the reply's start."""
    content = messages[-1].get("content") if messages else None
    if isinstance(content, list | tuple):
        parts = (part if isinstance(part, str) else part.get("text") for part in content)
        return "\n".join(part for part in parts if isinstance(part, str))
    return content if isinstance(content, str) else ""
