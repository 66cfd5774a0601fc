"""Renders made-up assistant turns through a chat template, to see what it writes around them."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from stopwhen.formats.calls import IdShape, fit_id
from stopwhen.formats.markup import atoms, common_prefix

#: Takes messages, tools or None, and whether to add the generation prompt. It may raise anything.
Render: TypeAlias = Callable[[list[dict[str, Any]], list[dict[str, Any]] | None, bool], str]

QUESTION, THOUGHT, ANSWER = "Zquestion", "Zthought", "Zanswer"
NAMES, KEYS = ("zfirst", "zsecond", "zthird"), ("zkeya", "zkeyb")

_USER = {"role": "user", "content": QUESTION}
_PARAMETERS = {
    "type": "object",
    "properties": {key: {"type": "string", "description": "A value."} for key in KEYS},
    "required": list(KEYS),
}
_TOOLS = [
    {"type": "function", "function": {"name": n, "description": "Go.", "parameters": _PARAMETERS}}
    for n in NAMES
]


@dataclass(frozen=True)
class Probe:
    """One way of giving a template an assistant's turn. What it will not take renders as nothing.

    Attributes:
        ids: The shape of the calls' ids.
        arguments_as_text: Whether arguments are given as JSON text, rather than as an object.
    """

    render: Render
    ids: IdShape = "any"
    arguments_as_text: bool = False

    def conversation(self, messages: list[dict[str, Any]], *, prompt: bool = True) -> str:
        """The whole text, with tools on offer unless the template fails on them."""
        for tools in (_TOOLS, None):
            try:
                return self.render(messages, tools, prompt)
            except Exception:  # A template is a program, and can fail in any way.
                continue
        return ""

    @cached_property
    def prompt(self) -> str:
        """The generation prompt for a question, tools and all."""
        return self.conversation([_USER])

    def turn(self, **fields: Any) -> tuple[str, str]:
        """An assistant's turn, cut where it parts from the generation prompt."""
        text, prompt = "", self.prompt.partition(QUESTION)[2]
        for extra in ({}, {"reasoning_content": ""}):  # A few templates insist on that field.
            messages = [_USER, {"role": "assistant", "content": "", **extra, **fields}]
            text = text or self.conversation(messages, prompt=False).partition(QUESTION)[2]
        shared = prompt if text.startswith(prompt) else common_prefix(text, prompt)
        # A prompt may put instructions of its own before the assistant's role.
        if shared != prompt and text.startswith(role := atoms(prompt)[-1], len(shared)):
            shared += role
        return shared, text[len(shared) :]

    def calls(self, *arguments: Mapping[str, Any], **fields: Any) -> str:
        """A turn with a call for each of the arguments."""
        return self.turn(tool_calls=self.tool_calls(arguments), **fields)[1]

    def tool_calls(self, arguments: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        spelt = [json.dumps(each) if self.arguments_as_text else each for each in arguments]
        return [
            {
                "id": self.id(index),
                "type": "function",
                "function": {"name": NAMES[index], "arguments": each},
            }
            for index, each in enumerate(spelt)
        ]

    def id(self, index: int) -> str:
        return fit_id(self.ids, f"call_zidentifier{'abc'[index]}", NAMES[index], index)
