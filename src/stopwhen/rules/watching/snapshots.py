"""Snapshots of a reply's trackers, so that going back costs about what it discards."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from functools import cache, partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple, TypeVar

from stopwhen.formats import Part
from stopwhen.rules import aho_corasick
from stopwhen.rules.base import Rule
from stopwhen.rules.regex import WorkBudget, automaton
from stopwhen.rules.stopped_by import StoppedBy
from stopwhen.rules.watching.buffer import Buffer
from stopwhen.rules.watching.trackers import Question, Task, Tracker

State = TypeVar("State")

#: What trackers use and do not own. A budget is shared so that going back refunds nothing.
_SHARED = (
    *(Rule, aho_corasick.Automaton, automaton.Automaton, automaton.State, WorkBudget),
    *(Buffer, tuple, partial, FunctionType),
)


class Snapshot(NamedTuple):
    """A reader as it was between two pieces. Nothing in it is changed afterwards.

    Attributes:
        inputs: How many pieces it had read.
        read: How much that was, in characters and pieces together.
        tokens: The lengths of the buffer's lists, which the reader has gone on adding to.
    """

    inputs: int
    read: int
    buffer: Buffer
    tokens: tuple[int, int, int]
    tracker: Tracker
    resumes: Mapping[int, float]
    returned: Mapping[Part, int]
    tokens_to_protect: int
    stopped_by: StoppedBy | None

    def serves(self, inputs: int, resumes: Mapping[int, float]) -> bool:
        """Whether it leads up to these first inputs, after which the writers resume like this.

        A writer that was resting for a text which has since been discarded has some reading to do.
        """
        position = self.buffer.base + self.buffer.total
        return self.inputs <= inputs and all(
            (now := resumes.get(number, 0)) == then or now >= position
            for number, then in self.resumes.items()
        )


def thinned(snapshots: list[Snapshot]) -> list[Snapshot]:
    """Few of them, further apart as they get older, and the first.

    To go back some way is then to read at most about as much again.
    """
    kept, now = snapshots[-1:], snapshots[-1].read
    for index in reversed(range(len(snapshots) - 1)):
        if not index or kept[-1].read - snapshots[index - 1].read > now - kept[-1].read:
            kept.append(snapshots[index])
    return kept[::-1]


def fork(state: State, copies: dict[int, Any]) -> State:
    """A copy of a tracker or a matcher, which can read on without affecting it.

    Unlike `copy.deepcopy`, it tells from one member whether a collection's are plain values, and
    so copies the thousands of words that `loop` remembers in microseconds. A class with state that
    this would miss, or copy needlessly, defines `__copy__`.

    Args:
        copies: What stands in for some objects, by their `id`. The copies made are added to it.
    """
    if id(state) not in copies:
        if not (copier := _copier(state.__class__)):  # type: ignore[arg-type]
            return state
        copies[id(state)] = copier(state, copies)
    copied: State = copies[id(state)]
    return copied


@cache
def _copier(kind: type) -> Callable[[Any, dict[int, Any]], Any] | None:
    if kind in (Task, Question):
        return lambda fields, copies: kind(*(fork(each, copies) for each in fields))
    if kind is MethodType:
        return lambda method, copies: MethodType(method.__func__, fork(method.__self__, copies))
    if issubclass(kind, _SHARED) or _is_frozen(kind):
        return None
    if hasattr(kind, "__copy__") or issubclass(kind, set | bytearray):
        return lambda state, _: copy(state)
    if issubclass(kind, list):
        return _fork_list
    if issubclass(kind, dict):
        return _fork_dict
    return None if kind.__module__ == "builtins" else partial(_fork_object, _slots(kind))


def _fork_list(items: list[Any], copies: dict[int, Any]) -> list[Any]:
    is_plain = not (items and _copier(items[0].__class__))
    return items.copy() if is_plain else [fork(each, copies) for each in items]


def _fork_dict(items: dict[Any, Any], copies: dict[int, Any]) -> dict[Any, Any]:
    is_plain = not _copier(next(iter(items.values()), None).__class__)
    return items.copy() if is_plain else {key: fork(each, copies) for key, each in items.items()}


def _fork_object(slots: list[str], state: Any, copies: dict[int, Any]) -> Any:
    copied = copies[id(state)] = object.__new__(type(state))  # It may hold its own methods.
    for name in (*slots, *getattr(state, "__dict__", ())):
        setattr(copied, name, fork(getattr(state, name), copies))
    return copied


def _slots(kind: type) -> list[str]:
    return [name for each in kind.__mro__ for name in vars(each).get("__slots__", ())]


def _is_frozen(kind: type) -> bool:
    return bool(getattr(getattr(kind, "__dataclass_params__", None), "frozen", False))
