"""The tool calls in vLLM's output, in the format that its tokenizer's chat template writes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from stopwhen.formats import Toolset
from stopwhen.formats.calls import GENERAL
from stopwhen.formats.inference import infer
from stopwhen.formats.markup import TAG


class Calls(NamedTuple):
    """The calls that one request's replies may have.

    Attributes:
        toolset: None if their format is not known.
        texts: The text of each token in their markup, which vLLM leaves out if it is special.
        forced: Whether the reply has to be a call.
    """

    toolset: Toolset | None
    texts: Mapping[int, str]
    forced: bool


class CallFinder:
    """Works the format out once, for any number of requests.

    Args:
        template: The text of a chat template that replaces the tokenizer's own.
    """

    def __init__(self, tokenizer: Any, template: str | None) -> None:
        def render(messages: list[dict[str, Any]], tools: object, prompt: bool) -> str:
            options = {"tools": tools, "add_generation_prompt": prompt, "chat_template": template}
            text = tokenizer.apply_chat_template(messages, tokenize=False, **options)
            return text if isinstance(text, str) else ""

        found = infer(render, template or str(getattr(tokenizer, "chat_template", ""))).calls
        self._format = None if found is GENERAL else found
        tags = TAG.findall("\n".join(self._format.texts)) if self._format else []
        spellings = {tag: tokenizer.encode(tag, add_special_tokens=False) for tag in tags}
        self._texts = {ids[0]: tag for tag, ids in spellings.items() if len(ids) == 1}

    def calls(self, tools: Sequence[Any] | None, choice: object) -> Calls | None:
        """For a request's `tools` and `tool_choice`, as vLLM's models or as plain JSON."""
        if not tools or choice == "none":
            return None
        plain = (each.model_dump() if hasattr(each, "model_dump") else each for each in tools)
        functions = [each.get("function", each) for each in plain if isinstance(each, Mapping)]
        schemas = {str(each.get("name")): each.get("parameters") or {} for each in functions}
        toolset = Toolset(self._format, schemas) if self._format else None
        return Calls(toolset, self._texts, forced=choice not in (None, "auto"))
