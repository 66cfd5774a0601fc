"""The tokenizer inside a GGUF file."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import llama_cpp as llama

from stopwhen.deep_stack import on_a_deep_stack
from stopwhen.engines.llama_cpp.long_text import (
    SHORT,
    Special,
    refuse_unbroken,
    runs_of,
    split_at_fallbacks,
    split_at_specials,
)
from stopwhen.engines.local.limits import MAX_UNBROKEN_TEXT
from stopwhen.threads import checkpoint

_CONTROL = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN
_SPECIAL = _CONTROL | llama.LLAMA_TOKEN_ATTR_USER_DEFINED
_STRIPS = (llama.LLAMA_TOKEN_ATTR_LSTRIP, llama.LLAMA_TOKEN_ATTR_RSTRIP)


class LlamaTokenizer:
    """A `Tokenizer` over a `llama_vocab`, which must outlive it."""

    def __init__(self, vocabulary: Any) -> None:
        self._vocabulary = vocabulary
        tokens = range(llama.llama_vocab_n_tokens(vocabulary))
        self._buffer = ctypes.create_string_buffer(256)
        self.pieces = [self._piece(token) for token in tokens]
        kinds = [llama.llama_vocab_get_attr(vocabulary, token) for token in tokens]
        self.control_ids = frozenset(token for token in tokens if kinds[token] & _CONTROL)
        specials = (
            self._special(token, kinds[token]) for token in tokens if kinds[token] & _SPECIAL
        )
        self._specials = sorted((e for e in specials if e.text), key=lambda each: -len(each.text))
        self._user_defined = [each for each in self._specials if each.token not in self.control_ids]
        self._type = llama.llama_vocab_type(vocabulary)
        self.end_ids = frozenset(
            token for token in tokens if llama.llama_vocab_is_eog(vocabulary, token)
        )
        first = llama.llama_vocab_bos(vocabulary)
        wanted = llama.llama_vocab_get_add_bos(vocabulary) and first >= 0
        self.begin_id = first if wanted else None
        count = ctypes.c_int32()
        suppressed = llama.llama_vocab_get_suppress_tokens(vocabulary, ctypes.byref(count))
        self.suppressed_ids: list[int] = suppressed[: count.value] if count.value else []
        self._adds_space = self._spell(self._tokenize(b"a", False)) == b" a"

    def encode(self, text: str, *, parse_special: bool) -> list[int]:
        return self._tokenize(text.encode(), parse_special)

    def encode_fragment(self, data: bytes) -> list[int]:
        if not self._adds_space or not data:
            return self._tokenize(data, False)
        # SentencePiece puts a space before a text. A character that joins nothing takes it.
        lead = self._tokenize(b"\x02", False)
        return self._tokenize(b"\x02" + data, False)[len(lead) :]

    def decode(self, tokens: Sequence[int]) -> bytes:
        text = self._spell(tokens)
        return text.removeprefix(b" ") if self._adds_space else text

    def special_texts(self) -> dict[str, str]:
        """The variables by which a chat template names tokens."""
        tokens = {
            "bos_token": llama.llama_vocab_bos(self._vocabulary),
            "eos_token": llama.llama_vocab_eos(self._vocabulary),
        }
        return {
            name: self.pieces[token].decode(errors="replace") if token >= 0 else ""
            for name, token in tokens.items()
        }

    def _spell(self, tokens: Sequence[int]) -> bytes:
        return b"".join(self.pieces[token] for token in tokens)

    def _tokenize(self, data: bytes, parse_special: bool) -> list[int]:
        if len(data) <= SHORT:
            return self._call(data, parse_special)
        tokens, lead = list[int](), b""
        for part in split_at_specials(
            data, self._specials if parse_special else self._user_defined
        ):
            if isinstance(part, Special):
                tokens.append(part.token)
                lead = part.text
            else:
                # After a special token, some tokenizers do not treat a text as a beginning.
                tokens += self._between_specials(lead + part, parse_special)[bool(lead) :]
        return tokens

    def _between_specials(self, data: bytes, parse_special: bool) -> list[int]:
        if len(data) <= 2 * SHORT:
            return self._call(data, parse_special)
        text = data.decode(errors="surrogateescape")
        if self._type == llama.LLAMA_VOCAB_TYPE_SPM:
            tokens: list[int] = []
            for part in split_at_fallbacks(text, self._unknown):
                added = 1 if tokens and self._adds_space else 0  # The space, which joins nothing.
                tokens += self._call(part.encode(errors="surrogateescape"), parse_special)[added:]
            return tokens
        if len(text) > MAX_UNBROKEN_TEXT:
            refuse_unbroken(text, self._runs)
        return on_a_deep_stack(lambda: self._call(data, parse_special), len(text))

    @cached_property
    def _unknown(self) -> re.Pattern[str]:
        """Matches a character that is in no ordinary token."""
        skipped = _SPECIAL | llama.LLAMA_TOKEN_ATTR_BYTE
        known = set(" \u2581")
        for token, piece in enumerate(self.pieces):
            checkpoint()
            if not llama.llama_vocab_get_attr(self._vocabulary, token) & skipped:
                known.update(piece.decode(errors="ignore"))
        return re.compile(f"[^{re.escape(''.join(sorted(known)))}]")

    @cached_property
    def _runs(self) -> list[str]:
        return runs_of(self.pieces)

    def _special(self, token: int, kind: int) -> Special:
        text = llama.llama_vocab_get_text(self._vocabulary, token)
        return Special(text, token, *(bool(kind & side) for side in _STRIPS))

    def _call(self, data: bytes, parse_special: bool) -> list[int]:
        room = len(data) + 8
        while True:
            tokens = (llama.llama_token * room)()
            count = llama.llama_tokenize(
                self._vocabulary, data, len(data), tokens, room, False, parse_special
            )
            if count >= 0:
                return tokens[:count]
            room = -count

    def _piece(self, token: int) -> bytes:
        size = llama.llama_token_to_piece(
            self._vocabulary, token, self._buffer, len(self._buffer), 0, True
        )
        if size < 0:
            self._buffer = ctypes.create_string_buffer(-size)
            return self._piece(token)
        return ctypes.string_at(self._buffer, size)
