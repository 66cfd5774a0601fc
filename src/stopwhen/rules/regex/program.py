"""A tree compiled to instructions, each of which names the ones that follow it.

Counted repeats are not written out, so a program is as short as its pattern. A thread carries the
counts of the repeats around it as the digits of one number, the outermost repeat's lowest.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from stopwhen.rules.regex import tree
from stopwhen.rules.regex.alphabet import Alphabet, Label

#: The address of the end of the pattern, and of every lookaround's body.
ACCEPT = 0


class Digit(NamedTuple):
    """Where a repeat's count is kept: it is `counts // unit % base`."""

    unit: int
    base: int


@dataclass(slots=True)
class Read:
    """Take a character whose kind has `label`.

    Of two threads here that differ only in the digit `lead`, the one that has counted further
    matches whenever the other does.
    """

    label: Label
    then: int
    lead: Digit | None


@dataclass(slots=True)
class Fork:
    """Try each address in turn."""

    options: list[int]


@dataclass(slots=True)
class Loop:
    """Go through `body`, which leads back here, or on to `then`. `bit` tells nested loops apart."""

    least: int
    most: int | None
    greedy: bool
    unit: int
    bit: int
    then: int
    body: int = ACCEPT


@dataclass(slots=True)
class Save:
    """Note the position. Group n begins at mark 2n and ends at mark 2n + 1."""

    mark: int
    then: int


@dataclass(slots=True)
class Check:
    """Go on if the lookaround with this number holds."""

    look: int
    then: int


Instruction: TypeAlias = Read | Fork | Loop | Save | Check


class Lookaround(NamedTuple):
    """A compiled `tree.Look`. If it can set groups, a thread that passes it notes `mark`."""

    entry: int
    negated: bool
    behind: int | None
    mark: int | None


class _Place(NamedTuple):
    """What an instruction needs to know of the nodes around it."""

    unit: int = 1
    bit: int = 1
    lead: Digit | None = None
    behind: bool = False


class Program:
    """A compiled pattern.

    Attributes:
        instructions: The instructions, by address.
        entry: The address at which a match begins.
        looks: The lookarounds, each after any that is inside it.
        reach: How many characters before a position can matter to a match that begins there.
        has_start_anchor: Whether it has `\\A`, or a `^` that means the same.
    """

    def __init__(self, pattern: tree.Tree) -> None:
        self.group_count = pattern.group_count
        self.group_names = pattern.group_names
        self.instructions: list[Instruction] = [Fork([])]
        self.looks: list[Lookaround] = []
        self.alphabet = Alphabet()
        # By identity: that is enough to share each anchor, and much quicker than comparing trees.
        self._look_numbers: dict[int, int] = {}
        # The addresses from which there is nothing left to match.
        self._endings = {ACCEPT}
        self.entry = self._compile(pattern.root, ACCEPT, _Place())
        widths = [look.behind for look in self.looks if look.behind is not None]
        self.reach = max(widths, default=-1) + 1
        self.has_start_anchor = id(tree.START) in self._look_numbers

    def _compile(self, node: tree.Node, then: int, place: _Place) -> int:
        """Add instructions that match `node` and go on to `then`. Return the first's address."""
        match node:
            case tree.Literal() | tree.Class():
                return self._add(Read(self.alphabet.label(node), then, place.lead))
            case tree.Sequence():
                for item in reversed(node.items):
                    then = self._compile(item, then, place)
                return then
            case tree.Choice():
                return self._add(Fork([self._compile(item, then, place) for item in node.options]))
            case tree.Group():
                end = self._add(Save(2 * node.number + 1, then))
                if then in self._endings:
                    self._endings.add(end)
                return self._add(Save(2 * node.number, self._compile(node.body, end, place)))
            case tree.Repeat():
                return self._repeat(node, then, place)
            case tree.Look():
                return self._add(Check(self._look(node), then))

    def _repeat(self, node: tree.Repeat, then: int, place: _Place) -> int:
        loop = Loop(node.least, node.most, node.greedy, place.unit, place.bit, then)
        address = self._add(loop)
        # With no upper bound, counting past the lower one would tell us nothing.
        base = (node.least if node.most is None else node.most) + 1
        lead = place.lead
        if node.least > 1 and (node.most is None or (then in self._endings and not place.behind)):
            lead = Digit(place.unit, base)
        inside = _Place(place.unit * base, place.bit << 1, lead, place.behind)
        loop.body = self._compile(node.body, address, inside)
        return address

    def _look(self, node: tree.Look) -> int:
        number = self._look_numbers.get(id(node))
        if number is None:
            first = len(self.instructions)
            entry = self._compile(node.body, ACCEPT, _Place(behind=node.behind is not None))
            saves = any(isinstance(added, Save) for added in self.instructions[first:])
            number = self._look_numbers[id(node)] = len(self.looks)
            mark = 2 * (self.group_count + 1) + number if saves and not node.negated else None
            self.looks.append(Lookaround(entry, node.negated, node.behind, mark))
        return number

    def _add(self, instruction: Instruction) -> int:
        self.instructions.append(instruction)
        return len(self.instructions) - 1
