"""The start of a loop that has been found, moved to a sentence or word boundary."""

from __future__ import annotations

import re
from itertools import pairwise

from stopwhen.rules.loop.cycles import Cycle
from stopwhen.rules.loop.recycling import PHRASE

# The dot of "7. " ends no sentence.
_SENTENCE_END = re.compile(
    r"""\n\s*\n|\n|(?:(?<!\d)\.|[!?।])["'”)*]*[ ]+(?=\S)|[。！？][」』”）]*(?![\n」』”）])"""
)
_WORD_END = re.compile(r"\s+|[，、]")
_DIGITS = re.compile(r"\d+")

#: Characters in which to look for the end of a word. Some scripts, and some loops, have none.
_LONGEST_WORD = 64

# After a space or a sentence, whatever the model writes next starts a word of its own.
_BOUNDARY = re.compile(r"(?<=[\s，、。！？])|(?<=[.!?])(?=\s)")


def word_end(text: str, position: int) -> int:
    """The first place from `position` on where a word has ended and nothing can be added to it."""
    found = _BOUNDARY.search(text, position, min(position + _LONGEST_WORD, len(text) - 1))
    return found.start() if found else position


def second_copy(text: str, cycle: Cycle) -> int:
    """Where the cycle that `text` ends in starts over.

    What leads into a cycle often ends as the cycle does, if only in a full stop, so the second copy
    can seem to begin early. The next sentence, or else the next word, is where a reader sees it.
    """
    start = len(text) - cycle.needless
    if start == cycle.period:
        return word_end(text, start)
    for boundary in _SENTENCE_END, _WORD_END:
        for found in boundary.finditer(text, max(start - PHRASE, 0)):
            if found.end() >= start + cycle.period:
                break
            if found.end() >= start:
                return found.end()
    return word_end(text, start)


def first_recycled_sentence(text: str, suspect: int) -> int:
    """Where the first sentence from `suspect` on begins, of which most has come before.

    In a text without such a sentence, that is the first word from there.
    """
    for boundary in _SENTENCE_END, _WORD_END:
        starts = [found.end() for found in boundary.finditer(text) if found.end() >= suspect]
        if not starts:
            continue
        earlier = _plain(text[: starts[0]])
        for start, end in pairwise(starts):
            sentence = _plain(text[start:end])
            phrases = [sentence[at : at + PHRASE] for at in range(0, len(sentence), PHRASE)]
            if 2 * sum(phrase in earlier for phrase in phrases) > len(phrases):
                return start
            earlier += sentence
    return word_end(text, suspect)


def _plain(text: str) -> str:
    return _DIGITS.sub("#", text.lower())
