"""Copies of trackers and matchers, in whatever state they are."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterator
from copy import copy
from functools import cache, partial
from types import FunctionType, MethodType
from typing import Any, TypeVar

from stopwhen.rules import aho_corasick
from stopwhen.rules.base import Rule
from stopwhen.rules.regex import WorkBudget, automaton
from stopwhen.rules.watching.buffer import Buffer
from stopwhen.rules.watching.trackers import Question, Task

State = TypeVar("State")

#: What trackers use and do not own. A budget is shared so that going back refunds nothing.
_SHARED = (
    *(Rule, aho_corasick.Automaton, automaton.Automaton, automaton.State, WorkBudget),
    *(Buffer, tuple, partial, FunctionType),
)


def fork(state: State, copies: dict[int, Any]) -> State:
    """A copy of a tracker or a matcher, which can read on without affecting it.

    Unlike `copy.deepcopy`, it tells from one member whether a collection's are plain values, and
    so copies the thousands of words that `loop` remembers in microseconds. A class with state that
    this would miss, or copy needlessly, defines `__copy__`.

    Args:
        copies: What stands in for some objects, by their `id`. The copies made are added to it.

    Raises:
        TypeError: It holds a generator or the like, which cannot be copied and must not be shared.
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
    if issubclass(kind, Iterator | Coroutine) and kind.__module__ in ("builtins", "itertools"):
        raise TypeError(f"a {kind.__name__} cannot be forked; its holder needs a __copy__")
    if issubclass(kind, list):
        return _fork_list
    if issubclass(kind, dict):
        return _fork_dict
    return None if kind.__module__ == "builtins" else partial(_fork_object, _slots(kind))


def _fork_list(items: list[Any], copies: dict[int, Any]) -> list[Any]:
    is_plain = not (items and _copier(items[0].__class__))
    return items.copy() if is_plain else [fork(each, copies) for each in items]


def _fork_dict(items: dict[Any, Any], copies: dict[int, Any]) -> dict[Any, Any]:
    is_plain = not (items and _copier(next(iter(items.values())).__class__))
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
