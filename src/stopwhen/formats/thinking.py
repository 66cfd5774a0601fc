"""The markers around a model's thinking, and around its answer."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

#: Where a reply stands. At its `opening`, the model may still choose to think.
Place = Literal["opening", "reasoning", "answer"]


class Thinking(NamedTuple):
    """A pair of markers, and the markup that the model expects before and after the second."""

    opener: str
    closer: str
    before: str = ""
    after: str = ""

    @property
    def closing(self) -> str:
        """What ends the thinking and leads into the answer."""
        return self.before + self.closer + self.after


class Frame(NamedTuple):
    """The markup around the answer, where a model has any, as gpt-oss has its `final` channel.

    Attributes:
        openers: What leads into the answer: the template's own, then any others.
        closer: What ends the answer, where more may follow it.
        joint: What begins each part after the first, where every part is a message of its own.
        ending: What is left of the turn after the closer.
    """

    openers: tuple[str, ...] = ()
    closer: str = ""
    joint: str = ""
    ending: str = ""

    @property
    def opener(self) -> str:
        return self.openers[0] if self.openers else ""


NO_FRAME = Frame()
THINK = Thinking("<think>", "</think>", "\n", "\n\n")

#: `</think>` and its kin, such as `</thinking>`, `</thought>` and `</seed:think>`.
_TAG = re.compile(r"</((?:\w+[:|])?(?:think|thinking|thought))>")
_OTHERS = (
    Thinking("[THINK]", "[/THINK]"),
    Thinking("◁think▷", "◁/think▷"),
    Thinking("<|START_THINKING|>", "<|END_THINKING|>"),
    Thinking("<|inner_prefix|>", "<|inner_suffix|>"),
    Thinking("<|channel>thought", "<channel|>", "\n"),
)


def thinking_of(template: str) -> Thinking | None:
    """The markers that a chat template writes or looks for."""
    if THINK.opener in template or THINK.closer in template:
        return THINK
    if tag := _TAG.search(template):
        return THINK._replace(opener=f"<{tag[1]}>", closer=tag[0])
    return next((each for each in _OTHERS if each.closer in template), None)


def speaks_of_thinking(template: str) -> bool:
    """Whether a chat template shows any sign that its model thinks, in whatever markers."""
    return bool(re.search("think|thought|reason", template, re.IGNORECASE))


def place_after(prompt: str, thinking: Thinking | None, frame: Frame = NO_FRAME) -> Place:
    """Where the reply to a prompt begins, since a template may open or close the thinking."""
    ending = prompt[-256:].rstrip()
    if thinking is None or ending.endswith(frame.openers):
        return "answer"
    if ending.endswith(thinking.closer) and thinking.closer != frame.closer:
        return "answer"
    return "reasoning" if ending.endswith(thinking.opener) else "opening"
