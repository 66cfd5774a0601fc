"""Rules made of other rules."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stopwhen.errors import RequestError
from stopwhen.rules.ban import Ban, refuse_long_bans
from stopwhen.rules.base import ActionName, Check, Leaf, Rule
from stopwhen.rules.limits import MAX_CHECKS, MAX_NESTING, MAX_RULES, MAX_TOTAL_LENGTH
from stopwhen.rules.loop.limits import MAX_LOOP_RULES
from stopwhen.rules.loop.rule import Loop
from stopwhen.rules.settings import setting

RULE_REFERENCE = {"$ref": "#/components/schemas/Rule"}


@dataclass(frozen=True, repr=False)
class Combination(Rule):
    """A rule that holds others. Its options, but for `count`, go to those that set none."""

    rules: tuple[Rule, ...] = setting(
        "The rules to combine.", type="array", items=RULE_REFERENCE, minItems=1, maxItems=MAX_RULES
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.rules:
            raise RequestError("needs at least one rule")
        leaves = [rule for rule in self.walk() if not isinstance(rule, Combination)]
        checks = sum(isinstance(leaf, Check) for leaf in leaves)
        loops = sum(isinstance(leaf, Loop) for leaf in leaves)
        length = sum(len(literal) for literal in self.literals())
        refuse_over(len(leaves), "rules", MAX_RULES, "MAX_RULES")
        refuse_over(self.depth, "levels of nesting", MAX_NESTING, "MAX_NESTING")
        refuse_over(checks, "functions and expressions", MAX_CHECKS, "MAX_CHECKS")
        refuse_over(loops, "loop rules", MAX_LOOP_RULES, "MAX_LOOP_RULES")
        refuse_over(length, "characters of text and patterns", MAX_TOTAL_LENGTH, "MAX_TOTAL_LENGTH")
        bans = {leaf.phrases: leaf for leaf in leaves if isinstance(leaf, Ban)}
        refuse_long_bans(sum(ban.length for ban in bans.values()))

    @property
    def depth(self) -> int:
        """The levels of combinations here, this one included."""
        inner = (rule.depth for rule in self.rules if isinstance(rule, Combination))
        return 1 + max(inner, default=0)

    @property
    def has_options(self) -> bool:
        """Whether it is more than the list of its rules."""
        return len(self._given()) > 1

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "rules": [rule.to_json() for rule in self.rules]}

    def literals(self) -> list[str]:
        return [literal for rule in self.rules for literal in rule.literals()]

    def walk(self) -> Iterator[Rule]:
        yield self
        for rule in self.rules:
            yield from rule.walk()


@dataclass(frozen=True, repr=False)
class AnyOf(Combination):
    """Fires on the first of its rules to fire."""

    type = "any"


@dataclass(frozen=True, repr=False)
class AllOf(Combination):
    """Fires on the last of its rules to fire, once all have."""

    type = "all"


@dataclass(frozen=True, repr=False)
class InSequence(Combination):
    """Fires on its last rule. Each starts reading where the match of the one before it ends."""

    type = "sequence"


def check_allowances(rule: Rule, path: str, inherited: ActionName | None = None) -> set[ActionName]:
    """Refuse a `retries` or a `times` that no leaf could use, and return the leaves' actions.

    It takes the whole rule, since an action may come from further out.
    """
    action = rule.own_action or inherited
    if isinstance(rule, Leaf):
        return {action or rule.default_action}
    actions: set[ActionName] = set()
    for index, member in enumerate(rule.rules if isinstance(rule, Combination) else ()):
        actions |= check_allowances(member, f"{path}.rules[{index}]", action)
    where = "beside it, inside or around it"
    if rule.retries is not None and "retry" not in actions:
        raise RequestError(f'needs action="retry" {where}', param=f"{path}.retries")
    if rule.times and actions.isdisjoint(("insert", "answer")):
        raise RequestError(f"needs an insert {where}", param=f"{path}.times")
    return actions


def refuse_over(amount: int, what: str, limit: int, name: str) -> None:
    """Refuse a rule that has more of something than the named limit allows."""
    if amount > limit:
        raise RequestError(f"has more than {limit} {what} ({name})")
