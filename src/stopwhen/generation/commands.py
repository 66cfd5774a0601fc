"""What a choice's state machine asks of its driver.

Each command ends the engine's present request. Unless it is `Stop`, the driver then makes another,
which continues the transcript. `Spell` is only a question.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from stopwhen.generation.replies import Chunk
from stopwhen.grammar import Grammar
from stopwhen.rules.watching.queries import Query


@dataclass(frozen=True)
class Stop:
    """The reply is over."""


@dataclass(frozen=True)
class GoBack:
    """The end of the transcript is discarded, and the model is to steer away from a loop in it."""

    loop: str = ""


@dataclass(frozen=True)
class Insert:
    """Text is added to the transcript on the model's behalf."""


@dataclass(frozen=True)
class Constrain:
    """The text from the offset `start`, or else from the answer's first, is held to a grammar."""

    grammar: Grammar | None
    start: int | None = None


@dataclass
class Spell:
    """Asks for the tokens of a text, which the driver fills in if the engine knows them.

    Attributes:
        inserted: The end of the text that is new to the reply, and so counts as prompt.
    """

    text: str
    inserted: str
    tokens: Sequence[tuple[int, bytes]] = ()


Command: TypeAlias = Stop | GoBack | Insert | Constrain
Event: TypeAlias = Chunk | Query | Spell | Command
