"""Picks the answer out of the sentence that follows a marker, and strips its decoration."""

from __future__ import annotations

import re
from enum import IntEnum, auto
from typing import NamedTuple


class Claim(IntEnum):
    """How plainly a marker says that an answer follows. Each accepts more than the one before."""

    ALONE = auto()  # `####`, which is also a heading: a value, and nothing else on the line.
    PREFACE = auto()  # Any marker that has another in its sentence: a value, and then anything.
    REMARK = auto()  # `The answer is`: also a name, or a word that ends the sentence.
    OPENING = auto()  # `Answer:` as a reply begins, where the working may follow: also a few words.
    CONCLUSION = auto()  # Also the result of a sum, or the number in a sentence.


class Value(NamedTuple):
    """A bare answer, and where it ends as it was written."""

    text: str
    end: int


_MOST_WORDS = {Claim.OPENING: 3, Claim.CONCLUSION: 8}

_CURRENCY = r"(?:\\?[$\u20ac\u00a3\u00a5\u20b9])"
_DIGITS = r"(?:\d{1,3}(?:(?:,|\{,\}|,\\!|\\,)\d{3})+(?!\d)|\d+)"
_MAGNITUDE = rf"(?:{_DIGITS}(?:\.\d+)?|\.\d+)"
_NUMBER = rf"[-\u2212]?{_CURRENCY}?[-\u2212]?{_MAGNITUDE}(?:[/:]\d+)?"
_MATH = r"\$\$(?s:.+?)\$\$|(?<!\\)\$[^$]+\$(?!\d)|\\\(.+?\\\)|\\\[(?s:.+?)\\\]"
_OPERATOR = r"[-+*/^=<>\u00d7\u00f7\u00b7\u00b1\u2212\u2264\u2265]"
#: A word with a digit, a command or a symbol such as pi in it. Chinese and Japanese text ends it.
_TERM = r"(?=[^\s\u3000-\uffff]*[\d\\\u03c0\u221a\u221e])[^\s\u3000-\uffff]+"
#: A Latin or Greek letter, with any subscripts and superscripts.
_SYMBOL = r"[A-Za-z\u0391-\u03c9][\u00b2\u00b3\u00b9\u2070-\u2089]*"
_VARIABLE = rf"[-(]?{_SYMBOL}(?:[-+*/^=]{_SYMBOL})*\)?(?![\w'\u2019])"
_FORMULA = rf"""
    (?: {_TERM} | {_VARIABLE}(?=[ ]{_OPERATOR}[ ]|[ ]*$) )
    (?: [ ]{_OPERATOR}[ ](?:{_TERM}|{_VARIABLE}) | [ ](?:(?:and|or|to|x)[ ])?(?!\(|[a-z]+\^){_TERM}
      | (?<=,)[ ](?:{_TERM}|{_VARIABLE}(?=[ ]=)) | [ ](?:thousand|[mb]illion|trillion)\b )*
"""
#: The letters of several choices, and that of one where it cannot be the word "A" or "I".
_LETTERS = r"[A-J](?:(?:,[ ]?|,?[ ](?:and|or)[ ])[A-J])+(?=\s*$)"
_LETTER = r"\[[A-J]\]|\([A-Ja-j]\)(?![^\s,:;])|[A-J][):](?!\S)|[B-HJ](?=,|[ ]+[(a-z])|A(?=,|[ ]+\()"
_HEDGE = r"(?i:about|approx\.|approximately|exactly|indeed|therefore|thus|option|choice)\b,?"
_LEADING_VALUE = re.compile(
    rf"(?:\s|{_HEDGE}|\.\.\.|[\u2026\u2248~=])*"
    rf"(?P<value>(?:{_MATH})(?:(?:,|,?[ ]and|[ ]or)[ ](?:{_MATH}))*"
    rf"|{_LETTERS}|{_LETTER}|{_FORMULA})",
    re.VERBOSE,
)
_LONE_VALUE = re.compile(rf"\s*({_NUMBER}%?|{_MATH}|\(?[A-J]\)?|(?i:yes|no|true|false))")
_YES_OR_NO = re.compile(r"\s*(yes|no|true|false)\s*(?:,|$)", re.IGNORECASE)
#: Where the main clause of a sentence ends.
_ASIDE = re.compile(r",? (?:because|since|which|as|when|if)\b|;| \(| [-\u2013\u2014] [A-Za-z]{2}")
_BEFORE_RESULT = re.compile(r"(?:=|\bis|\bare)\s")
#: Arithmetic, as opposed to an equation, up to its result.
_SUM = re.compile(rf"\s*\(?{_NUMBER}(?![\w$]|[.,]\d).*=(?=\s*(?:{_MATH}|{_NUMBER}|\\))")
#: A result, and then its arithmetic.
_EXPLAINED = re.compile(
    rf"\s*({_NUMBER})(?: ?= ?\(?{_NUMBER} ?[-+*x\u00d7\u00f7][^=]+$|, [a-z]{{2,}} .*=)"
)
#: A name with a number in it, or a date.
_NUMBERED_NAME = re.compile(r"\s*[A-Z][a-z]+(?: (?:[A-Z][a-z]+|\d+,?)){2,3}")
#: A word that does not just describe the answer.
_WORD = re.compile(
    r"\s*(?!(?:in)?correct|right|wrong|simple|easy|obvious|(?:un)?clear|unknown|straightforward"
    r"|complex|reasonable|consistent|different|unique|ambiguous|above|below|here|\w{3,}ed\b)"
    r"[a-z][a-z-]+\s*"
)
_QUANTITY = re.compile(rf"{_MATH}|(?<![\w.]){_NUMBER}(?![\w-])")
_BOLD = re.compile(r"\*\*(?=\S)(.+?)\*\*")
#: Markdown and quotation marks, but not the stars of `2 * 3**2`.
_EMPHASIS = re.compile(
    r"(?<![\w)*])\*+(?=\S)|(?<=\S)\*+(?![\w(*])|\*{2,}(?!\d)|\b_+|_+\b|[`\"\u201c\u201d]"
)
_UNFINISHED = re.compile(rf"(?:{_OPERATOR}|[:?]|\b(?:is|are))\s*$")
_LEFT_OPEN = re.compile(rf"(?s:.)?\s*(?:{_OPERATOR}|\?)\s*$")
#: The start of a list, a block of code, or the working.
_NO_ANSWER = re.compile(
    r"[\s\"*_]*(?:```|- |1\) \w|#|(?:let|step|here|we|i|to|question)[ '][\w']|step-|first,"
    r"|(?:sure|okay|certainly|of course|solution)[*_]*(?:,|$))",
    re.IGNORECASE,
)

#: What a prompt has in place of an answer, and a model may repeat.
_PLACEHOLDER = re.compile(
    r"[\s.,;?*_${}\\\u2026]*|\\(?:[lc]?dots|quad)|X{2,}|\$[A-Z]{2,}"
    r"|<[A-Za-z_ ]+>|\[[A-Za-z_ ]{3,}\]|\{\w*[a-z]{3}\}"
    r"|(?i:(?:(?:your|the|final)[ _])*(?:answer|number|letter)(?:[ _]here)?)"
)
#: Decoration around the whole of an answer. The one group that matches is its inside.
_WRAPPER = re.compile(
    r"(?s)\*+([^*]+)\*+|_+([^_]+)_+|`([^`]+)`|\$+((?:\\\$|[^$])+)\$+"
    r"|[\"\u201c]([^\"]+)[\"\u201d]|'([^']+)'|\[([A-J])\]"
    r"|\\\(((?:(?!\\\)).)+)\\\)|\\\[((?:(?!\\\]).)+)\\\]"
    r"|\\(?:text|textbf|mathrm|mathbf)\s*\{([^{}]*)\}|\(?([A-Ja-j])[):]|\\displaystyle\s(.+)"
)
_AMOUNT = re.compile(
    rf"(?P<sign>[-\u2212]?){_CURRENCY}?\s*(?P<digits>[-\u2212]?{_MAGNITUDE})(?:\s|\\[ ,;])*"
    r"(?:\\?%|[$\u20ac\u00b0]|\^\{?\\circ\}?|\\(?:text|mathrm)\{(?![^{}]*illion)[A-Za-z .]*\})?"
)


def bare(written: str) -> str:
    """An answer without Markdown, math delimiters or units. A placeholder gives nothing."""
    text = written.strip()
    while wrapped := _WRAPPER.fullmatch(text.removesuffix(".")):
        text = wrapped[wrapped.lastindex or 0].strip()
    if amount := _AMOUNT.fullmatch(text.removesuffix(".")):
        number = re.sub(r"\{,\}|,\\!|\\,", ",", amount["sign"] + amount["digits"])
        return number.replace("\u2212", "-")
    return "" if _PLACEHOLDER.fullmatch(text) else text


def value_in(sentence: str, claim: Claim) -> Value | None:
    """The answer that a sentence gives, if it gives one as plainly as its marker calls for."""
    # Emphasis is blanked out, so that offsets stay as they are.
    plain = _EMPHASIS.sub(lambda marks: " " * len(marks[0]), sentence).rstrip().rstrip(".!")
    if _NO_ANSWER.match(sentence) or not (span := _find(sentence, plain, claim)):
        return None
    start, end = span
    end = start + len(plain[start:end].rstrip(" ,;."))
    text = bare(plain[start:end])
    if text in ("", "X", "N"):  # Outside a box, those letters are placeholders.
        return None
    return Value(text, len(sentence) - len(sentence[end:].lstrip('*_`"\u201d')))


def _find(sentence: str, plain: str, claim: Claim) -> tuple[int, int] | None:
    if claim is Claim.ALONE:
        lone = _LONE_VALUE.fullmatch(plain)
        return lone.span(1) if lone else None
    aside = _ASIDE.search(plain, len(plain) - len(plain.lstrip()))
    clause = plain[: aside.start()] if aside else plain
    if explained := _EXPLAINED.match(clause):
        return explained.span(1)
    if worked := _SUM.match(clause):
        is_working = claim is Claim.OPENING or _UNFINISHED.search(clause)
        return None if is_working else _whole(_LEADING_VALUE.match(clause, worked.end()))
    if (leading := _LEADING_VALUE.match(plain)) or claim is Claim.PREFACE:
        return _whole(leading)
    if _WORD.fullmatch(plain) or _NUMBERED_NAME.fullmatch(plain):
        return 0, len(plain)
    if verdict := _YES_OR_NO.match(plain):
        return verdict.span(1)
    return None if _UNFINISHED.search(clause) else _in_prose(sentence, clause, claim)


def _whole(found: re.Match[str] | None) -> tuple[int, int] | None:
    """Where a `_LEADING_VALUE` is, unless it is only the beginning of a formula."""
    if not found or _LEFT_OPEN.match(found.string, found.end() - 1):
        return None
    is_closed = sum(map(found[0].count, "([{")) <= sum(map(found[0].count, ")]}"))
    return found.span("value") if is_closed else None


def _in_prose(sentence: str, clause: str, claim: Claim) -> tuple[int, int] | None:
    words, bold = clause.split(), list(_BOLD.finditer(sentence))
    stressed = bold[0].span(1) if len(bold) == 1 else None
    if claim is Claim.REMARK:
        if stressed and not clause[: stressed[0]].strip():
            return stressed
        is_name = 0 < len(words) <= 3 and all(word[0].isupper() for word in words)
        return (0, len(clause)) if is_name else None
    quantities = [each.span() for each in _QUANTITY.finditer(clause)]
    if claim is Claim.CONCLUSION and len(words) > 2:
        if stressed and (number := _QUANTITY.search(clause, *stressed)):
            return number.span()
        for link in _BEFORE_RESULT.finditer(clause):
            result = _whole(_LEADING_VALUE.match(clause, link.end()))
            if result and not _QUANTITY.search(clause, result[1]):
                return result
        if quantities:
            return quantities[0] if len(quantities) == 1 else None
    is_phrase = 0 < len(words) <= _MOST_WORDS[claim] and words[0].lstrip("'")[:1].isalnum()
    return (0, len(clause)) if is_phrase else None
