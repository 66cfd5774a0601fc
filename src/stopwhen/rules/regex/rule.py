"""The regex rule."""

from __future__ import annotations

import functools
import logging
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from stopwhen.errors import RequestError
from stopwhen.rules.base import Groups, Options, Search
from stopwhen.rules.matcher import Matcher
from stopwhen.rules.regex.automaton import Automaton, automaton_for
from stopwhen.rules.regex.budget import WorkBudget
from stopwhen.rules.regex.groups import find_groups
from stopwhen.rules.regex.limits import MAX_PATTERN_LENGTH
from stopwhen.rules.regex.search import RegexMatcher
from stopwhen.rules.settings import setting

if TYPE_CHECKING:
    from typing_extensions import Unpack

_FLAG_LETTERS = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.X}
_INLINE_FLAGS = re.compile(r"(?:\(\?[aimsux]+\))*")
_BETWEEN_FENCES = re.compile(r"(?:```|`\{3,?\})(.+)(?:```|`\{3,?\})", re.DOTALL)
_REPEATED_DOT = re.compile(r"(?<!\\)\.[*+]")
_CROSSES_LINES = re.compile(r"\\[SWD]\]|\[\\[SWD]|\[\^(?![^]]*\\n)|\|\\n|\\n\||\\n\)[*+]")
_DOTALL = re.compile(r"\(\?[aimux]*s")


@dataclass(frozen=True, repr=False)
class Regex(Search):
    """Fires on the match that `re.search` finds in the whole output."""

    type: ClassVar[str] = "regex"

    pattern: str = setting(
        "A regular expression in Python's syntax, with any flags inline, as in `(?i)done`.",
        type="string",
        minLength=1,
        limit=("MAX_PATTERN_LENGTH", MAX_PATTERN_LENGTH),
    )
    _automaton: Automaton = field(init=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "_automaton", automaton_for(self.pattern))
        if "`" in self.pattern:
            _warn_of_one_line_fence(self.pattern)

    @property
    def looks_back(self) -> bool:
        # With text before it, `^` could never match.
        return not self._automaton.program.has_start_anchor

    def literals(self) -> list[str]:
        return [self.pattern]

    def matcher(self, before: str, cutting: bool, budget: WorkBudget | None = None) -> Matcher:
        """Fresh state for one search, which pays from the reply's `budget` or else from its own."""
        return RegexMatcher(self._automaton, before, cutting, budget, self.blamed)

    def groups(self, text: str, start: int, end: int) -> Groups:
        try:
            return find_groups(self._automaton, text, start)
        except RequestError as error:
            raise self.blamed(error) from None


def regex(pattern: str | re.Pattern[str], **options: Unpack[Options]) -> Regex:
    """Stop at the match that `re.search` would find, as soon as no further text could change it.

    The match is kept, and its groups are reported in `stopped_by`. A compiled pattern's flags are
    written into its text, so that they survive the JSON form.

    Raises:
        RequestError: The pattern is invalid, past a limit or able to match the empty string; or it
            has a backreference, an atomic group, a possessive repeat, or any lookaround but a
            leading lookbehind and a trailing lookahead.
    """
    return Regex(_with_flags(pattern) if isinstance(pattern, re.Pattern) else pattern, **options)


@functools.lru_cache(maxsize=256)  # So each pattern is warned of once.
def _warn_of_one_line_fence(pattern: str) -> None:
    body = _BETWEEN_FENCES.search(pattern)
    if not body or _DOTALL.search(pattern) or _CROSSES_LINES.search(body[1]):
        return
    if _REPEATED_DOT.search(body[1]):
        logging.getLogger("stopwhen").warning(
            "a pattern for a code fence will miss a block of several lines, since `.` does not "
            "match a line break; begin it with (?s), or use the code_block rule"
        )


def _with_flags(compiled: re.Pattern[str]) -> str:
    source = compiled.pattern
    # A pattern of bytes is passed on, for the rule to refuse.
    leading = _INLINE_FLAGS.match(source) if isinstance(source, str) else None
    if leading is None:
        return source
    letters = "".join(
        letter
        for letter, flag in _FLAG_LETTERS.items()
        if compiled.flags & flag and letter not in leading[0]
    )
    return f"(?{letters}){source}" if letters else source
