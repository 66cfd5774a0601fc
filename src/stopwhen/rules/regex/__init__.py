"""Python's regular expressions, matched in a stream at a flat cost per character.

A pattern is read into a `tree` by `syntax`, and compiled to a `program`. `threads` runs every way
through that program at once, in the order in which `re` would try them. `automaton` remembers each
step, so that `search` usually needs one dictionary look-up for a character, and `groups` retraces
the winning thread afterwards.
"""

from stopwhen.rules.regex.budget import WorkBudget
from stopwhen.rules.regex.rule import Regex, regex
from stopwhen.rules.regex.search import Unfinished

__all__ = ["Regex", "Unfinished", "WorkBudget", "regex"]
