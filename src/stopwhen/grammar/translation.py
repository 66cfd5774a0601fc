"""From a grammar value to one graph, and what can be checked on the way."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from stopwhen.errors import RequestError
from stopwhen.formats.schemas import Schema
from stopwhen.grammar import arguments, extent, gbnf, graph, layout, regex, schema
from stopwhen.grammar.graph import Either, Node, Series, Times, Token, TokenSet, Unforced
from stopwhen.grammar.limits import (
    MAX_FAST_FORWARD_TEXT,
    MAX_GRAMMAR_DEPTH,
    MAX_GRAMMAR_LENGTH,
    MAX_SHORTEST_TEXT,
)
from stopwhen.grammar.values import (
    Arguments,
    Chain,
    Choice,
    Gbnf,
    Grammar,
    JsonSchema,
    OneOf,
    Part,
    Regex,
)
from stopwhen.threads import checkpoint


@dataclass
class Translation:
    """One use of the translator.

    Attributes:
        split: Finds the control tokens in literal parts.
        habits: Those of a forced start that the tidy layout of JSON does not fit.
        on_read: Is told the characters of the grammar so far, before they are translated.
        terminals: The token terminals that were read. As in llama.cpp, even those of unused rules
            set their tokens apart from text.
    """

    split: Callable[[bytes], list[bytes | int]] = lambda text: [text]
    habits: layout.Habits | None = None
    on_read: Callable[[int], None] = lambda length: None
    terminals: set[TokenSet] = field(default_factory=set, init=False)
    _arguments: dict[Arguments, Node] = field(default_factory=dict, init=False)
    _choices: dict[int, Node] = field(default_factory=dict, init=False)
    _length: int = field(default=0, init=False)

    def graph(self, grammar: Grammar, lead: str = "") -> Node:
        """The grammar after some fixed text, with every path that cannot end removed."""
        root = self._node(grammar, grammar.param)
        if lead:
            root = Series([graph.literal(lead), root])
        lengths = graph.shortest_texts(root, MAX_SHORTEST_TEXT + 1)
        if root not in lengths:
            problem = "no text fits the grammar"
        elif max(lengths.values()) > MAX_SHORTEST_TEXT:
            problem = (
                f"the grammar forces more characters than MAX_SHORTEST_TEXT ({MAX_SHORTEST_TEXT})"
            )
        elif graph.depth(root) > MAX_GRAMMAR_DEPTH:
            problem = f"the grammar is nested past MAX_GRAMMAR_DEPTH ({MAX_GRAMMAR_DEPTH})"
        else:
            graph.prune(root, lengths)
            return root
        raise RequestError(problem, param=grammar.param)

    def _node(self, part: Part, outer_param: str) -> Node:
        match part:
            case str():
                return self._write(self._spell(self._read(part, outer_param)))
            case Gbnf():
                rules = gbnf.parse(self._read(part.text, part.param), part.param)
                nodes = graph.walk(Either(list(rules.values())))
                self.terminals.update(each.among for each in nodes if isinstance(each, Token))
                return _root(rules, part.param)
            case Regex():
                node = regex.parse(self._read(part.pattern, part.param), part.param)
                return _guarded(node, graph.shortest_texts(node, MAX_FAST_FORWARD_TEXT + 1))
            case Choice():
                if not part.options:
                    raise RequestError("give at least one choice", param=part.param)
                return Either(
                    [graph.literal(self._read(text, part.param)) for text in part.options]
                )
            case JsonSchema():
                return self._json([part])
            case Arguments():
                if part not in self._arguments:
                    self._arguments[part] = self._laid_out(part)
                return self._arguments[part]
            case OneOf():
                if id(part) not in self._choices:
                    self._choices[id(part)] = self._one_of(part)
                return self._choices[id(part)]
            case Chain():
                return Series([self._node(each, part.param) for each in part.parts])
            case _:
                return Times([self._node(part.part, part.param)], least=1, most=None)

    def _one_of(self, part: OneOf) -> Node:
        # Schemas open with the same brackets, so they have to be laid out together.
        schemas = [each for each in part.parts if isinstance(each, JsonSchema)]
        others = [each for each in part.parts if not isinstance(each, JsonSchema)]
        nodes = [self._node(each, part.param) for each in others]
        return Either([*nodes, self._json(schemas)] if schemas else nodes)

    def _spell(self, text: str) -> list[str | int]:
        """The text's characters, with ids in the place of control tokens."""
        spelt: list[str | int] = []
        for piece in self.split(text.encode()):
            spelt += [piece] if isinstance(piece, int) else piece.decode()
        return spelt

    def _write(self, spelt: list[str | int]) -> Node:
        pieces = [_piece(each) for each in spelt]
        self.terminals.update(each.among for each in pieces if isinstance(each, Token))
        return Series(pieces)

    def _laid_out(self, part: Arguments) -> Node:
        root = self._prepared(part.schema)
        if part.tags is None:
            return arguments.as_json(root, part.param)
        return arguments.Tagged(
            root, part.tags, self._spell, self._write, param=part.param, strict=part.strict
        ).graph()

    def _prepared(self, each: JsonSchema) -> Schema:
        self._read(json.dumps(json.loads(each.text), ensure_ascii=False), each.param)
        prepared = schema.prepare(each)
        extent.check(prepared, each.param)
        return prepared

    def _json(self, schemas: list[JsonSchema]) -> Node:
        prepared = [self._prepared(each) for each in schemas]
        whole = prepared[0] if len(prepared) == 1 else schema.union(prepared)
        if self.habits is None:
            return layout.tidy(whole)
        return layout.loose(whole, self.habits)

    def _read(self, text: str, param: str) -> str:
        checkpoint()
        self._length += len(text)
        if self._length > MAX_GRAMMAR_LENGTH:
            raise RequestError(
                f"the grammar has more characters than MAX_GRAMMAR_LENGTH ({MAX_GRAMMAR_LENGTH})",
                param=param,
            )
        self.on_read(self._length)
        try:
            text.encode()
        except UnicodeEncodeError:
            raise RequestError("the grammar holds half of a surrogate pair", param=param) from None
        return text


def _piece(piece: str | int) -> Node:
    if isinstance(piece, int):
        return Token(among=TokenSet(((piece, piece),)))
    return graph.character(ord(piece))


def _guarded(node: Node, lengths: dict[Node, int]) -> Node:
    """A client's own grammar, which unlike a schema's may be ambiguous."""
    return Unforced([node]) if max(lengths.values(), default=0) > MAX_FAST_FORWARD_TEXT else node


def _root(rules: dict[str, Node], param: str) -> Node:
    productive = graph.shortest_texts(Either(list(rules.values())), MAX_FAST_FORWARD_TEXT + 1)
    if rules["root"] not in productive:
        endless = [repr(name) for name, rule in rules.items() if rule not in productive]
        raise RequestError(
            f"no text fits the grammar, as these rules can never end: {', '.join(endless[:10])}; "
            "give one of them an alternative that does",
            param=param,
        )
    return _guarded(rules["root"], productive)
