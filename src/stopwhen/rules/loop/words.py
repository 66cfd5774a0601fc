"""A streaming word tokenizer, which normalises away the differences that do not make text new."""

from __future__ import annotations

import functools
import re
from collections import deque
from typing import TypeAlias

#: Letters that tell one word from another, so that a new ending does not make a new word.
STEM = 5

#: Characters after a sign of markup that are taken to be markup too.
MARKUP_REACH = 80

#: Digits in the longest number that still says something: pi to a thousand places fits.
LONGEST_NUMBER = 1_024

#: A model may be asked to count, or for a table of multiples. Past this many numbers, it is stuck.
LONGEST_COUNT = 300

#: Numbered items that code may make from one template: ten buttons, the days of a month.
TEMPLATE_ITEMS = 31

#: Marks in a row on one line, past which they are a divider and are not read.
_DIVIDER = 120

#: How many different numbers may come between one item's number and the next item's.
_RECENT = 16

#: The most numbers in a row of a table that are seen to rise together.
_COLUMNS = 6
_ROWS_ABOVE = [(-columns, -2 * columns) for columns in range(1, _COLUMNS + 1)]

_SYLLABLE = "\u3041-\u30fa\u3400-\u9fff\uac00-\ud7af"  # Kana, Han and Hangul.
_VOWEL_SIGN = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0981-\u0dff"  # Not in \w.

SYLLABLE = re.compile(f"[{_SYLLABLE}]")

# Each kind has a longest form, so that an endless one is read as it comes.
_WORD = re.compile(
    rf"(?P<number>\d{{1,16}})"
    rf"|(?P<syllable>[{_SYLLABLE}])"
    rf"|(?P<letters>(?:[^\W\d_{_SYLLABLE}]|[{_VOWEL_SIGN}]){{1,20}})"
    rf"|(?! \w)(?P<marks>[\W_]{{1,12}})"
)
# The same for ASCII, where it is several times as quick.
_ASCII_WORD = re.compile(
    r" ?(?:(?P<letters>[A-Za-z]{1,20})|(?P<number>[0-9]{1,16}))|(?! \w)(?P<marks>[\W_]{1,12})"
)
_MARKUP = re.compile(r'[=;{}_<\\|\[]|":|\n  |\n\t| --$')
_PADDING = re.compile(r"(.)(?=\1)", re.DOTALL)

#: A word, a number, one Chinese, Japanese or Korean character, or a run of punctuation:
#: - its spelling, which is what it adds to a phrase: in lower case, unpadded, `#` for any counter;
#: - its term, which must not have come before for it to be a new word, and is empty if it never is;
#: - whether it stands in markup: code, a formula or a table, which repeat by nature;
#: - its end in the text.
Word: TypeAlias = tuple[str, str, bool, int]


class Words:
    """Splits a stream into words."""

    def __init__(self) -> None:
        self._unfinished = ""
        self._position = 0
        self._previous = ""
        self._divider_from = _DIVIDER
        self._latest_letters = ""
        self._digits = 0
        self._markup_until = 0
        self._counters = Counters()

    def read(self, text: str) -> list[Word]:
        """The words that `text` completes."""
        text, offset = self._unfinished + text, self._position
        *complete, last = (_ASCII_WORD if text.isascii() else _WORD).finditer(text)
        self._unfinished = text[last.start() :]
        self._position += last.start()
        words = []
        for found in complete:
            end, kind = offset + found.end(), found.lastgroup or ""
            if kind == "letters":
                self._digits = self._counters.bare = 0
                spelling = self._latest_letters = found[kind].lower()
                term = spelling[:STEM]
                if len(spelling) > STEM and not spelling.strip(spelling[0]):
                    spelling, term = spelling[0], ""  # Letters pad too, in base64 and in ASCII art.
            else:
                spelling, term = self._spell(kind, found[kind], end)
            if kind != "marks" or "\n" in spelling:
                self._divider_from = end + _DIVIDER
            elif end > self._divider_from:
                continue
            # Padding that goes on from the last word is no word of its own.
            if term or spelling != self._previous[-1:] or spelling == "#":
                self._previous = spelling
                words.append((spelling, term, end < self._markup_until, end))
        return words

    def _spell(self, kind: str, text: str, end: int) -> tuple[str, str]:
        """The spelling and the term of anything but letters."""
        if kind == "number":
            return self._spell_number(text, end)
        self._digits = 0
        if kind == "marks":
            spelling, is_markup = _spell_marks(text)
            if is_markup:
                self._markup_until = end + MARKUP_REACH
            return spelling, ""
        self._counters.bare = 0
        # A syllable says as much as several letters, and it takes two of them to make a word.
        return text * 2, self._previous[-1:] + text

    def _spell_number(self, text: str, end: int) -> tuple[str, str]:
        self._digits += len(text)
        item = self._counters.read(int(text))
        if self._digits > LONGEST_NUMBER:
            return "#", ""
        if not item:
            return text, text
        if item <= TEMPLATE_ITEMS and end < self._markup_until:
            return text, self._latest_letters + text
        return "#", ""


@functools.lru_cache(maxsize=1_024)
def _spell_marks(marks: str) -> tuple[str, bool]:
    """Punctuation without its padding, and whether it is a sign of markup."""
    # Bare, a table's borders leave more of a passage to its cells.
    return _PADDING.sub("", marks).replace("| ", "|"), bool(_MARKUP.search(marks))


class Counters:
    """Picks out the numbers that only count, like the 7 of `Step 7`, from those that are data.

    Attributes:
        bare: Numbers that have counted since the last word. The reader sets it to 0 at each word.
    """

    def __init__(self) -> None:
        self.bare = 0
        self._recent = deque([0, 0], maxlen=_RECENT)
        self._items = deque([0, 0], maxlen=_RECENT)
        self._latest_item = 0
        self._numbers = deque([0] * 2 * _COLUMNS, maxlen=2 * _COLUMNS)
        self._steady = 0

    def read(self, number: int) -> int:
        """Return which item of its list the number marks, from 1, or 0 if it is data."""
        if self._is_endless(number):
            return LONGEST_COUNT
        recent, items = self._recent, self._items
        if number in recent:
            return self._latest_item if number == recent[-1] else 0
        if number - 1 in recent:
            item = items[recent.index(number - 1)] + 1
        else:
            item = items[-1] + 1 if number - recent[-1] == recent[-1] - recent[-2] else 0
        recent.append(number)
        items.append(item)
        self.bare = self.bare + 1 if item else 0
        self._latest_item = item if self.bare == 1 or self.bare > LONGEST_COUNT else 0
        return self._latest_item

    def _is_endless(self, number: int) -> bool:
        """Whether every column of numbers has long been moving by a fixed step of its own."""
        numbers = self._numbers
        for above, two_above in _ROWS_ABOVE:
            if number + numbers[two_above] == 2 * numbers[above]:
                self._steady += 1
                break
        else:
            self._steady = 0
        numbers.append(number)
        return self._steady > LONGEST_COUNT
