"""The options that a leaf ends up with, from its own and those of the rules around it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from stopwhen.formats import Part
from stopwhen.rules.base import ActionName, Insertion, Leaf, Rule, Scope
from stopwhen.rules.combinations import Combination
from stopwhen.rules.end import End
from stopwhen.rules.loop import Loop
from stopwhen.rules.require import Require


@dataclass(frozen=True, slots=True)
class Resolved:
    """A leaf with all its options.

    Attributes:
        order: Its place in the order given.
        allowance: How often it may take its action.
        account: What those are counted under. Leaves that inherit one allowance share it.
        is_operators: Whether it is part of the rule that the server's operator adds.
    """

    rule: Leaf
    order: int
    keep: bool
    scope: Scope
    name: str | None
    action: ActionName
    insert: Insertion | None
    allowance: int
    account: int
    is_operators: bool

    @property
    def cuts(self) -> bool:
        """Whether a match may be taken out of the reply, and so has to be held."""
        return not self.keep or self.action == "retry"

    @property
    def writes(self) -> bool:
        """Whether its action writes on the model's behalf."""
        return self.action in ("insert", "answer")

    @property
    def rejects(self) -> bool:
        """Whether a match that it cannot act on ends the reply, rather than stay in it."""
        return self.action == "retry" or self.rule.rejects or self.is_operators

    @property
    def closes_thinking(self) -> bool:
        """Whether its action does so, if it fires in the thinking."""
        return self.action == "answer" or (self.action == "retry" and isinstance(self.rule, Loop))

    def reads(self, part: Part) -> bool:
        """Whether its scope covers this part of the reply."""
        if self.action == "answer" and not self.is_operators:
            return part == "reasoning"
        return self.scope in (part, "all")


class Inherited(NamedTuple):
    """The options of the rules around a leaf. The innermost that is set applies."""

    numbers: Iterator[int]
    is_operators: bool = False
    keep: bool | None = None
    scope: Scope | None = None
    name: str | None = None
    action: ActionName | None = None
    insert: Insertion | None = None
    #: Each of these is an allowance and its account.
    retries: tuple[int, int] | None = None
    times: tuple[int, int] | None = None

    def inside(self, rule: Rule) -> Inherited:
        if _options_of(rule) == _UNSET:
            return self

        def allowance(given: int | None) -> tuple[int, int] | None:
            return None if given is None else (given, next(self.numbers))

        return self._replace(
            keep=self.keep if rule.keep is None else rule.keep,
            scope=rule.scope or self.scope,
            name=rule.name or self.name,
            action=rule.own_action or self.action,
            insert=rule.insert if rule.own_action else self.insert,
            retries=allowance(rule.given("retries")) or self.retries,
            times=allowance(rule.times) or self.times,
        )

    def resolve(self, leaf: Leaf) -> Resolved:
        order, action = next(self.numbers), self.action or leaf.default_action
        keep = leaf.keeps(action, self.insert is not None) if self.keep is None else self.keep
        scope = self.scope or leaf.default_scope
        if self.is_operators:
            # These two are about the answer as a whole. Any other looks for text, wherever it is.
            keep, scope = False, scope if isinstance(leaf, Require | End) else self.scope or "all"
        given, usual = (self.times, leaf.default_times)
        if action == "retry":
            given, usual = self.retries, leaf.default_retries
        allowance, account = given or (usual, order)
        return Resolved(
            rule=leaf,
            order=order,
            keep=keep,
            scope=scope,
            name=self.name,
            action=action,
            insert=self.insert,
            allowance=allowance,
            account=account,
            is_operators=self.is_operators,
        )


#: A rule's own values for the options that are inherited. Most rules set none.
_options_of = attrgetter(*(name for name in Inherited._fields if hasattr(Rule, name)))
_UNSET = _options_of(Rule)


def leaves(*rules: Rule | None, around: Inherited | None = None) -> Iterator[Resolved]:
    """Every leaf of some rules, with its options."""
    around = around or Inherited(itertools.count())
    for rule in filter(None, rules):
        options = around.inside(rule)
        if isinstance(rule, Combination):
            yield from leaves(*rule.rules, around=options)
        elif isinstance(rule, Leaf):
            yield options.resolve(rule)


def closes_thinking(rule: Rule | None) -> bool:
    """Whether any leaf may close the thinking."""
    return any(leaf.closes_thinking for leaf in leaves(rule))
