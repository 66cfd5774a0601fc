"""What to stop on, and the watcher that applies it to a stream."""

from stopwhen.rules.answer import answer
from stopwhen.rules.ban import ban
from stopwhen.rules.base import Rule, RuleLike
from stopwhen.rules.code_block import code_block
from stopwhen.rules.end import end
from stopwhen.rules.expr import expr
from stopwhen.rules.function import function
from stopwhen.rules.json_value import json_value
from stopwhen.rules.loop import loop, repetition
from stopwhen.rules.named_functions import load_functions, stop_function
from stopwhen.rules.output import Output
from stopwhen.rules.parsing import any_of, rule
from stopwhen.rules.regex import regex
from stopwhen.rules.require import require
from stopwhen.rules.schema import rule_schema
from stopwhen.rules.stopped_by import StoppedBy
from stopwhen.rules.text import text
from stopwhen.rules.watching.streams import watch
from stopwhen.rules.watching.watcher import Watcher

__all__ = [
    "Output",
    "Rule",
    "RuleLike",
    "StoppedBy",
    "Watcher",
    "answer",
    "any_of",
    "ban",
    "code_block",
    "end",
    "expr",
    "function",
    "json_value",
    "load_functions",
    "loop",
    "regex",
    "repetition",
    "require",
    "rule",
    "rule_schema",
    "stop_function",
    "text",
    "watch",
]
