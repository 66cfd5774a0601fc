"""The kinds of rule that have a JSON form. A new kind is registered by adding it here."""

from __future__ import annotations

from stopwhen.rules.answer import Answer
from stopwhen.rules.ban import Ban
from stopwhen.rules.base import Rule
from stopwhen.rules.code_block import CodeBlock
from stopwhen.rules.combinations import AllOf, AnyOf, InSequence
from stopwhen.rules.end import End
from stopwhen.rules.expr import Expr
from stopwhen.rules.function import Function
from stopwhen.rules.json_value import JsonValue
from stopwhen.rules.loop import Loop
from stopwhen.rules.regex import Regex
from stopwhen.rules.require import Require
from stopwhen.rules.text import Text

RULE_TYPES: dict[str, type[Rule]] = {
    kind.type: kind
    for kind in (
        *(Text, Regex, JsonValue, CodeBlock, Answer, Loop, Expr, Function),
        *(Ban, Require, End, AnyOf, AllOf, InSequence),
    )
}
