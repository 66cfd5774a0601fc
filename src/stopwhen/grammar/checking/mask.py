"""The plain schema that a mask enforces in the place of a hard one, and where it falls short."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from stopwhen.formats.schemas import Schema
from stopwhen.grammar.checking.branches import Branch, Place, Shape, Shapes, place_of
from stopwhen.grammar.checking.checker import Checker
from stopwhen.grammar.checking.nodes import NOTHING, Node
from stopwhen.grammar.checking.patterns import Pattern, other_than
from stopwhen.grammar.limits import MAX_EXCLUDED_CHARACTERS
from stopwhen.grammar.schema import OWN
from stopwhen.grammar.validation import objection

_STRING = Node(type=["string"])
_OF_NUMBERS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
#: What it costs, in steps, to ask llguidance whether it takes some keywords.
_TRIAL_STEPS = 300


class Mask:
    """A schema of types, members and `anyOf`, which llguidance and other servers can follow.

    Args:
        room: As for `Shapes`. With none, the mask is as plain as it can be.

    Attributes:
        schema: None if no value fits.
        shapes: The shape of each place that it describes.
        doubtful: The branches of which it lets invalid values through.
        doubtful_members: Those of which it lets through a key or an item that cannot stand.
    """

    def __init__(self, root: Node, checker: Checker, room: int) -> None:
        self.doubtful: set[Branch] = set()
        self.doubtful_members: set[Branch] = set()
        self._checker, self._room = checker, room
        self._shapes = Shapes(checker, room)
        self._written: dict[Place, Schema | None] = {}
        self._definitions: dict[str, Schema] = {}
        self._tried: set[str] = set()
        self.schema = self._options(self._shapes.of(place_of([root])))
        if self.schema and self._definitions:
            self.schema = {**self.schema, "$defs": self._definitions}
        self.shapes = self._shapes.known
        del self._shapes, self._checker  # Their caches are large, and a mask is kept for reuse.

    @property
    def is_exact(self) -> bool:
        return not (self.doubtful or self.doubtful_members)

    def _place(self, place: Place) -> Schema | None:
        """What a place may hold. Containers go by reference, since they recur."""
        if place not in self._written:
            shape = self._shapes.of(place)
            if not place:
                self._written[place] = {}
            elif all(each.kinds.isdisjoint(("object", "array")) for each in shape.branches):
                self._written[place] = self._options(shape)
            else:
                name = f"d{len(self._written)}"
                self._written[place] = reference = {"$ref": f"#/$defs/{name}"}
                schema = self._options(shape)
                self._definitions[name] = schema or {OWN: {"allOf": [False]}}
                self._written[place] = schema and reference
        return self._written[place]

    def _options(self, shape: Shape) -> Schema | None:
        options: list[Schema | None] = [{"enum": shape.values}] if shape.values else []
        for branch in shape.branches:
            if not branch.exact:
                self.doubtful.add(branch)
            options += self._typed(branch)
        schema = _any_of(options)
        self._checker.spend(len(json.dumps(schema)) / 16)
        return schema

    def _typed(self, branch: Branch) -> Iterator[Schema | None]:
        if "object" in branch.kinds:
            yield self._object(branch)
        if "array" in branch.kinds:
            yield self._array(branch)
        if "string" in branch.kinds:
            yield self._scalar(branch, "string", ("minLength", "maxLength"), ("pattern", "format"))
        if "fraction" in branch.kinds:
            if "integer" not in branch.kinds:
                self.doubtful.add(branch)
            yield self._scalar(branch, "number", _OF_NUMBERS, ("multipleOf",))
        elif "integer" in branch.kinds:
            yield self._scalar(branch, "integer", _OF_NUMBERS, ("multipleOf",))

    def _scalar(
        self, branch: Branch, kind: str, bounds: tuple[str, ...], others: tuple[str, ...]
    ) -> Schema | None:
        """A type with as many of its conditions as llguidance takes together."""
        conditions = [_tightest(branch, *bounds)]
        if conditions[0].get("maxLength", 0) < 0:
            return None
        for keyword in others:
            settings = (e.source if isinstance(e, Pattern) else e for e in branch.settings(keyword))
            conditions += ({keyword: each} for each in dict.fromkeys(settings))
        given = conditions.copy()
        if kind == "string" and (texts := _excluded(branch)):
            if sum(map(len, texts)) > MAX_EXCLUDED_CHARACTERS:
                self.doubtful.add(branch)
            else:
                conditions.append({"pattern": other_than(texts)})
        schema: Schema = {"type": kind}
        for condition in filter(None, conditions):
            tighter = {**condition, **schema}
            if not condition.keys().isdisjoint(schema):
                tighter["allOf"] = [*schema.get("allOf", ()), condition]
            if "Unsatisfiable" in (problem := self._objection(tighter)):
                return None
            if problem:
                self.doubtful.add(branch)
            else:
                schema = tighter
        plain = {key: each for key, each in schema.items() if key != "allOf"}
        if {"pattern": plain.get("pattern")} not in given:
            plain.pop("pattern", None)
        return _beside(plain, schema)

    def _array(self, branch: Branch) -> Schema | None:
        sizes = _tightest(branch, "minItems", "maxItems")
        count = max(map(len, branch.settings("prefixItems")), default=0)
        items = [self._place(branch.item(index)) for index in range(count + 1)]
        ends = [sizes["maxItems"]] if "maxItems" in sizes else []
        if None in items:
            ends.append(items.index(None))
            items[ends[-1] :] = [{}]
        if any(branch.settings("uniqueItems")):
            self.doubtful_members.add(branch)
            if not count and not (shape := self._shapes.of(branch.item(0))).branches:
                ends.append(len(shape.values))
        if ends:
            sizes["maxItems"] = min(ends)
            if min(ends) < sizes.get("minItems", 0):
                return None
        leading = {"prefixItems": items[:-1]} if items[:-1] else {}
        return {"type": "array", **leading, "items": items[-1], **sizes}

    def _object(self, branch: Branch) -> Schema | None:
        names = place_of(branch.settings("propertyNames"))
        keys, required = branch.keys(), branch.required()
        spellings = self._shapes.of((*names, _STRING))
        keys += (each for each in spellings.values if each not in keys)
        plain_others, others = self._others(branch, spellings if names else None)
        is_closed = others == {"additionalProperties": False}
        members: Schema = {}
        for key in keys:
            self._checker.spend(len(branch.nodes) / 2)
            member = self._place(branch.member(key)) if self._checker.holds(names, key) else None
            if member is None and key in required:
                return None
            if member is not None or not is_closed:
                members[key] = False if member is None else member
        schema = {"type": "object", "properties": members, "required": required, **others}
        sizes = _tightest(branch, "minProperties", "maxProperties")
        least, most = sizes.get("minProperties", 0), sizes.get("maxProperties")
        if (most is not None and most < max(least, len(required))) or (
            is_closed and least > len(members)
        ):
            return None
        # A key that is not listed may be written twice, so llguidance's count proves nothing.
        if least > len(required):
            (self.doubtful if len(members) > len(required) else self.doubtful_members).add(branch)
        if most is not None and not (is_closed and most >= len(members)):
            self.doubtful_members.add(branch)
        allowed = {key: each for key, each in members.items() if each is not False}
        plain = {"type": "object", "properties": allowed, "required": required, **plain_others}
        return _beside(
            plain, schema if is_closed or len(members) > len(required) else schema | sizes
        )

    def _others(self, branch: Branch, spellings: Shape | None) -> tuple[Schema, Schema]:
        """The keywords for the members that an object does not list: any server's, and ours."""
        closed: Schema = {"additionalProperties": False}
        if spellings is not None and not spellings.branches:
            return closed, closed
        patterned = [node for node in branch.nodes if node.get("patternProperties")]
        plain = [node for node in branch.nodes if node not in patterned]
        always = [each for node in plain for each in node.under("additionalProperties")]
        if NOTHING in always:
            return closed, closed
        rest = self._place(place_of(branch.settings("additionalProperties")))
        options = {
            pattern.source: self._place(place_of([member, *always]))
            for node in patterned
            for pattern, member in node["patternProperties"].items()
        }
        if spellings is not None or len(patterned) > 1:
            self.doubtful_members.add(branch)
        if spellings and not options and len(spellings.branches) == 1:
            options = dict.fromkeys(_key_patterns(spellings.branches[0]), rest)
            rest = None if options else rest
        fitting = _any_of([rest, *options.values()])
        loosely = {"additionalProperties": False if fitting is None else fitting or True}
        if not options:
            return loosely, loosely
        # llguidance takes no patterns that overlap. It also merges a pattern's schema into that of
        # a listed key which fits the pattern, and cannot where they are recursive.
        trial = {"type": "object", "patternProperties": dict.fromkeys(options, True)}
        if not self._room or self._objection(trial):
            self.doubtful_members.add(branch)
            return loosely, loosely
        patterns = {source: False if each is None else each for source, each in options.items()}
        others = False if rest is None else rest
        return loosely, {"patternProperties": patterns, "additionalProperties": others}

    def _objection(self, schema: Schema) -> str:
        if (text := json.dumps(schema)) not in self._tried:
            self._tried.add(text)
            self._checker.spend(_TRIAL_STEPS)
        return objection(text)


def _any_of(options: list[Schema | None]) -> Schema | None:
    distinct = list({json.dumps(each): each for each in options if each is not None}.values())
    return {"anyOf": distinct} if len(distinct) > 1 else next(iter(distinct), None)


def _beside(plain: Schema, full: Schema) -> Schema:
    """A schema that is the plain one to a server, and the full one to llguidance."""
    own = {keyword: each for keyword, each in full.items() if plain.get(keyword) != each}
    return {**plain, OWN: own} if own else plain


def _tightest(branch: Branch, *bounds: str) -> dict[str, Any]:
    given = {keyword: branch.settings(keyword) for keyword in bounds}
    return {key: (max if "min" in key.lower() else min)(e) for key, e in given.items() if e}


def _excluded(branch: Branch) -> list[str]:
    return sorted({text for texts in branch.settings("unless") for text in texts})


def _key_patterns(spelling: Branch) -> list[str]:
    """One pattern that every key fits, if `propertyNames` gives any."""
    if patterns := spelling.settings("pattern"):
        return [patterns[0].source]
    if sizes := _tightest(spelling, "minLength", "maxLength"):
        return [rf"^[\s\S]{{{sizes.get('minLength', 0)},{sizes.get('maxLength', '')}}}$"]
    return []
