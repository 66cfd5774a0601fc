"""The tree of trackers that a rule compiles to, with those of `any`, `all`, `sequence`, `count`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from stopwhen.rules.base import Check, Leaf, Rule, Scope, Search, TokenRule
from stopwhen.rules.combinations import AllOf, AnyOf, InSequence
from stopwhen.rules.text import Text
from stopwhen.rules.watching.buffer import Buffer
from stopwhen.rules.watching.texts import TextTracker, automaton_for
from stopwhen.rules.watching.trackers import (
    CheckTracker,
    Hit,
    Question,
    Resolved,
    SearchTracker,
    Task,
    TokenTracker,
    Tracker,
    TrackerFactory,
)


class AnyTracker:
    """The first hit of several trackers."""

    def __init__(self, trackers: Sequence[Tracker]) -> None:
        self.held = 0
        self._trackers = trackers

    def enter(self, buffer: Buffer) -> None:
        for tracker in self._trackers:
            tracker.enter(buffer)

    def advance(self) -> Hit | Question | None:
        first: Hit | Question | None = None
        held = 0
        for tracker in self._trackers:
            found = tracker.advance()
            if found is None:
                if tracker.held > held:
                    held = tracker.held
            elif first is None or found[:3] < first[:3]:
                first = found
        self.held = held
        return first


class AllTracker:
    """The last hit of several trackers, once each has had one.

    If that last hit cannot end the reply, every rule has still been met, so the next match of any
    of them does.
    """

    def __init__(self, factories: Sequence[TrackerFactory], task: Task) -> None:
        self.held = 0
        self._factories = factories
        self._task = task
        self._waiting = {
            i: factory(task._replace(strict=False)) for i, factory in enumerate(factories)
        }
        self._hits: dict[int, Hit] = {}  # Those of this part: the others cannot be the last.
        self._next_match: Tracker | None = None

    def enter(self, buffer: Buffer) -> None:
        self._task = self._task.on(buffer)
        self._hits.clear()
        for tracker in [self._next_match] if self._next_match else self._waiting.values():
            tracker.enter(buffer)

    def advance(self) -> Hit | Question | None:
        questions = self._advance_waiting()
        if self._waiting:
            self.held = max(tracker.held for tracker in self._waiting.values())
            return min(questions, default=None)
        last = max(self._hits.values(), default=None)
        if self._next_match is None:
            if not (last and last.protected and self._task.strict):
                return last
            self._next_match = AnyTracker([self._resume(i) for i in range(len(self._factories))])
        found = self._next_match.advance()
        self.held = self._next_match.held
        return _no_sooner(found, last.settled if last else 0)

    def _advance_waiting(self) -> list[Question]:
        questions = []
        for index, tracker in list(self._waiting.items()):
            found = tracker.advance()
            if isinstance(found, Question):
                questions.append(found)
            elif found:
                self._hits[index] = found
                del self._waiting[index]
        return questions

    def _resume(self, index: int) -> Tracker:
        position = self._hits[index].end if index in self._hits else 0
        return self._factories[index](self._task._replace(position=position))


class _Chain:
    """Trackers that run one after another, each from where the last one's match ends."""

    def __init__(self, steps: int, task: Task) -> None:
        self.held = 0
        self._remaining = steps
        self._task = task
        self._settled = 0
        self._tracker = self._start_step(None)

    def enter(self, buffer: Buffer) -> None:
        self._task = self._task.on(buffer)
        self._settled = 0
        self._tracker.enter(buffer)

    def advance(self) -> Hit | Question | None:
        while isinstance(found := self._tracker.advance(), Hit) and self._remaining > 1:
            self._remaining -= 1
            self._settled = max(self._settled, found.settled)
            self._tracker = self._start_step(found)
        self.held = self._tracker.held
        return found and _no_sooner(found, self._settled)

    def _start_step(self, after: Hit | None) -> Tracker:
        raise NotImplementedError


class SequenceTracker(_Chain):
    """Each rule in turn. Only the last can end the reply."""

    def __init__(self, factories: Sequence[TrackerFactory], task: Task) -> None:
        self._factories = factories
        super().__init__(len(factories), task)

    def _start_step(self, after: Hit | None) -> Tracker:
        task = self._task._replace(origin=after.end, position=after.end) if after else self._task
        if self._remaining > 1:
            task = task._replace(strict=False, decisive=False)
        return self._factories[-self._remaining](task)


class CountTracker(_Chain):
    """The same rule several times. Protected matches do not count."""

    def __init__(self, factory: TrackerFactory, count: int, task: Task) -> None:
        self._factory = factory
        super().__init__(count, task._replace(strict=True))

    def _start_step(self, after: Hit | None) -> Tracker:
        task = self._task._replace(position=after.end) if after else self._task
        return self._factory(task._replace(decisive=False) if self._remaining > 1 else task)


def _no_sooner(found: Hit | Question | None, settled: int) -> Hit | Question | None:
    """A match found by reading again was not settled before the one that led to it."""
    return found._replace(settled=settled) if found and found.settled < settled else found


class _Inherited(NamedTuple):
    """The options of the rules around this one. The innermost that is set applies."""

    orders: Iterator[int]
    keep: bool | None = None
    scope: Scope | None = None
    name: str | None = None

    def inside(self, rule: Rule) -> _Inherited:
        keep = self.keep if rule.keep is None else rule.keep
        return _Inherited(self.orders, keep, rule.scope or self.scope, rule.name or self.name)

    def resolve(self, leaf: Leaf) -> Resolved:
        keep = leaf.default_keep if self.keep is None else self.keep
        return Resolved(leaf, next(self.orders), keep, self.scope or leaf.default_scope, self.name)


def compile_rule(rule: Rule | None) -> TrackerFactory:
    """TrackerFactory a rule for one reply. No rule at all never fires."""
    return _compile_any([rule] if rule else [], _Inherited(itertools.count()))


def _compile(rule: Rule, around: _Inherited) -> TrackerFactory:
    once = _compile_once(rule, around.inside(rule))
    return once if rule.count == 1 else partial(CountTracker, once, rule.count)


def _compile_once(rule: Rule, options: _Inherited) -> TrackerFactory:
    match rule:
        case AnyOf():
            return _compile_any(rule.rules, options)
        case AllOf():
            return partial(AllTracker, [_compile(member, options) for member in rule.rules])
        case InSequence():
            return partial(SequenceTracker, [_compile(member, options) for member in rule.rules])
        case Text():
            return _compile_texts([options.resolve(rule)])
        case Search():
            return partial(SearchTracker, rule, options.resolve(rule))
        case TokenRule():
            return partial(TokenTracker, rule, options.resolve(rule))
        case Check():
            return partial(CheckTracker, rule, rule.test(), options.resolve(rule))
    raise TypeError(f"{type(rule).__name__} is not a kind of rule that can be watched")


def _compile_any(rules: Sequence[Rule], options: _Inherited) -> TrackerFactory:
    factories: list[TrackerFactory] = []
    texts: dict[tuple[bool, Scope], list[Resolved]] = {}
    for rule, around in _alternatives(rules, options):
        if isinstance(rule, Text) and rule.count == 1:
            leaf = around.inside(rule).resolve(rule)
            texts.setdefault((leaf.keep, leaf.scope), []).append(leaf)
        else:
            factories.append(_compile(rule, around))
    factories += map(_compile_texts, texts.values())
    if len(factories) == 1:
        return factories[0]
    return lambda task: AnyTracker([start(task) for start in factories])


def _alternatives(rules: Sequence[Rule], around: _Inherited) -> Iterator[tuple[Rule, _Inherited]]:
    """Open up nested `any` rules, so that all their texts can share one pass."""
    for rule in rules:
        if isinstance(rule, AnyOf) and rule.count == 1:
            yield from _alternatives(rule.rules, around.inside(rule))
        else:
            yield rule, around


def _compile_texts(leaves: Sequence[Resolved]) -> TrackerFactory:
    texts = tuple(text for leaf in leaves for text in leaf.rule.literals())
    return partial(TextTracker, automaton_for(texts), leaves)
