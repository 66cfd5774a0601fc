"""How far a reply has come in a grammar."""

from __future__ import annotations

import copy
import functools
from collections.abc import Collection, Iterator

import llguidance
import numpy as np
from numpy.typing import NDArray

from stopwhen.errors import RequestError
from stopwhen.grammar import lark, native
from stopwhen.grammar.graph import Node, TokenSet
from stopwhen.grammar.limits import MAX_READINGS
from stopwhen.grammar.terminals import Terminals
from stopwhen.grammar.vocabulary import Tokens

#: Bytes in a token of a forced start, past which it is read a byte at a time.
_LONG_TOKEN = 4


class Parser:
    """A compiled grammar and a position in it. It knows nothing of end tokens.

    There is one reading of the reply, unless a token has matched both a terminal and text.
    """

    def __init__(
        self, root: Node, terminals: Collection[TokenSet], tokens: Tokens, param: str
    ) -> None:
        self.param = param
        self._tokens = tokens
        self._terminals = Terminals(terminals, tokens, param) if terminals else None
        # A terminal takes any token, even half a character, so a second matcher follows the UTF-8.
        self._encoding: llguidance.LLMatcher | None = None
        if self._terminals and not self._terminals.only_markup:
            self._encoding = native.matcher("start: /(?s).*/", tokens.for_llguidance)
        # With those, forced text might be spelled with a token that is set aside for a terminal.
        stand_ins = self._terminals.stand_ins if self._terminals else {}
        source = lark.write(root, stand_ins, forcing=not self.minds_spelling)
        self._forces = not source.startswith(lark.NO_FORCING)
        self._readings = [native.matcher(source, tokens.for_llguidance)]
        self.allowed()  # a grammar too costly for its first mask is refused now, off the step loop

    def copy(self, param: str) -> Parser:
        twin = copy.copy(self)
        twin.param = param
        twin._readings = [reading.deep_copy() for reading in self._readings]
        twin._encoding = self._encoding and self._encoding.deep_copy()
        return twin

    @property
    def minds_spelling(self) -> bool:
        """Whether it names ordinary tokens, so that it matters which ones a text is written in."""
        return self._encoding is not None

    @property
    def complete(self) -> bool:
        return any(reading.is_accepting() for reading in self._readings)

    @property
    def finished(self) -> bool:
        return all(reading.is_stopped() for reading in self._readings)

    def allowed(self) -> NDArray[np.bool_]:
        """For each token, whether it may come next. Forced text has one spelling only."""
        size = len(self._tokens.pieces)
        bits = functools.reduce(np.logical_or, map(native.mask, self._readings))
        self._raise_if_failed()
        if not self._terminals:
            return bits[:size]
        allowed: NDArray[np.bool_] = bits[:size] & self._terminals.textual
        if bits[size:].any():
            allowed |= bits[self._terminals.stand_in_of]
        if self._encoding:
            well_formed = native.mask(self._encoding)[:size]
            well_formed[list(self._tokens.markup_ids)] = self._encoding.is_accepting()
            allowed &= well_formed
        return allowed

    def allows(self, token: int) -> bool:
        return bool(self._moves(token))

    def accept(self, token: int, *, is_allowed: bool = False) -> bool:
        """Move past a token, or stay and return False. One that `is_allowed` is not tried first."""
        if is_allowed and not self.minds_spelling and self._tokens.is_text(token):
            moves = [(self._readings[0], token)]
        else:
            moves = self._moves(token)
        if len(moves) > MAX_READINGS:
            raise RequestError(
                "the grammar's token terminals and text match the reply in more ways than "
                f"MAX_READINGS ({MAX_READINGS})",
                param=self.param,
            )
        if not moves:
            return False
        self._readings = []
        for reading, _ in moves:
            self._readings.append(reading.deep_copy() if reading in self._readings else reading)
        for reading, (_, move) in zip(self._readings, moves, strict=True):
            reading.consume_token(move)
        if self._encoding and self._tokens.is_text(token):
            self._encoding.consume_token(token)
        self._raise_if_failed()
        return True

    def accept_text(self, text: bytes) -> Iterator[int]:
        """Move past as much of a text as fits, and yield the bytes in each small step."""
        tokens = self._tokens
        for part in tokens.split_at_controls(text) if self._terminals else [text]:
            if isinstance(part, int) and self.accept(part):
                yield len(tokens.pieces[part])
                continue
            piece = tokens.pieces[part] if isinstance(part, int) else part
            left = len(piece)
            for token in self._in_small_steps(tokens.spell(piece)):
                if not self.accept(token):
                    return
                left -= len(tokens.pieces[token])
                yield len(tokens.pieces[token])
            if left:
                return

    def _in_small_steps(self, spelling: list[int]) -> Iterator[int]:
        """llguidance holds the GIL while it reads a token, so a long one goes byte by byte."""
        for token in spelling:
            piece = self._tokens.pieces[token]
            if len(piece) > _LONG_TOKEN and not self.minds_spelling:
                singles = [self._tokens.text_ids.get(bytes([byte]), -1) for byte in piece]
                yield from [token] if -1 in singles else singles
            else:
                yield token

    def forced(self) -> list[int]:
        if not self._forces:
            return []
        forced = []
        for token in self._readings[0].compute_ff_tokens():
            if self._terminals and token >= self._tokens.stand_in(0):
                real = self._terminals.sole_token(token)
                if real is None or real in self._tokens.end_ids:
                    break
                token = real
            forced.append(token)
        self._raise_if_failed()
        return forced

    def forced_text(self) -> bytes:
        """The text that must come next, even where several tokens could spell it."""
        if not self._forces:  # llguidance would look for it all the same.
            return b""
        # 0xff begins a special token.
        return self._readings[0].compute_ff_bytes().partition(b"\xff")[0]

    def _moves(self, token: int) -> list[tuple[llguidance.LLMatcher, int]]:
        if not 0 <= token < len(self._tokens.pieces):
            return []
        textual = self._tokens.is_text(token)
        if self._encoding and not (
            self._encoding.validate_tokens([token]) if textual else self._encoding.is_accepting()
        ):
            return []
        guises = [token] if textual else []
        if self._terminals:
            guises = guises if self._terminals.textual[token] else []
            guises.append(int(self._terminals.stand_in_of[token]))
        moves = [
            (reading, guise)
            for reading in self._readings
            for guise in guises
            if reading.validate_tokens([guise])
        ]
        self._raise_if_failed()
        return moves

    def _raise_if_failed(self) -> None:
        for reading in self._readings:
            if reading.is_error():
                raise RequestError(native.explain(reading.get_error()), param=self.param)
