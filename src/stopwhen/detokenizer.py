"""Incremental detokenization: from what a model streams to new, whole characters."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Container, Sequence

#: A character has at most four bytes, so it is spread over at most this many tokens.
_CHARACTER_TOKENS = 4
#: How far back in a prompt to look for a token that begins a character.
_CONTEXT_TOKENS = 16


class Detokenizer:
    """Decodes tokens one by one, from their bytes.

    A leading space survives, and a character may span tokens. Half a character at the very end is
    left out.

    Args:
        pieces: The bytes of each token.
        hidden: Tokens that give no text.

    Attributes:
        mid_character: Whether the last token ended inside a character.
    """

    def __init__(self, pieces: Sequence[bytes], hidden: Container[int] = ()) -> None:
        self._pieces = pieces
        self._hidden = hidden
        self._unfinished = b""
        self.mid_character = False

    def feed(self, token: int, skip: int = 0) -> str:
        """Return the text that a token adds, past the `skip` bytes that token healing took back."""
        # An engine's vocabulary is padded past the tokenizer's, and a padding token can be sampled.
        if token in self._hidden or not 0 <= token < len(self._pieces):
            return ""
        data = self._unfinished + self._pieces[token][skip:]
        text, used = codecs.utf_8_decode(data, "replace", False)
        self._unfinished, self.mid_character = data[used:], used < len(data)
        return text


class WindowDetokenizer:
    """A `Detokenizer` for a tokenizer that does not share its bytes, and only decodes a list.

    A token's text depends on the one before, which decides a leading space. So new tokens are
    decoded in a window that begins a little earlier, and on a whole character.
    """

    def __init__(self, decode: Callable[[list[int]], str], prompt: list[int]) -> None:
        self._decode = decode
        tails = (prompt[-count:] for count in range(1, _CONTEXT_TOKENS))
        self._context = next((tail for tail in tails if decode(tail)[:1] not in ("", "\ufffd")), [])
        self._context_length = len(decode(self._context)) if self._context else 0
        self._pending: list[int] = []
        self._given = self._context_length  # characters of the window
        self._silent = 0

    def feed(self, token: int) -> str:
        self._pending.append(token)
        text = self._decode(self._context + self._pending)
        # U+FFFD at the end is half a character, until it has lasted too long for that.
        whole = text.rstrip("\ufffd")
        self._silent = 0 if len(whole) > self._given else self._silent + 1
        if whole != text and self._silent < _CHARACTER_TOKENS:
            new = whole[self._given :]
            self._given += len(new)
            return new
        new = text[self._given :]
        # A token that `decode` skips would not keep the next one's space.
        if (length := len(self._decode(self._pending))) or not self._context:
            self._context, self._context_length = self._pending, length
        self._pending, self._given, self._silent = [], self._context_length, 0
        return new


class CumulativeText:
    """Takes the new part from responses that each hold the whole text so far."""

    def __init__(self) -> None:
        self._length = 0

    def feed(self, whole: bytes) -> str:
        # U+FFFD at the end stands for half a character, which the next response replaces.
        new = whole.decode(errors="replace")[self._length :].rstrip("\ufffd")
        self._length += len(new)
        return new
