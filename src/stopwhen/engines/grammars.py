"""Grammars for the engines that leave them to a server to enforce.

No server can be told that a reply is already part of the way through a grammar. So a forced start
is followed through it here, and the server is sent the rest, as GBNF.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import re
from dataclasses import replace
from typing import Any

from stopwhen.engines.limits import MAX_RESUME_STEPS
from stopwhen.errors import RequestError, unsupported
from stopwhen.grammar import Arguments, Chain, Gbnf, Grammar, JsonSchema, OneOf, Part, Repeat, regex
from stopwhen.grammar.expansion import Stack, automaton, expand, orderings
from stopwhen.grammar.graph import (
    Character,
    Either,
    Json,
    Lexeme,
    Node,
    Series,
    Times,
    Token,
    Unordered,
    literal,
    prune,
    shortest_texts,
    walk,
)
from stopwhen.grammar.limits import MAX_AUTOMATON_STEPS, MAX_CACHED_TOOLS
from stopwhen.grammar.relaxing import plainer_schemas, stand_ins
from stopwhen.grammar.schema import ASSERTIONS, prepare, subschemas
from stopwhen.grammar.translation import Translation
from stopwhen.threads import checkpoint

_INTEGER = r"-?(0|[1-9][0-9]{0,15})"
_SCALARS = {
    "integer": _INTEGER,
    "number": _INTEGER + r"(\.[0-9]{1,16})?([eE][-+]?[0-9]{1,2})?",
    "boolean": "true|false",
    "null": "null",
}
# No \u escape of a surrogate, so that each of these is one character of the value.
_IN_A_STRING = (
    r'[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u([0-9a-cefA-CEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2}'
)
_TYPES = {"string": str, "integer": int, "number": int | float, "boolean": bool, "null": type(None)}
# Other whitespace is a piece too, so that a long run of it is not tried from each of its places.
_PIECE = re.compile(r'"(?:[^"\\]|\\.?)*"?|[ \t\r\n]*([\[\]{},:])[ \t\r\n]*|[ \t\r\n]+', re.DOTALL)

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_SKIPPED = ("multipleOf", "patternProperties", "minProperties", "maxProperties")
_FORMATS = ("date", "time", "date-time", "uuid")


def refuse_skipped_keywords(grammar: JsonSchema, server: str, *, llama_cpp: bool) -> None:
    """Refuse a keyword that XGrammar, or llama.cpp's translation, passes over in silence."""
    for path, schema in () if grammar.checked else subschemas(prepare(grammar)):
        for keyword in schema:
            if keyword in _SKIPPED or (llama_cpp and _llama_cpp_skips(keyword, schema)):
                raise unsupported(grammar.param, f"at {path}: {server} cannot enforce {keyword!r}")


def gbnf_of(grammar: Grammar, server: str, start: str = "", owed: str = "") -> str:
    """The GBNF of what may follow `start`, of which the model has yet to write `owed`."""
    if isinstance(grammar, Gbnf) and not (start or owed):
        return grammar.text
    if isinstance(grammar, JsonSchema) and grammar.checked:
        tidy = _tidied(start) if start[-1:].isspace() else _tidied(start).rstrip()
        for each in stand_ins(grammar):
            with contextlib.suppress(RequestError):
                return gbnf_of(each, server, tidy, owed)
    root = Series([Translation().graph(Chain([_loosened(grammar)], param=grammar.param))])
    if (obstacle := _spell_out(root)) and (start or owed):
        cannot = f"{server} cannot resume {grammar.param} after a forced start"
        raise unsupported("start", f"{cannot}, because of {obstacle}; leave out one or the other")
    if obstacle:
        raise unsupported(
            grammar.param, f"{server} is sent this as GBNF, which rules out {obstacle}"
        )
    rest = _remainder(root, start)
    if rest is None and isinstance(grammar, JsonSchema):
        rest = _remainder(root, _tidied(start))
    if rest is None:
        order = ", with its keys in their order" if isinstance(grammar, JsonSchema) else ""
        raise RequestError(f"is not a beginning that {grammar.param} allows{order}", param="start")
    return _write(Series([literal(owed), rest]))


def _llama_cpp_skips(keyword: str, schema: dict[str, Any]) -> bool:
    kinds, value = _listed(schema.get("type", [])), schema[keyword]
    return (
        (keyword in _BOUNDS and ("number" in kinds or "integer" not in kinds))
        or (keyword == "format" and value not in _FORMATS)
        or (keyword == "pattern" and not (value.startswith("^") and value.endswith("$")))
        or (keyword in ("anyOf", "oneOf") and "properties" in schema)
    )


def _loosened(part: Part) -> Part:
    """The same, but with no more of a tool's schema than GBNF can say, unless it is strict."""
    match part:
        case Arguments(strict=False):
            return _writable(part)
        case OneOf() | Chain():
            return replace(part, parts=[_loosened(each) for each in part.parts])
        case Repeat():
            return replace(part, part=_loosened(part.part))
    return part


@functools.lru_cache(MAX_CACHED_TOOLS)
def _writable(arguments: Arguments) -> Arguments:
    plainer = (replace(arguments, schema=each) for each in plainer_schemas(arguments.schema))
    for each in itertools.chain([arguments], plainer):
        with contextlib.suppress(RequestError):
            if not _spell_out(Series([Translation().graph(each)])):
                return each
    return arguments


def _spell_out(root: Node) -> str | None:
    """Rewrite the nodes that GBNF lacks as characters. Name what prevents that, if anything."""
    spelt: dict[Node, Node] = {}
    automata: dict[tuple[str, ...], Node | None] = {}
    for node in walk(root):
        if isinstance(node, Token):
            return "its token terminals"
        if isinstance(node, Unordered):
            spelt[node] = orderings(node)
        if isinstance(node, Lexeme):
            key = tuple(map(_write, [*node.wanted, node.unwanted or Either()]))
            if (found := automata.get(key) or automaton(node)) is None:
                return f"a string past MAX_AUTOMATON_STEPS ({MAX_AUTOMATON_STEPS})"
            spelt[node] = automata[key] = found
        if isinstance(node, Json):
            schema = {
                key: value for key, value in json.loads(node.schema).items() if key in ASSERTIONS
            }
            if (scalar := _scalar(schema)) is None:
                keywords = ", ".join(key for key in schema if key != "type")
                return f"a value with {keywords or 'no fixed shape'}"
            spelt[node] = scalar
    for node in list(walk(Series([root, *spelt.values()]))):
        node.parts = [spelt.get(part, part) for part in node.parts]
    prune(root, shortest_texts(root, ceiling=0))
    return None


def _tidied(start: str) -> str:
    """The beginning of a JSON text, spaced as the grammar spaces it: after `,` and `:` alone."""

    def respace(found: re.Match[str]) -> str:
        return found[1] + (" " if found[1] in ",:" else "") if found[1] else found[0]

    return _PIECE.sub(respace, start.lstrip(" \t\r\n"))


def _scalar(schema: dict[str, Any]) -> Node | None:
    kinds = _listed(schema.get("type", list(_TYPES)))
    if not set(kinds) <= set(_TYPES):
        return None
    if schema.keys() - {"type"} in ({"enum"}, {"const"}):
        values = schema["enum"] if "enum" in schema else [schema["const"]]
        texts = [json.dumps(value, ensure_ascii=False) for value in values if _is(value, kinds)]
        return Either(list(map(literal, texts))) if len(texts) == len(values) else None
    # With no type, it may also be an object or an array.
    if "type" not in schema or not schema.keys() <= {"type", "minLength", "maxLength"}:
        return None
    return Either(
        [_string(schema) if kind == "string" else regex.parse(_SCALARS[kind], "") for kind in kinds]
    )


def _string(schema: dict[str, Any]) -> Node:
    least, most = int(schema.get("minLength", 0)), schema.get("maxLength")
    inside = Times([regex.parse(_IN_A_STRING, "")], least=least, most=most and int(most))
    return Series([literal('"'), Series() if most == 0 else inside, literal('"')])


def _is(value: object, kinds: list[str]) -> bool:
    if isinstance(value, bool):
        return "boolean" in kinds
    return any(isinstance(value, _TYPES[kind]) for kind in kinds)


def _listed(kinds: str | list[str]) -> list[str]:
    return [kinds] if isinstance(kinds, str) else kinds


def _remainder(root: Node, start: str) -> Node | None:
    """The texts that complete `start` in a graph of characters, or None if there are none."""
    stacks: list[Stack] = [((root, 0),)]
    steps = 0
    for code in map(ord, start):
        todo, seen, matched = stacks, set(stacks), dict[Stack, None]()
        for stack in filter(None, todo):
            checkpoint()
            if (steps := steps + len(stack)) > MAX_RESUME_STEPS:
                raise unsupported(
                    "start",
                    "a remote server cannot resume this grammar: it is left-recursive, or "
                    f"following the start takes more than MAX_RESUME_STEPS ({MAX_RESUME_STEPS})",
                )
            node = stack[0][0]
            if isinstance(node, Character):
                steps += len(node.ranges) // 16
                if any(low <= code <= high for low, high in node.ranges):
                    matched[stack[1:]] = None
                continue
            for deeper in expand(stack):
                steps += len(deeper)
                if deeper not in seen:
                    seen.add(deeper)
                    todo.append(deeper)
        if not (stacks := list(matched)):
            return None
    frames = {frame: _rest(*frame) for frame in {frame for stack in stacks for frame in stack}}
    return Either([Series([frames[frame] for frame in stack]) for stack in stacks])


def _rest(node: Node, done: int) -> Node:
    if not done:
        return node
    if not isinstance(node, Times):
        return Series(node.parts[done:])
    if done == node.most:
        return Series()
    return Times(node.parts, least=max(node.least - done, 0), most=node.most and node.most - done)


def _write(root: Node) -> str:
    """A graph with no tokens, JSON values or dead ends, as one GBNF rule for each node.

    It keeps to the subset that llama.cpp, XGrammar and llguidance all read.
    """
    rules = [root, *(n for n in walk(root) if n is not root and not isinstance(n, Character))]
    names = {node: f"r{index}" if index else "root" for index, node in enumerate(rules)}

    def term(node: Node) -> str:
        return _characters(node) if isinstance(node, Character) else names[node]

    def body(node: Node) -> str:
        checkpoint()
        terms = [term(part) for part in node.parts]
        match node:
            case Character():
                return term(node)
            case Either():
                return " | ".join(terms)
            case Times(least=least, most=most):
                count = f"{{{least},{'' if most is None else most}}}"
                return terms[0] + {"{0,}": "*", "{1,}": "+", "{0,1}": "?"}.get(count, count)
        # Spaces and quotes inside a literal are escaped, so this only joins neighbours.
        return " ".join(terms).replace('" "', "") or '""'

    return "".join(f"{names[node]} ::= {body(node)}\n" for node in rules)


def _characters(node: Character) -> str:
    match node.ranges:
        case [(low, high)] if low == high:
            return f'"{_escaped(low)}"'
    spans = (f"{_escaped(low)}-{_escaped(high)}" for low, high in node.ranges)
    return f"[{''.join(spans)}]"


def _escaped(code: int) -> str:
    if code < 128 and chr(code).isalnum():
        return chr(code)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
