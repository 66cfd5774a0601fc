"""A model's tokens, as grammars and token healing need them."""

from __future__ import annotations

import bisect
import re
import string
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Protocol, TypeAlias

import llguidance
import numpy as np
from numpy.typing import NDArray

from stopwhen.grammar.limits import MAX_TOKEN_SETS

Ids: TypeAlias = NDArray[np.intp]

#: Short texts whose tokens are remembered, since a schema forces the same keys in every reply.
_SPELLINGS = 1_024

#: Bytes in a short text.
_SHORT = 64


class Vocabulary(Protocol):
    """What an engine tells a `Compiler` about its tokens."""

    @property
    def pieces(self) -> Sequence[bytes]:
        """Each token's text, that of control tokens included."""

    @property
    def control_ids(self) -> frozenset[int]:
        """Tokens that are markup, and never part of ordinary text."""

    @property
    def end_ids(self) -> frozenset[int]:
        """Tokens that end a reply."""

    def encode_fragment(self, data: bytes) -> list[int]:
        """Tokenize without adding a first token or a space, and without reading control tokens."""


class Tokens:
    """Indexes of a vocabulary, each built when it is first needed."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.pieces = vocabulary.pieces
        self.end_ids = vocabulary.end_ids
        self.markup_ids = vocabulary.control_ids | vocabulary.end_ids
        self._spell_short = lru_cache(_SPELLINGS)(self._spell)

    @cached_property
    def text_ids(self) -> dict[bytes, int]:
        """The ordinary token for each piece. Byte fallbacks come early, so the last one wins."""
        pieces = enumerate(self.pieces)
        return {piece: token for token, piece in pieces if piece and token not in self.markup_ids}

    @cached_property
    def control_ids(self) -> dict[bytes, int]:
        return {self.pieces[token]: token for token in self.markup_ids if self.pieces[token]}

    @cached_property
    def digit_ids(self) -> Ids:
        """The ordinary tokens that begin with a digit."""
        return np.concatenate([self.starting_with(bytes([digit])) for digit in b"0123456789"])

    @cached_property
    def letter_ids(self) -> Ids:
        """The tokens that begin with a letter of ASCII."""
        return np.flatnonzero([piece[:1].isalpha() for piece in self.pieces])

    @cached_property
    def rival_ids(self) -> list[tuple[int, int]]:
        """Two short tokens that begin with different letters, and two with different digits."""
        pairs = (
            (self.starting_with(a), self.starting_with(b)) for a, b in ((b"a", b"b"), (b"1", b"2"))
        )
        return [(int(one[0]), int(other[0])) for one, other in pairs if len(one) and len(other)]

    @cached_property
    def never_after_number_ids(self) -> Ids:
        """The ordinary tokens that begin with a quote, or with a letter that is no exponent's."""
        firsts = set(('"' + string.ascii_letters).encode()) - set(b"eE")
        return np.concatenate([self.starting_with(bytes([first])) for first in firsts])

    def is_text(self, token: int) -> bool:
        return bool(self.pieces[token]) and token not in self.markup_ids

    def split_at_controls(self, text: bytes) -> list[bytes | int]:
        """The text, with ids in the place of control tokens."""
        present = sorted((piece for piece in self.control_ids if piece in text), key=len)
        if not present:
            return [text]
        parts = re.split(b"(%s)" % b"|".join(map(re.escape, reversed(present))), text)
        return [self.control_ids.get(part, part) for part in parts if part]

    def starting_with(self, prefix: bytes) -> Ids:
        """The ordinary tokens whose text begins with the prefix, in the order of their texts."""
        ids, pieces = self._sorted, self.pieces
        first = bisect.bisect_left(ids, prefix, key=pieces.__getitem__)
        end = bisect.bisect_right(ids, prefix, first, key=lambda id: pieces[id][: len(prefix)])
        return ids[first:end]

    @cached_property
    def _sorted(self) -> Ids:
        ids = np.array(self.pieces, object).argsort(kind="stable")  # `sorted` would box each id.
        return ids[~np.isin(ids, list(self.markup_ids))]

    def spell(self, text: bytes) -> list[int]:
        """Ordinary tokens for exactly this text, up to the first byte that has none.

        They are the model's own choice, unless its tokenizer would change the text.
        """
        return self._spell_short(text).copy() if len(text) <= _SHORT else self._spell(text)

    def _spell(self, text: bytes) -> list[int]:
        if _is_utf8(text):
            tokens = self._vocabulary.encode_fragment(text)
            if self.join(tokens) == text and self.markup_ids.isdisjoint(tokens):
                return tokens
        tokens, position = [], 0
        while position < len(text):
            sizes = range(min(len(text) - position, 32), 0, -1)
            pieces = (text[position : position + size] for size in sizes)
            if not (piece := next(filter(self.text_ids.__contains__, pieces), None)):
                break
            tokens.append(self.text_ids[piece])
            position += len(piece)
        return tokens

    def join(self, tokens: Sequence[int]) -> bytes:
        return b"".join(self.pieces[token] for token in tokens)

    def stand_in(self, number: int) -> int:
        """The id, past the real ones, that llguidance is given for a grammar's n-th token set."""
        return len(self.pieces) + number

    @cached_property
    def for_llguidance(self) -> llguidance.LLTokenizer:
        disguise = _Disguise(self)
        tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(disguise))  # type: ignore[no-untyped-call,unused-ignore]
        disguise.tokens.clear()  # It has copied them, but keeps the disguise for its spelling.
        return tokenizer


class _Disguise:
    """The vocabulary in llguidance's shape. It sees text, and stand-ins for all else."""

    bos_token_id = None

    def __init__(self, tokens: Tokens) -> None:
        self.spell = tokens.spell
        self.eos_token_id = tokens.stand_in(MAX_TOKEN_SETS)
        stand_ins = range(tokens.stand_in(0), self.eos_token_id + 1)
        self.special_token_ids = [*tokens.markup_ids, *stand_ins]
        self.tokens = [*tokens.pieces, *(b"" for _ in stand_ins)]
        for token in self.special_token_ids:
            self.tokens[token] = b"<[%d]>" % token

    def __call__(self, text: bytes) -> list[int]:
        return self.spell(text)


def _is_utf8(text: bytes) -> bool:
    return text.decode(errors="ignore").encode() == text
