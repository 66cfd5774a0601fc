"""What a choice's state machine asks of its driver.

Each command ends the engine's present request. Unless it is `Stop`, the driver then makes another,
which continues the transcript.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from stopwhen.engines.protocol import FinishReason
from stopwhen.grammar import Grammar


@dataclass(frozen=True)
class Stop:
    """The reply is over."""

    reason: FinishReason


@dataclass(frozen=True)
class GoBack:
    """The end of the transcript is discarded, and the model is to steer away from `avoid`."""

    avoid: str = ""


@dataclass(frozen=True)
class Insert:
    """This text is added to the transcript on the model's behalf."""

    text: str


@dataclass(frozen=True)
class Constrain:
    """The text from the offset `start`, or else from the answer's first, is held to a grammar."""

    grammar: Grammar | None
    start: int | None = None


Command: TypeAlias = Stop | GoBack | Insert | Constrain
