"""From whatever is given as a rule to a `Rule`."""

from __future__ import annotations

import dataclasses
import difflib
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from stopwhen.errors import RequestError
from stopwhen.rules.ban import Ban, refuse_long_bans
from stopwhen.rules.base import Leaf, Options, Rule, RuleLike
from stopwhen.rules.combinations import AnyOf, Combination, check_allowances, refuse_over
from stopwhen.rules.function import Function, function
from stopwhen.rules.limits import MAX_NESTING, MAX_RULES, MAX_TOTAL_LENGTH
from stopwhen.rules.named_functions import Functions, marked_functions
from stopwhen.rules.regex import regex
from stopwhen.rules.registry import RULE_TYPES
from stopwhen.rules.require import Require
from stopwhen.rules.settings import settings
from stopwhen.threads import checkpoint

if TYPE_CHECKING:
    from typing_extensions import Unpack


def rule(value: RuleLike, *, param: str = "stop_when", functions: Functions | None = None) -> Rule:
    """Build a rule from its JSON form, a callable, a compiled pattern or a list (any of them).

    Args:
        value: What to build it from. A `Rule` is returned as it is.
        param: What errors call `value`, as in `stop_when[1].pattern`.
        functions: The functions that the JSON form may name. By default they are those marked
            `@stop_function` in this process. Nothing is ever imported or evaluated.

    Raises:
        RequestError: The value is not a rule, or is past a limit.
    """
    whole = _Parser(marked_functions if functions is None else functions).parse(value, param, 0)
    check_allowances(whole, param)
    return whole


def any_of(*rules: RuleLike, **options: Unpack[Options]) -> Rule:
    """Stop on whichever rule fires first. It is `a | b`, with room for options such as `count`."""
    return join("any", rules, **options)


def join(kind: str, values: Iterable[RuleLike], **options: Unpack[Options]) -> Rule:
    """Combine rules, so that a chain of one operator stays one level deep."""
    rules: list[Rule] = []
    for value in values:
        member = _Parser(marked_functions).parse(value, "stop_when", 0)
        if isinstance(member, Combination) and member.type == kind and not member.has_options:
            rules.extend(member.rules)
        else:
            rules.append(member)
    if len(rules) == 1 and not options:
        return rules[0]
    return _build(RULE_TYPES[kind], {"rules": tuple(rules), **options}, "stop_when")


class _Parser:
    """Reads one value. It counts as it goes, to refuse a huge one before compiling all of it."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._leaves = 0
        self._length = self._banned = 0

    def parse(self, value: object, path: str, depth: int) -> Rule:
        checkpoint()
        parsed = self._convert(value, path, depth)
        if not isinstance(parsed, Combination):
            self._leaves += 1
            self._length += sum(map(len, parsed.literals()))
            self._banned += parsed.length if isinstance(parsed, Ban) else 0
            with _located(path):
                refuse_long_bans(self._banned)
                refuse_over(self._leaves, "rules", MAX_RULES, "MAX_RULES")
                what = "characters of text and patterns"
                refuse_over(self._length, what, MAX_TOTAL_LENGTH, "MAX_TOTAL_LENGTH")
        return parsed

    def _convert(self, value: object, path: str, depth: int) -> Rule:
        if isinstance(value, Rule):
            return value
        if isinstance(value, Mapping):
            return self._from_json(value, path, depth)
        if isinstance(value, list | tuple):
            return _build(AnyOf, {"rules": self._members(value, path, depth)}, path)
        if isinstance(value, re.Pattern):
            with _located(path):
                return regex(value)
        if callable(value):
            with _located(path):
                return function(value)
        if isinstance(value, str):
            raise RequestError(
                f"the bare string {reprlib.repr(value)} is ambiguous; say whether it is a text, a "
                'regex or an expr, as in text("END") or {"type": "text", "text": "END"}',
                param=path,
            )
        raise RequestError(
            f"must be a rule or a list of rules, not {reprlib.repr(value)}", param=path
        )

    def _members(self, values: Sequence[object], path: str, depth: int) -> tuple[Rule, ...]:
        with _located(path):
            refuse_over(depth + 1, "levels of nesting", MAX_NESTING, "MAX_NESTING")
            refuse_over(len(values), "rules", MAX_RULES, "MAX_RULES")
        return tuple(
            self.parse(value, f"{path}[{index}]", depth + 1) for index, value in enumerate(values)
        )

    def _from_json(self, value: Mapping[Any, Any], path: str, depth: int) -> Rule:
        given = {name: item for name, item in value.items() if item is not None}
        kind = RULE_TYPES[_choose(given.pop("type", None), RULE_TYPES, "rule type", f"{path}.type")]
        fields = {field.name: field for field in settings(kind)}
        for name in given:
            _choose(name, fields, f"option of {kind.type}", f"{path}.{name!s:.100}")
        for name, field in fields.items():
            if name not in given and field.default is dataclasses.MISSING:
                raise RequestError("is required", param=f"{path}.{name}")
        if isinstance(given.get("rules"), list | tuple):
            given["rules"] = self._members(given["rules"], f"{path}.rules", depth)
        if kind is Function or (kind is Require and "expr" not in given):
            given["function"] = self._find_function(given.get("name"), f"{path}.name")
        if isinstance(insert := given.get("insert"), Mapping) and list(insert) == ["function"]:
            given["insert"] = self._find_function(insert["function"], f"{path}.insert.function")
        if issubclass(kind, Leaf):
            given["param"] = path
        return _build(kind, given, path)

    def _find_function(self, name: object, path: str) -> object:
        if not self._functions:
            raise RequestError(
                "no stop functions are loaded; mark them with @stop_function and start the "
                "server with --functions (or STOPWHEN_FUNCTIONS), or use an expr rule",
                param=path,
            )
        return self._functions[_choose(name, self._functions, "stop function", path)]


def _choose(name: object, known: Mapping[str, object], what: str, path: str) -> str:
    if isinstance(name, str) and name in known:
        return name
    fault = "is required" if name is None else f"{reprlib.repr(name)} is not a known {what}"
    near = difflib.get_close_matches(name[:100], known, n=1) if isinstance(name, str) else []
    advice = f"did you mean {near[0]}?" if near else f"use one of {', '.join(known)}"
    raise RequestError(f"{fault}; {advice}", param=path)


def _build(kind: type[Rule], arguments: Mapping[str, Any], path: str) -> Rule:
    with _located(path):
        return kind(**arguments)


@contextmanager
def _located(path: str) -> Iterator[None]:
    """A rule knows which of its fields is wrong; this adds where the rule is."""
    try:
        yield
    except RequestError as error:
        error.param = f"{path}.{error.param}" if error.param else path
        raise
