"""What the choices of a prompt would each have to work out before their first token."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stopwhen.formats import Part, Splitter
from stopwhen.rules.watching.forking import fork

if TYPE_CHECKING:
    from stopwhen.generation.plan import Plan

TEXTS: tuple[Part, ...] = ("answer", "reasoning")


class Opening:
    """A plan's forced start, split and screened. Make it off an event loop.

    Attributes:
        part: The part that the start ends in.
        text: What the start has of that part.
        length: How much of the start has been split. The rest is in a call.
        is_markup: Whether that is all markup, so that the model has yet to begin a part.
        returned: For each part, the text of the start that the client is sent.
    """

    def __init__(self, plan: Plan) -> None:
        toolset = plan.calls.toolset if plan.calls else None
        self._splitter = splitter = Splitter(plan.thinking, plan.place, toolset, plan.frame)
        pieces = splitter.feed(plan.start) + splitter.flush("pause")
        texts = {part: "".join(p.text for p in pieces if p.kind == part) for part in TEXTS}
        self.part = splitter.part
        self.text = texts[self.part]
        self.length = sum(len(piece.text) for piece in pieces)
        self.is_markup = all(piece.kind == "markup" for piece in pieces)
        self.returned: dict[Part, str] = {}
        if plan.returns_start and plan.start:
            shown = plan.screen.cut if plan.screen else str
            self.returned = {part: shown(text) for part, text in texts.items()}

    def splitter(self) -> Splitter:
        """A new splitter, which has read the start."""
        return fork(self._splitter, {})
