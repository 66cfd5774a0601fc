"""The answer rule."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from stopwhen.rules.answer.scanner import Scanner
from stopwhen.rules.base import Groups, Options, Search
from stopwhen.rules.limits import MAX_LOOKBEHIND
from stopwhen.rules.matcher import Matcher

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True, repr=False)
class Answer(Search):
    """Fires on a final answer, once it has ended."""

    type = "answer"
    settles_when_cut = False  # `Answer: 12` may have been on its way to 1200.

    def matcher(self, before: str, cutting: bool) -> Matcher:
        return Scanner(before, cutting)

    def groups(self, text: str, start: int, end: int) -> Groups:
        scanner = Scanner(text[max(0, start - MAX_LOOKBEHIND) : start])
        found = scanner.feed(text[start:]) or scanner.finish()
        return {"answer": scanner.answer if found else None}


def answer(**options: Unpack[Options]) -> Answer:
    r"""Stop at a final answer, once it has ended.

    That is a balanced `\boxed{}`, `<answer>` tags, or what follows `Answer:`, `Final answer:`,
    `The answer is` or `####`. `groups["answer"]` is the bare number, letter or expression.
    """
    return Answer(**options)
