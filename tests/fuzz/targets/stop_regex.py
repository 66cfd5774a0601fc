"""The regex rule finds what `re.search` does, wherever the text is cut."""

import re

from stopwhen.errors import RequestError
from stopwhen.rules.regex import regex
from tests.fuzz import patterns
from tests.fuzz.harness import DIVIDER, Slow, other_cuts, patience
from tests.rules.regex.reading import searched, streamed

SEEDS, WORDS = patterns.SEEDS, patterns.WORDS


def check(case):
    pattern, *texts = case.split(DIVIDER)
    try:
        rule = regex(pattern)
    except RequestError:
        return False
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        assert "template" in str(error)  # The obsolete flag (?t) is passed over.
        return False
    for text in [*texts, pattern]:
        try:
            found = streamed(rule, [text])
            assert all(streamed(rule, pieces) == found for pieces in other_cuts(text)), text
        except RequestError as error:
            assert "MAX_WORK" in error.message
            continue
        try:
            with patience():
                expected = searched(compiled, text)
        except Slow:
            continue
        assert found == expected, (text, found, expected)
    return True
