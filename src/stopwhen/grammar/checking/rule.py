"""Divide a schema between a mask, and a rule that checks what the mask cannot."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass, field

from stopwhen.errors import RequestError
from stopwhen.grammar.checking import drafts
from stopwhen.grammar.checking.checker import Checker, bounded_depth
from stopwhen.grammar.checking.mask import Mask
from stopwhen.grammar.checking.matcher import SchemaMatcher
from stopwhen.grammar.checking.nodes import ANYTHING, Node, parse
from stopwhen.grammar.limits import MAX_CACHED_GRAMMARS, MAX_MASK_BRANCHES, MAX_SCHEMA_RETRIES
from stopwhen.grammar.schema import check_size, prepare, subschemas, without_unknown_formats
from stopwhen.grammar.validation import check, problem_with
from stopwhen.grammar.values import JsonSchema
from stopwhen.rules.base import Search
from stopwhen.rules.matcher import Matcher

#: Characters of a fault's description. The library's quote the value.
_LONGEST_FAULT = 300


@dataclass(frozen=True, repr=False, kw_only=True)
class Conformance(Search):
    """Fires on the smallest value that makes the answer invalid. It has no JSON form."""

    type = "schema"
    default_action = "retry"
    rejects = True
    locates_fault = False
    protectable = False
    settles_when_cut = False

    root: Node = field(compare=False)
    mask: Mask

    @property
    def default_retries(self) -> int:
        return MAX_SCHEMA_RETRIES

    def matcher(self, before: str, cutting: bool) -> Matcher:
        return SchemaMatcher(self.root, self.mask, self.param)


def split(grammar: JsonSchema) -> tuple[JsonSchema, Conformance | None]:
    """The schema for the engine's mask, and the rule that it needs beside it, if any.

    Raises:
        RequestError: The schema is malformed, past a limit, or plainly allows no value.
    """
    return _split(grammar, grammar.param)


def exact_mask(grammar: JsonSchema) -> JsonSchema | None:
    """A schema that a mask can enforce and whose values are all valid, if one is found."""
    with contextlib.suppress(RequestError):
        plain, rule = split(grammar)
        # A model's own notation for arguments may follow just one of a string's patterns.
        is_plain = not any("allOf" in e and "type" in e for _, e in subschemas(prepare(plain)))
        if rule and rule.mask.is_exact and is_plain:
            return JsonSchema(prepare(plain), param=grammar.param)
    return None


def breach(grammar: JsonSchema, text: str) -> str | None:
    """What is wrong with a whole reply, if anything. Call it off an event loop."""
    try:
        value = parse(text)
    except (ValueError, RecursionError) as error:
        return f"it is not JSON: {error}"
    checker = Checker(grammar.param)
    checker.earn(len(text), at_once=True)
    with bounded_depth(grammar.param):
        fault = checker.error(ANYTHING if grammar.checked else _servers_graph(grammar), value)
    if fault is None:
        return None
    return f"at /{'/'.join(map(str, fault.path))}: {fault.message}"[:_LONGEST_FAULT]


@functools.lru_cache(MAX_CACHED_GRAMMARS)
def _servers_graph(grammar: JsonSchema) -> Node:
    try:
        return drafts.read(grammar, as_servers_do=True)
    except RequestError:  # A server may take a schema that cannot be read here.
        return ANYTHING


@functools.lru_cache(MAX_CACHED_GRAMMARS)
def _split(grammar: JsonSchema, param: str) -> tuple[JsonSchema, Conformance | None]:
    check_size(grammar)
    with contextlib.suppress(RequestError):
        if not (problem_with(grammar) or _fools_a_mask(grammar)):
            return without_unknown_formats(grammar), None
    with bounded_depth(param):
        root = drafts.read(grammar)
        try:
            mask = _usable_mask(root, MAX_MASK_BRANCHES, param)
        except RequestError:  # It is past a limit, which a looser one may not be.
            mask = _usable_mask(root, 0, param)
    if mask.schema is None:
        raise RequestError("the schema allows no value", param=param)
    plain = JsonSchema(mask.schema, param=param, checked=True)
    return plain, Conformance(root=root, mask=mask, param=param)


def _fools_a_mask(grammar: JsonSchema) -> bool:
    """llguidance passes over draft 3's own keywords, and counts a key as often as it is written."""
    return drafts.is_draft_3(grammar) or any(
        isinstance(least := each.get("minProperties"), int)
        and least > 1
        and (each.get("additionalProperties") is not False or "patternProperties" in each)
        for _, each in subschemas(prepare(grammar))
    )


def _usable_mask(root: Node, room: int, param: str) -> Mask:
    mask = Mask(root, Checker(param, "MAX_MASKING_STEPS"), room)
    if mask.schema is not None:
        check(JsonSchema(mask.schema, param=param))
    return mask
