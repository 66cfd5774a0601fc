"""The markers around a model's thinking."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

#: Where a reply stands. At its `opening`, the model may still choose to think.
Place = Literal["opening", "reasoning", "answer"]


class Thinking(NamedTuple):
    """A pair of markers, and the white space that the model expects around the second."""

    opener: str
    closer: str
    before: str = ""
    after: str = ""

    @property
    def closing(self) -> str:
        """What ends the thinking and leads into the answer."""
        return self.before + self.closer + self.after


THINK = Thinking("<think>", "</think>", "\n", "\n\n")

#: `</think>` and its kin, such as `</thinking>`, `</thought>` and `</seed:think>`.
_TAG = re.compile(r"</((?:\w+[:|])?(?:think|thinking|thought))>")
_OTHERS = (
    Thinking("[THINK]", "[/THINK]"),
    Thinking("◁think▷", "◁/think▷"),
    Thinking("<|START_THINKING|>", "<|END_THINKING|>"),
    Thinking("<|channel>thought", "<channel|>", "\n"),
)


def thinking_of(template: str) -> Thinking | None:
    """The markers that a chat template writes or looks for."""
    if THINK.opener in template or THINK.closer in template:
        return THINK
    if tag := _TAG.search(template):
        return THINK._replace(opener=f"<{tag[1]}>", closer=tag[0])
    return next((each for each in _OTHERS if each.closer in template), None)


def place_after(prompt: str, thinking: Thinking | None) -> Place:
    """Where the reply to a prompt begins, since a template may open or close the thinking."""
    ending = prompt[-256:].rstrip()
    if thinking is None or ending.endswith(thinking.closer):
        return "answer"
    return "reasoning" if ending.endswith(thinking.opener) else "opening"
