"""The parameters that the rows of a batch share, and those of a row that brings its own."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from typing import Any

from stopwhen.generation.limits import MAX_CACHED_ROW_RULES
from stopwhen.generation.shape import constraints_of
from stopwhen.params import Functions, Params, merge, parse_params
from stopwhen.params.stops import rule_of
from stopwhen.rules import Rule, rule


class Defaults:
    """A batch's parameters. A rule that several rows have is compiled once.

    Attributes:
        given: The parameters, as the caller spelt them.
        chat: Whether they are for chats, rather than raw completions.
        functions: The stop functions that rules in JSON form may name.
        ban: A rule that is added to every row's, even if the row has a `stop_when` of its own.
        params: The checked parameters of a row that brings none.
    """

    def __init__(
        self,
        given: Mapping[str, Any],
        *,
        chat: bool,
        functions: Functions | None = None,
        ban: Rule | None = None,
    ) -> None:
        self.given, self.chat, self.functions, self.ban = given, chat, functions, ban
        params = parse_params(given, chat=chat, functions=functions)
        self._shared = {**given, "stop_when": params.get("stop_when")}
        self._rule_from = functools.lru_cache(MAX_CACHED_ROW_RULES)(
            lambda text: rule(json.loads(text), functions=functions)
        )
        self.params = self._with_ban(params)

    def under(self, overrides: Mapping[str, Any]) -> Params:
        """Return the checked parameters of a row that brings `overrides`."""
        if not overrides:
            return self.params
        given = merge(self._shared, overrides)
        if overrides.get("stop_when"):
            given["stop_when"] = self._compiled(overrides["stop_when"])
        return self._with_ban(parse_params(given, chat=self.chat, functions=self.functions))

    def check(self, overrides: Mapping[str, Any]) -> None:
        """Raise whatever can be known to be wrong with such a row before there is an engine."""
        params = self.under(overrides)
        rule_of(params)
        constraints_of(params)

    def _compiled(self, value: object) -> object:
        try:
            text = json.dumps(value)
        except (TypeError, ValueError, RecursionError):
            return value  # Rules that were made in Python are compiled already.
        return self._rule_from(text)

    def _with_ban(self, params: Params) -> Params:
        if self.ban:
            own = params.get("stop_when")
            params["stop_when"] = own | self.ban if own else self.ban
        return params
