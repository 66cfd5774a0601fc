"""The arguments of a tool call, with their keys in any order: as one JSON object, or as tags."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from typing import Any

from stopwhen.errors import RequestError
from stopwhen.formats.calls import Tags
from stopwhen.formats.limits import MAX_WORD_LENGTH
from stopwhen.formats.markup import common_start
from stopwhen.formats.schemas import Schema, branches, parameters
from stopwhen.grammar import layout, regex
from stopwhen.grammar.graph import Either, Lexeme, Node, Series, literal
from stopwhen.grammar.limits import MAX_GRAMMAR_LENGTH
from stopwhen.grammar.notation import Notation, any_order
from stopwhen.grammar.strings import ANY_TEXT, conditions

#: Markup as its characters and the ids of its control tokens.
Spelt = list[str | int]

_TOO_LARGE = f"a schema that comes to more than MAX_GRAMMAR_LENGTH ({MAX_GRAMMAR_LENGTH})"

#: The keys that a tool does not list.
_OTHER_KEY = rf"[A-Za-z0-9_][A-Za-z0-9_.-]{{0,{MAX_WORD_LENGTH - 1}}}"


def as_json(root: Schema, param: str) -> Node:
    return Notation(root, param, '"').build() or layout.loose(root, layout.Habits("", ()))


@functools.lru_cache(64)
def _free_text(end: str, terminators: tuple[str, ...]) -> Lexeme:
    """Any text up to an end, with no terminator before it. Its insides are written once for all."""
    anything, something = (regex.parse(each, "tools") for each in (ANY_TEXT, "(?s).+"))
    ends = Either([literal(each) for each in terminators])
    return Lexeme(
        wanted=[Series([anything, literal(end)])],
        unwanted=Series([anything, ends, something if end in terminators else anything]),
    )


class Tagged:
    """Builds the graph of tagged arguments.

    Args:
        strict: Whether to refuse a schema that tags can enforce only in part.
    """

    def __init__(
        self,
        root: Schema,
        tags: Tags,
        spell: Callable[[str], Spelt],
        write: Callable[[Spelt], Node],
        *,
        param: str,
        strict: bool,
    ) -> None:
        self._root, self._tags = root, tags
        self._spell, self._write = spell, write
        self._param, self._strict = param, strict
        self._length = 0
        self._notation = Notation(root, param, tags.quote, self._quoted, python_constants=True)
        # A value ends in what all its continuations share, so that a raw string can end there.
        onward, end = tags.separator + tags.opener, tags.end
        self._onward, self._end = (spell(e.lstrip() if tags.raw else e) for e in (onward, end))
        shared = common_start(self._onward, self._end) if tags.raw else []
        del self._onward[: len(shared)], self._end[: len(shared)]
        self._closers = [spell(tags.closer + gap) + shared for gap in tags.gaps if tags.raw]
        self._closer = Either([*map(write, self._closers)] or [self._text(tags.closer)])

    def graph(self) -> Node:
        tags, text = self._tags, self._text
        if self._strict:
            self._refuse_conditions_on_the_whole()
        named, required, others = parameters(self._root)
        named = {**dict.fromkeys(required, others or True), **named}
        for key in [key for key in named if not self._can_write(key)]:
            if key in required:
                raise self._refusal(f"the key {key!r}")
            del named[key]
        members = {key: self._member(literal(key), schema) for key, schema in named.items()}
        other = None
        if others is not False:
            listed = Either([literal(key) for key in named]) if named else None
            other = self._member(regex.parse(_OTHER_KEY, self._param), others, listed)
        some = any_order(members, required, self._write(self._onward), other)
        filled = Series([text(tags.lead + tags.opener), some, self._write(self._end)])
        if not self._notation.finish(filled):
            raise self._refusal(_TOO_LARGE)
        return filled if required else Either([filled, text(tags.empty)])

    def _refuse_conditions_on_the_whole(self) -> None:
        options = branches(self._root, self._root)
        if len(options) > 1:
            raise self._refusal("alternatives for the arguments as a whole")
        for keyword in ("patternProperties", "minProperties", "maxProperties", "enum"):
            if any(keyword in each for each in options):
                raise self._refusal(f"{keyword!r} for the arguments as a whole")

    def _can_write(self, key: str) -> bool:
        forbidden = {"\n", *(infix.strip()[0] for infix in self._tags.infixes)}
        return 0 < len(key.strip()) == len(key) <= MAX_WORD_LENGTH and forbidden.isdisjoint(key)

    def _member(self, key: Node, schema: Any, unless: Node | None = None) -> Node:
        """A key and its value. Keys are lexemes, so that listed ones can compete with the rest."""
        tags, values = self._tags, list[Node]()
        options = branches(schema, self._root)
        # Every use of a reference is written out.
        self._length += len(json.dumps(options, ensure_ascii=False))
        if self._length > MAX_GRAMMAR_LENGTH:
            raise self._refusal(_TOO_LARGE)
        strings = [each for each in options if each["type"] == "string"]
        if tags.raw and not tags.is_typed and any(not self._conditions(each) for each in strings):
            options = strings  # A free string can spell any other value too.
        for each in options:
            if tags.raw and each["type"] == "string":
                value = self._up_to(self._conditions(each), self._closers, tags.terminators)
            else:
                value = Series([self._notation.argument(each), self._closer])
            values.append(Series([self._text(tags.infix(each["type"])), value]))
        return Series([Lexeme(wanted=[key], unwanted=unless), Either(values)])

    def _quoted(self, schema: Schema) -> Node:
        quote = self._tags.quote
        closed = self._up_to(self._conditions(schema), [self._spell(quote)], [quote])
        return Series([self._text(quote), closed])

    def _up_to(self, wanted: list[Node], closers: list[Spelt], terminators: list[str]) -> Node:
        """A text that meets some conditions, and then a closer. The parser ends it no sooner.

        The lexeme takes in the closer as far as any control token.
        """
        forms: list[Node] = []
        for closer in closers:
            spelt = "".join(map(str, takewhile(lambda each: isinstance(each, str), closer)))
            text = _free_text(spelt, tuple(terminators))
            if wanted:
                ended: list[Node] = [Series([each, literal(spelt)]) for each in wanted]
                text = Lexeme(wanted=ended, unwanted=text.unwanted)
            forms.append(Series([replace(text), self._write(closer[len(spelt) :])]))
        return Either(forms)

    def _conditions(self, schema: Schema) -> list[Node]:
        found, unenforced = conditions(schema, self._param)
        if unenforced and self._strict:
            raise self._refusal(f"the {unenforced} {json.dumps(schema[unenforced])}")
        return found

    def _text(self, markup: str) -> Node:
        return self._write(self._spell(markup))

    def _refusal(self, what: str) -> RequestError:
        fault = f"{what} cannot be enforced in this model's tagged arguments"
        return RequestError(fault, param=self._param)
