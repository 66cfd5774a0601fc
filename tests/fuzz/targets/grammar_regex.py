"""A regex as a grammar produces what `re.fullmatch` matches."""

import contextlib
import re

from stopwhen.grammar import Regex
from tests.fuzz import patterns
from tests.fuzz.harness import DIVIDER, Slow, patience, random_for
from tests.fuzz.walking import accepts, is_usable, random_reply

SEEDS, WORDS = patterns.SEEDS, patterns.WORDS


def check(case):
    pattern, *texts = case.split(DIVIDER)
    if not is_usable(grammar := Regex(pattern)):
        return False
    verdicts = {text: accepts(grammar, text) for text in texts}
    if (reply := random_reply(grammar, random_for(case))) is not None:
        verdicts[reply] = True
    for text, verdict in verdicts.items():
        # By design, the grammar's \d leaves out the digits of other scripts.
        is_exempt = verdict is None or (not verdict and re.search(r"(?![0-9])\d", text))
        with contextlib.suppress(Slow), patience():
            assert is_exempt or verdict == bool(re.fullmatch(pattern, text)), (text, verdict)
    return True
