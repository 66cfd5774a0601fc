"""GBNF, JSON Schema, regular expressions and choices, as token masks.

Importing this package loads neither numpy nor llguidance; `stopwhen.grammar.compiler` does.
"""

from stopwhen.grammar.relaxing import enforceable
from stopwhen.grammar.validation import accepts, begins, check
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
    Repeat,
)

__all__ = [
    "Arguments",
    "Chain",
    "Choice",
    "Gbnf",
    "Grammar",
    "JsonSchema",
    "OneOf",
    "Part",
    "Regex",
    "Repeat",
    "accepts",
    "begins",
    "check",
    "enforceable",
]
