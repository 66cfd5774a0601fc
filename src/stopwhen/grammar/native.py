"""llguidance's matchers, limits and errors, in this package's terms.

It compiles by recursion. The deep stack holds any chain of rules that fits in MAX_GRAMMAR_LENGTH.
"""

from __future__ import annotations

import re

import llguidance
import numpy as np
from numpy.typing import NDArray

from stopwhen.deep_stack import on_a_deep_stack
from stopwhen.grammar import limits
from stopwhen.threads import checkpoint

_LIMITS = llguidance.LLParserLimits(
    initial_lexer_fuel=limits.MAX_COMPILE_FUEL,
    max_grammar_size=limits.MAX_GRAMMAR_SYMBOLS,
    step_lexer_fuel=limits.MAX_MASK_FUEL,
    step_max_items=limits.MAX_MASK_ITEMS,
    max_items_in_row=limits.MAX_OPEN_ITEMS,
    max_lexer_states=limits.MAX_LEXER_STATES,
    verbose_errors=False,
)

_LIMIT_BY_SYMPTOM = {
    "too many states": "MAX_LEXER_STATES",
    "initial lexer": "MAX_COMPILE_FUEL",
    "grammar size": "MAX_GRAMMAR_SYMBOLS",
    "symbols.len()": "MAX_COMPILED_RULES",
    "too many expressions": "MAX_MASK_FUEL",
    "Too many items": "MAX_MASK_ITEMS",
    "Current row has": "MAX_OPEN_ITEMS",
}

_NOISE = re.compile(
    r"^at \d+\(\d+\): |^ *\d* \| .*$|^ *\^+ *$|^ *while processing .*$|<non-verbose/>"
    r"|failed to compile JSON schema: |\. Enable 'coerce_one_of'.*",
    re.MULTILINE,
)


def matcher(source: str, tokenizer: llguidance.LLTokenizer) -> llguidance.LLMatcher:
    """It never raises: ask it `is_error()` after each use."""
    checkpoint()
    return on_a_deep_stack(
        lambda: llguidance.LLMatcher(tokenizer, source, log_level=0, limits=_LIMITS), len(source)
    )


def mask(matcher: llguidance.LLMatcher) -> NDArray[np.bool_]:
    packed = np.frombuffer(matcher.compute_bitmask(), np.uint8)
    return np.unpackbits(packed, bitorder="little").view(np.bool_)


def problem(source: str) -> str:
    """Why llguidance cannot compile a grammar in its Lark, or nothing."""
    checkpoint()
    failed, messages = on_a_deep_stack(
        lambda: llguidance.LLMatcher.validate_grammar_with_warnings(source, limits=_LIMITS),
        len(source),
    )
    return explain(messages[0]) if failed else ""


def explain(message: str) -> str:
    """One of llguidance's messages, without its excerpts of a translation that nobody has seen."""
    for symptom, name in _LIMIT_BY_SYMPTOM.items():
        if symptom in message:
            return (
                f"the grammar costs more than {name} ({getattr(limits, name)}) allows; "
                "make it smaller or less ambiguous"
            )
    if "not present in a registry" in message:
        return "a '$ref' leads outside the schema; copy what it points at into '$defs'"
    return " ".join(_NOISE.sub("", message.partition("<backtrace>")[0]).split())[:500]
