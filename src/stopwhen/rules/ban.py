"""Go back from any of a list of phrases."""

from __future__ import annotations

import re
import unicodedata
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from stopwhen.errors import RequestError
from stopwhen.rules import limits
from stopwhen.rules.aho_corasick import Automaton
from stopwhen.rules.base import Options, Search
from stopwhen.rules.matcher import Match, Matcher
from stopwhen.rules.settings import setting
from stopwhen.threads import checkpoint

if TYPE_CHECKING:
    from typing_extensions import Unpack

#: How `ban` compares texts, and how `banned_strings` and `bad_words` do where they come from.
Manner = Literal["phrases", "banned_strings", "bad_words"]

# Phrases and text are both spelt with a mark at each end of every word, so that a plain search
# finds whole words. These two are not characters, and so are in no text.
_WORD_BEGINS, _WORD_ENDS = "\ufdd0", "\ufdd1"
#: Scripts without spaces: Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u2e80-\u312f\u3190-\u9fff\uf900-\ufaff\uff66-\uff9f"
    "\U00020000-\U000323af]"
)
_LOOKALIKES = {"’": "'", "‘": "'", "ʼ": "'", "“": '"', "”": '"', "‐": "-", "‑": "-", "\t": " "}
_SPELLINGS_KEPT = 65_536


class _Spelling(dict[str, tuple[str, bool]]):
    """For each character, the form in which it is compared, and whether it is part of a word."""

    def __init__(self, manner: Manner) -> None:
        self.manner = manner

    def __copy__(self) -> _Spelling:
        return self  # It is a cache, which a snapshot of a search shares.

    def __missing__(self, character: str) -> tuple[str, bool]:
        form = character if self.manner == "bad_words" else character.casefold()
        if self.manner == "phrases":
            form = " " if unicodedata.category(character) == "Zs" else _LOOKALIKES.get(form, form)
        is_letter = unicodedata.category(form[0])[0] in "LMN" and not _UNSPACED.match(character)
        is_selector = "\ufe00" <= character <= "\ufe0f"  # It says how to draw an emoji.
        spelling = form, is_letter and not is_selector and self.manner != "banned_strings"
        if len(self) < _SPELLINGS_KEPT:
            self[character] = spelling
        return spelling


class _Speller:
    """Spells one text for the search, a character at a time."""

    def __init__(self, spelling: _Spelling, before: str = "") -> None:
        self._spelling = spelling
        self._joins_spaces = spelling.manner == "phrases"
        self._in_word = bool(before) and spelling[before[-1]][1]
        self._last = ""

    def spell(self, character: str) -> str:
        form, in_word = self._spelling[character]
        if form == self._last == " " and self._joins_spaces:
            return ""
        self._last = form
        if in_word is self._in_word:
            return form
        self._in_word = in_word
        return (_WORD_BEGINS if in_word else _WORD_ENDS) + form

    def finish(self) -> str:
        return _WORD_ENDS if self._in_word else ""


class _Compiled(NamedTuple):
    automaton: Automaton
    spelling: _Spelling
    longest: int


@lru_cache(limits.MAX_CACHED_BANS)
def _compile(phrases: tuple[str, ...], manner: Manner) -> _Compiled:
    spelling = _Spelling(manner)

    def spell(phrase: str) -> str:
        checkpoint()
        speller = _Speller(spelling)
        return "".join(map(speller.spell, phrase)) + speller.finish()

    forms: Iterable[str] = phrases
    if manner == "bad_words":  # vLLM looks for each with and without its leading space.
        forms = (phrase.lstrip(" ") or phrase for phrase in phrases)
    elif manner == "phrases":  # An accent may be a character of its own.
        forms = {unicodedata.normalize(form, each) for each in phrases for form in ("NFC", "NFD")}
        forms |= set(phrases)
    automaton = Automaton(list(dict.fromkeys(map(spell, forms))))
    return _Compiled(automaton, spelling, max(automaton.lengths))


class _BanMatcher:
    """The `Matcher` of a ban. A character costs the same however many phrases there are."""

    def __init__(self, compiled: _Compiled, before: str, cutting: bool) -> None:
        self.held = 0
        self._automaton = compiled.automaton
        self._speller = _Speller(compiled.spelling, before)
        self._cutting = cutting
        self._state = self._position = 0
        #: For each of the latest symbols, the position of the character that it spells.
        self._sources: deque[int] = deque(maxlen=compiled.longest)

    def feed(self, text: str, /) -> Match | None:
        spell = self._speller.spell
        for character in text:
            if match := self._read(spell(character)):
                return match
            self._position += 1
        pending = self._automaton.pending[self._state] if self._cutting else 0
        self.held = self._position - self._sources[-pending] if pending else 0
        return None

    def finish(self) -> Match | None:
        match = self._read(self._speller.finish())
        return match and match._replace(settled=match.end)

    def _read(self, symbols: str) -> Match | None:
        automaton, state, position = self._automaton, self._state, self._position
        for symbol in symbols:
            self._sources.append(position)
            while state and symbol not in automaton.edges[state]:
                state = automaton.fallbacks[state]
            state += automaton.edges[state].get(symbol, 0)
            if endings := automaton.endings[state]:
                start = self._sources[-automaton.lengths[endings[0]]]
                return Match(start, position + (symbol != _WORD_ENDS), position + 1)
        self._state = state
        return None


@dataclass(frozen=True, repr=False)
class Ban(Search):
    """Fires on any of its phrases, in any case, as whole words where the script has spaces."""

    type = "ban"
    default_action = "retry"
    rejects = True

    phrases: Sequence[str] = setting(
        "The phrases that the reply may not have.",
        type="array",
        items={"type": "string", "minLength": 1, "maxLength": limits.MAX_PHRASE_LENGTH},
        minItems=1,
        maxItems=limits.MAX_PHRASES,
    )
    manner: Manner = "phrases"
    _compiled: _Compiled = field(init=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        phrases = tuple(self.phrases)
        if not 0 < len(phrases) <= limits.MAX_PHRASES:
            fault = f"must be from 1 to {limits.MAX_PHRASES} phrases (MAX_PHRASES)"
            raise RequestError(f"{fault}, not {len(phrases)}", param="phrases")
        for index, phrase in enumerate(phrases):
            if not (isinstance(phrase, str) and 0 < len(phrase) <= limits.MAX_PHRASE_LENGTH):
                fault = f"must be a text of 1 to {limits.MAX_PHRASE_LENGTH} characters"
                raise RequestError(f"{fault} (MAX_PHRASE_LENGTH)", param=f"phrases[{index}]")
        refuse_long_bans(self.length)
        object.__setattr__(self, "phrases", phrases)
        object.__setattr__(self, "_compiled", _compile(phrases, self.manner))

    @property
    def length(self) -> int:
        """The characters of all its phrases."""
        return sum(map(len, self.phrases))

    def matcher(self, before: str, cutting: bool) -> Matcher:
        return _BanMatcher(self._compiled, before, cutting)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"phrases": list(self.phrases)}


def refuse_long_bans(length: int) -> None:
    if length > limits.MAX_PHRASES_LENGTH:
        most = limits.MAX_PHRASES_LENGTH
        raise RequestError(f"has more than {most} characters of phrases (MAX_PHRASES_LENGTH)")


def ban(*phrases: str | Iterable[str], **options: Unpack[Options]) -> Ban:
    """Go back from any of these phrases, or lists of them, and continue another way.

    They match in any case and any spelling in tokens, and as whole words where the script has
    spaces. No text is sent while it could still become one of them.
    """
    flat: list[str] = []
    for each in phrases:
        flat += each if isinstance(each, Iterable) and not isinstance(each, str) else [each]
    return Ban(flat, **options)
