"""Grammars as immutable values, which say nothing about any vocabulary.

Each has a ``param``: the request field that its errors name. It plays no part in equality.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from stopwhen.errors import RequestError
from stopwhen.formats.calls import Tags


@dataclass(frozen=True)
class Gbnf:
    """The language of a grammar in llama.cpp's notation, from its rule ``root``."""

    text: str
    _: KW_ONLY
    param: str = field(default="grammar", compare=False)


@dataclass(frozen=True, eq=False)
class JsonSchema:
    """JSON texts that are valid under a schema.

    Attributes:
        checked: Whether a rule checks the reply as well, so that a server may enforce less.
    """

    schema: Mapping[str, Any] | bool
    _: KW_ONLY
    param: str = "json_schema"
    checked: bool = False

    @cached_property
    def text(self) -> str:
        """The schema as JSON. Keys are not sorted: their order is the order of the output."""
        try:
            return json.dumps(self.schema, allow_nan=False, separators=(",", ":"))
        except RecursionError:
            raise RequestError("the schema is nested too deeply", param=self.param) from None
        except (TypeError, ValueError) as error:
            raise RequestError(f"the schema is not JSON: {error}", param=self.param) from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JsonSchema) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)


@dataclass(frozen=True)
class Arguments:
    """The arguments of a tool call, with their keys in any order.

    Attributes:
        tags: How they are written, unless as one JSON object.
        strict: Whether a schema that cannot be enforced in full is refused.
    """

    schema: JsonSchema
    tags: Tags | None = None
    strict: bool = True

    @property
    def param(self) -> str:
        return self.schema.param


@dataclass(frozen=True)
class Regex:
    """Texts that a regular expression matches from end to end."""

    pattern: str
    _: KW_ONLY
    param: str = field(default="structured_outputs.regex", compare=False)


@dataclass(frozen=True)
class Choice:
    """Exactly one of some texts."""

    options: Sequence[str]
    _: KW_ONLY
    param: str = field(default="structured_outputs.choice", compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "options", tuple(self.options))


@dataclass(frozen=True)
class _Composite:
    parts: Sequence[Part]
    _: KW_ONLY
    param: str = field(default="tools", compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(self.parts))


@dataclass(frozen=True)
class OneOf(_Composite):
    """Any one of the parts."""


@dataclass(frozen=True)
class Chain(_Composite):
    """The parts, one after another."""


@dataclass(frozen=True)
class Repeat:
    """The part, once or more."""

    part: Part
    _: KW_ONLY
    param: str = field(default="tools", compare=False)


Grammar: TypeAlias = Gbnf | JsonSchema | Arguments | Regex | Choice | OneOf | Chain | Repeat

#: A string is literal text. A control token's text in it, such as ``<tool_call>``, is that token.
Part: TypeAlias = Grammar | str
