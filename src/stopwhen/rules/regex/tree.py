"""A pattern with its flags applied, in seven kinds of node; and the anchors, in those terms."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Literal:
    """Exactly this character."""

    character: str


@dataclass(frozen=True, slots=True)
class Class:
    """Any character that `source`, a pattern for a single one, matches.

    `cost` is the work of compiling that, in steps.
    """

    source: str
    cost: int = 20


@dataclass(frozen=True, slots=True)
class Sequence:
    items: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Choice:
    """The first of the options that lets the whole pattern match."""

    options: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Repeat:
    body: Node
    least: int
    most: int | None
    greedy: bool = True


@dataclass(frozen=True, slots=True)
class Group:
    body: Node
    number: int


@dataclass(frozen=True, slots=True)
class Look:
    """A lookahead or, if `behind` gives the width of its body, a lookbehind.

    Anchors and word boundaries are written as these too.
    """

    body: Node
    negated: bool = False
    behind: int | None = None


Node: TypeAlias = Literal | Class | Sequence | Choice | Repeat | Group | Look


@dataclass(frozen=True, slots=True)
class Tree:
    """A whole pattern, with how many groups it has and the numbers of the named ones."""

    root: Node
    group_count: int
    group_names: dict[str, int]


ANYTHING = Class("(?s).")
NOT_NEWLINE = Class(".")

START = Look(ANYTHING, negated=True, behind=1)
END = Look(ANYTHING, negated=True)
LINE_START = Look(NOT_NEWLINE, negated=True, behind=1)
LINE_END = Look(NOT_NEWLINE, negated=True)

#: `$` without MULTILINE: the end, or just before a final newline.
LAST_LINE_END = Look(Sequence((Repeat(Literal("\n"), 0, 1), END)))


@cache
def word_boundary(*, negated: bool, ascii_only: bool) -> Node:
    r"""`\b`, or if negated `\B`."""
    word = Class(r"(?a)\w" if ascii_only else r"\w")
    after_word = Sequence((Look(word, behind=1), Look(word, negated=not negated)))
    after_other = Sequence((Look(word, negated=True, behind=1), Look(word, negated=negated)))
    return Choice((after_word, after_other))
