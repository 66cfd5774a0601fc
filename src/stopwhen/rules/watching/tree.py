"""The tree of trackers that a rule compiles to, and those of them that hold others."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from stopwhen.rules.aho_corasick import automaton_for
from stopwhen.rules.base import Check, Rule, Scope, Search, TokenRule
from stopwhen.rules.combinations import AllOf, AnyOf, InSequence
from stopwhen.rules.end import End
from stopwhen.rules.options import Inherited, Resolved, leaves
from stopwhen.rules.require import Require
from stopwhen.rules.text import Text
from stopwhen.rules.watching.buffer import Buffer
from stopwhen.rules.watching.texts import TextTracker
from stopwhen.rules.watching.trackers import (
    CheckTracker,
    EndTracker,
    Hit,
    Question,
    SearchTracker,
    Task,
    TokenTracker,
    Tracker,
    TrackerFactory,
)

#: How often a ban notes its place, and so how much it reads again at another rule's stop.
_READS_A_MARK = 16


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
            elif isinstance(found, Question) and not found.asker:
                return found  # A search wants a rest, and so would the others.
            elif first is None or found[:3] < first[:3]:
                first = found
        self.held = held
        return first


class ValidatingTracker(AnyTracker):
    """The first hit of several trackers. Bans and validators check what a stop leaves."""

    def __init__(self, trackers: Sequence[Tracker]) -> None:
        super().__init__(trackers)
        single = (each for each in trackers if isinstance(each, CheckTracker | SearchTracker))
        self._validators = [each for each in single if each.validates]
        self._reads = 0

    def advance(self) -> Hit | Question | None:
        found = super().advance()
        self._reads += 1
        if not (found or self._reads % _READS_A_MARK):
            for each in self._validators:
                if isinstance(each, SearchTracker):
                    each.mark()
        if not isinstance(found, Hit):
            return found
        if found.leaf.action == "stop" and not isinstance(found.leaf.rule, Require):
            return next(filter(None, (each.conclude(found) for each in self._validators)), found)
        checks = (each.passed for each in self._validators if isinstance(each, CheckTracker))
        return found._replace(passed=min(checks, default=found.passed))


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


class WriterTracker:
    """A rule that writes on the model's behalf. It starts afresh after each text of its own."""

    def __init__(self, factory: TrackerFactory, number: int, task: Task) -> None:
        self.held = 0
        self._factory = factory
        self._number = number
        self._task = task
        self._tracker: Tracker | None = None
        self._resumed: float = 0  # What `_tracker` was started for.

    def enter(self, buffer: Buffer) -> None:
        self._task = self._task.on(buffer)
        if self._tracker:
            self._tracker.enter(buffer)

    def advance(self) -> Hit | Question | None:
        buffer = self._task.buffer
        resumes = self._task.resumes.get(self._number, 0)
        position = resumes - buffer.base
        if position > buffer.length:
            self.held, self._tracker = 0, None
            return None
        if not self._tracker or resumes != self._resumed:
            self._resumed = resumes
            self._tracker = self._factory(self._task._replace(position=max(0, int(position))))
        found = self._tracker.advance()
        self.held = self._tracker.held
        return found._replace(writer=self._number) if isinstance(found, Hit) else found


class OperatorTracker:
    """The operator's rule, ahead of the request's.

    A hit of the request's waits while the operator's rule holds any text that it has read.
    Otherwise it could keep, report or merely confirm the beginning of what is to be hidden.
    """

    def __init__(self, operators: TrackerFactory, requests: TrackerFactory, task: Task) -> None:
        self.held = 0
        self._buffer = task.buffer
        self._operators, self._requests = operators(task), requests(task)
        self._resumes = task.resumes
        self._waiting: Hit | None = None
        self._resumed: float | None = None  # Its writer's place in `_resumes`, at the time.

    def enter(self, buffer: Buffer) -> None:
        self._buffer, self._waiting = buffer, None
        self._operators.enter(buffer)
        self._requests.enter(buffer)

    def advance(self) -> Hit | Question | None:
        guarding, length = self._operators.advance(), self._buffer.length
        if isinstance(guarding, Question):
            return guarding
        open_until = guarding.cut if guarding else length - self._operators.held
        if self._waiting and self._resume_of(self._waiting) != self._resumed:
            self._waiting = None  # This is a snapshot's copy, and the hit has since been acted on.
        found = self._waiting or self._requests.advance()
        if found is None:
            self.held = max(length - open_until, self._requests.held)
            return guarding
        if min(found.settled, length) <= open_until and not (guarding and guarding[:3] < found[:3]):
            self._waiting = None
            return found
        if isinstance(found, Hit):
            self._waiting, self._resumed = found, self._resume_of(found)
            self.held = length - min(open_until, found.cut if found.leaf.cuts else found.end)
            return guarding
        return guarding or found

    def _resume_of(self, hit: Hit) -> float | None:
        return None if hit.writer is None else self._resumes.get(hit.writer)


class Compiled(NamedTuple):
    """A request's rule and any of the operator's, ready for any number of replies.

    Attributes:
        leaves: Those of both rules, with the operator's resolved as if they were a request's.
        acts: Whether any leaf does more than stop, which takes an engine that can continue a reply.
    """

    track: TrackerFactory
    leaves: Sequence[Resolved]
    acts: bool
    has_operators: bool


def compile_rule(rule: Rule | None, operators: Rule | None = None) -> Compiled:
    """Work out all that does not depend on the reply. None never fires."""
    around = Inherited(itertools.count())
    track = _compile_any([rule] if rule else [], around, outermost=True)
    if operators:
        guard = _compile_any([operators], around._replace(is_operators=True), outermost=True)
        track = partial(OperatorTracker, guard, track)
    resolved = list(leaves(rule, operators))
    acts = any(leaf.action != "stop" for leaf in resolved)
    return Compiled(track, resolved, acts, operators is not None)


def _compile(rule: Rule, around: Inherited) -> TrackerFactory:
    once = _compile_once(rule, around.inside(rule))
    return once if rule.count == 1 else partial(CountTracker, once, rule.count)


def _compile_once(rule: Rule, options: Inherited) -> TrackerFactory:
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
        case End():
            return partial(EndTracker, options.resolve(rule))
        case Check():
            return partial(CheckTracker, rule, options.resolve(rule))
    raise TypeError(f"{type(rule).__name__} is not a kind of rule that can be watched")


def _compile_any(
    rules: Sequence[Rule], options: Inherited, *, outermost: bool = False
) -> TrackerFactory:
    factories: list[TrackerFactory] = []
    combine = AnyTracker
    texts: dict[tuple[bool, Scope, str], list[Resolved]] = {}
    for rule, around in _alternatives(rules, options):
        inside = list(leaves(rule, around=around)) if outermost else []
        if any(leaf.writes for leaf in inside):
            factories.append(partial(WriterTracker, _compile(rule, around), next(around.numbers)))
        elif isinstance(rule, Text) and rule.count == 1:
            leaf = around.inside(rule).resolve(rule)
            texts.setdefault((leaf.keep, leaf.scope, leaf.action), []).append(leaf)
        else:
            factories.append(_compile(rule, around))
            if any(leaf.rejects for leaf in inside):
                combine = ValidatingTracker
    factories += map(_compile_texts, texts.values())
    if len(factories) == 1:
        return factories[0]
    return lambda task: combine([start(task) for start in factories])


def _alternatives(rules: Sequence[Rule], around: Inherited) -> Iterator[tuple[Rule, Inherited]]:
    """Open up nested `any` rules, so that all their texts can share one pass."""
    for rule in rules:
        if isinstance(rule, AnyOf) and rule.count == 1:
            yield from _alternatives(rule.rules, around.inside(rule))
        else:
            yield rule, around


def _compile_texts(group: Sequence[Resolved]) -> TrackerFactory:
    texts = tuple(text for leaf in group for text in leaf.rule.literals())
    return partial(TextTracker, automaton_for(texts), group)
