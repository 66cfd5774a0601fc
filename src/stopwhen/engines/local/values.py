"""Finds in a prompt the values of a record that is being extracted from it, for drafts."""

from __future__ import annotations

import re

#: The most bytes that a value can have, and that are looked back on.
VALUE_BYTES = 48

#: How many of a key's places in the prompt are looked at for a number.
_KEY_PLACES = 4

#: The rest of a word or number, and of a name that it is part of.
_REST_OF_VALUE = re.compile(rb"(?:[\w\x80-\xff]|[-.@/'](?=\w)| (?=[A-Z]))*")

#: A JSON string of up to three words, or a number, that has begun.
_OPEN_VALUE = re.compile(rb'(?:(")|: )((?:[^\s":,]+ ){0,2}[^\s":,]+)\Z')

#: The last letters of a key, where an unquoted value is to follow.
_OPEN_KEY = re.compile(rb'([A-Za-z]{3,})"?: ?\Z')

#: The numbers of "pulse: 72" and of "3 bedrooms".
_NUMBER_AFTER = re.compile(rb"\W{1,4}?(-?\d+(?:\.\d+)?)")
_NUMBER_BEFORE = re.compile(rb"(?<![\w,.-])(-?\d+(?:\.\d+)?) \Z")

#: Turns punctuation into spaces, so that a space marks where words begin.
_SPACED = re.sub(rb"[^\w\x80-\xff]", b" ", bytes(range(256)))


class Values:
    """The words and numbers of one prompt, with the place of the last value that was found."""

    def __init__(self, prompt: bytes) -> None:
        self._prompt = prompt
        self._words = b" " + prompt.translate(_SPACED)
        self._lower_words = self._words.lower()
        self._start = 0  # The next value tends to come after this.
        self._written_end: int | None = None  # Of the last value that the reply has begun.
        self._end: int | None = None  # The same, or of a number that a draft has added since.

    def begin_draft(self) -> None:
        """Offer again the numbers that earlier drafts took, since those may not have been used."""
        self._end = self._written_end

    def rest(self, written: bytes) -> tuple[bytes, bytes] | None:
        """If a short value has begun that the prompt has: how it goes on there, and its ending."""
        if not (opened := _OPEN_VALUE.search(written[-VALUE_BYTES:])):
            return None
        if (start := self._find_word(opened[2])) < 0:
            return None
        end = start + len(opened[2])
        found = _REST_OF_VALUE.match(self._prompt, end, end + VALUE_BYTES)
        rest = found[0] if found else b""
        self._start = start
        self._written_end = self._end = end + len(rest)
        return rest, b'",' if opened[1] else b","

    def number(self, written: bytes) -> bytes | None:
        """If a text ends with a key: the number beside its word, or next after the last value."""
        if not (key := _OPEN_KEY.search(written[-VALUE_BYTES:])):
            return None
        found = self._number_beside(key[1].lower())
        if not found and self._end is not None:
            found = self._number_after(self._end)
        if not found:
            return None
        self._start, self._end = found.span(1)
        return found[1]

    def _find_word(self, begun: bytes) -> int:
        """Where the prompt has a word that begins so, at best in the same case and further on."""
        word = b" " + begun.translate(_SPACED)
        if (start := self._words.find(word, self._start)) < 0:
            start = self._lower_words.find(word.lower(), self._start)
        return start if start >= 0 else self._lower_words.find(word.lower())

    def _number_beside(self, word: bytes) -> re.Match[bytes] | None:
        start = -1
        for _ in range(_KEY_PLACES):
            if (start := self._lower_words.find(b" %b " % word, start + 1)) < 0:
                break
            end = start + len(word)
            before = _NUMBER_BEFORE.search(self._prompt, max(0, start - VALUE_BYTES), start)
            is_label = self._prompt.startswith((b":", b"="), end)
            if found := before if before and not is_label else self._number_after(end):
                return found
        return None

    def _number_after(self, end: int) -> re.Match[bytes] | None:
        return _NUMBER_AFTER.match(self._prompt, end, end + VALUE_BYTES)
