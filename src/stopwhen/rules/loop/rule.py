"""The `loop` rule and its options."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from stopwhen.rules.base import ACTIONS, ActionName, CommonOptions, Scope, Search
from stopwhen.rules.loop.detector import Detector
from stopwhen.rules.loop.limits import MAX_LOOP_RETRIES
from stopwhen.rules.matcher import Matcher
from stopwhen.rules.settings import setting

if TYPE_CHECKING:
    from typing_extensions import Unpack

Sensitivity = Literal["low", "normal", "high"]

#: How much repetition each sensitivity sits through, as a multiple of the normal amount.
PATIENCE: dict[Sensitivity, float] = {"low": 2.0, "normal": 1.0, "high": 0.4}


@dataclass(frozen=True, repr=False)
class Loop(Search):
    """Fires on a long stretch of text that adds nothing new."""

    type: ClassVar[str] = "loop"
    default_scope: ClassVar[Scope] = "all"

    sensitivity: Sensitivity = setting(
        "Higher catches more loops, and sooner, but stops more healthy replies.",
        enum=list(PATIENCE),
        default="normal",
    )
    action: ActionName = setting(
        "Whether to end the reply, or go back to where the loop began and continue another way.",
        enum=ACTIONS,
        default="stop",
    )
    retries: int = setting(
        "How often one reply may recover before a loop ends it.",
        type="integer",
        minimum=0,
        limit=("MAX_LOOP_RETRIES", MAX_LOOP_RETRIES),
        default=2,
    )

    @property
    def default_retries(self) -> int:
        return self.retries

    def keeps(self, action: ActionName, inserts: bool) -> bool:
        return True  # Even after its retries, since the copies show what happened.

    def matcher(self, before: str, cutting: bool, thinking: bool = False) -> Matcher:
        """A matcher for one part of a reply. `thinking` says that the part is reasoning."""
        return Detector(PATIENCE[self.sensitivity], thinking, cutting)


def loop(
    *,
    sensitivity: Sensitivity = "normal",
    action: ActionName = "stop",
    retries: int = 2,
    **options: Unpack[CommonOptions],
) -> Loop:
    """Stop when the model repeats itself: exactly, under rising numbers, or with small changes.

    A chorus, a table, code or a templated list is not a loop. The reply's `finish_reason` is
    `length`, and `stopped_by.start` is where the first needless copy begins.

    Args:
        sensitivity: `high` catches more loops, and sooner; `low` stops fewer healthy replies.
        action: `recover` goes back to where the loop began, and continues another way.
        retries: How often one reply may recover before a loop ends it.
        **options: As on every rule. `keep=False` cuts the needless copies from the reply.
    """
    return Loop(sensitivity=sensitivity, action=action, retries=retries, **options)
