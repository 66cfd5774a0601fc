"""Check a grammar, or a text against one, without a model's vocabulary."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from stopwhen.errors import RequestError
from stopwhen.grammar import lark, schema
from stopwhen.grammar.limits import MAX_CACHED_GRAMMARS, MAX_CACHED_TOOLS
from stopwhen.grammar.meter import TOO_COSTLY
from stopwhen.grammar.translation import Translation
from stopwhen.grammar.turns import large_grammar_turn
from stopwhen.grammar.values import Arguments, Chain, Grammar, JsonSchema, OneOf, Part, Repeat

if TYPE_CHECKING:
    from stopwhen.grammar.compiler import Compiler, Constraint


@functools.lru_cache(MAX_CACHED_GRAMMARS)
def check(grammar: Grammar) -> None:
    """Raise a `RequestError` that names the line, rule or keyword, if the grammar is unusable.

    Only whether its token terminals exist is left for a `Compiler` to find. A large grammar takes
    long enough that this belongs off an event loop.
    """
    if problem := problem_with(grammar):
        raise located(problem, grammar)


def problem_with(grammar: Grammar) -> str:
    """What llguidance objects to, without the search for its place. Other faults are raised."""
    from stopwhen.grammar import native

    with large_grammar_turn() as on_read:
        translation = Translation(on_read=on_read)
        root = translation.graph(grammar)
        any_token = {terminal: [0] for terminal in translation.terminals}
        return native.problem(lark.write(root, any_token))


@functools.lru_cache(MAX_CACHED_TOOLS)
def objection(text: str) -> str:
    """Why a mask cannot enforce a small schema, given as JSON; or nothing."""
    try:
        check.__wrapped__(JsonSchema(json.loads(text)))
    except RequestError as error:
        return error.message
    return ""


def accepts(grammar: Grammar, text: str) -> bool:
    """Whether a whole text is in a grammar with no token terminals. Call it off an event loop.

    Raises:
        RequestError: Finding out takes more than `MAX_FOLLOW_SECONDS`.
    """
    constraint = _after(grammar, text)
    return constraint is not None and constraint.complete


def begins(grammar: Grammar, text: str) -> bool:
    """Whether some text in such a grammar starts with this one. Call it off an event loop."""
    return _after(grammar, text) is not None


def _after(grammar: Grammar, text: str) -> Constraint | None:
    try:
        return _byte_compiler().constrain(grammar, start=text.encode())
    except RequestError as error:
        if error.code == TOO_COSTLY:
            raise
        return None


class _Bytes:
    """A vocabulary with a token for each byte, and no others."""

    pieces = tuple(bytes([byte]) for byte in range(256))
    control_ids = end_ids = frozenset[int]()

    def encode_fragment(self, data: bytes) -> list[int]:
        return list(data)


@functools.cache
def _byte_compiler() -> Compiler:
    from stopwhen.grammar.compiler import Compiler

    return Compiler(_Bytes())


def located(problem: str, grammar: Grammar) -> RequestError:
    """llguidance says what is wrong with a schema, but not where: ask again, keyword by keyword."""
    from stopwhen.grammar import native

    for each in () if "MAX_" in problem else schemas_in(grammar):
        for path, keyword, alone in schema.single_keywords(schema.prepare(each)):
            if native.problem(f"start: %json {json.dumps(alone)}") == problem:
                message = f"at {path}: {keyword!r} cannot be enforced: {problem}"
                return RequestError(message, param=each.param)
    return RequestError(problem, param=grammar.param)


def schemas_in(part: Part) -> Iterator[JsonSchema]:
    match part:
        case JsonSchema():
            yield part
        case Arguments():
            yield part.schema
        case OneOf() | Chain():
            for each in part.parts:
                yield from schemas_in(each)
        case Repeat():
            yield from schemas_in(part.part)
