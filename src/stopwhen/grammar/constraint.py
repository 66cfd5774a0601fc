"""What one reply may say next."""

from __future__ import annotations

import copy

import numpy as np
from numpy.typing import NDArray

from stopwhen.errors import RequestError
from stopwhen.grammar.limits import (
    MAX_DIGITS,
    MAX_FOLLOW_SECONDS_PER_TOKEN,
    MAX_MASK_SECONDS_PER_TOKEN,
)
from stopwhen.grammar.meter import Meter
from stopwhen.grammar.parser import Parser
from stopwhen.grammar.vocabulary import Tokens

#: Seconds for a token, past which it is not worth trying others out with the GIL held.
_QUICK = 0.0005


class Constraint:
    """The healed text that a reply still owes, and its place in a grammar. Not thread-safe.

    Any method may raise a `RequestError`, if the grammar passes a limit in mid-reply.

    llguidance releases the GIL only for a mask. That also does the hard part of finding forced
    text, so it comes first, and is kept. Accepting a token has to be quick, and is metered tightly.
    """

    def __init__(
        self,
        tokens: Tokens,
        parser: Parser | None,
        owed: bytes,
        replay: list[int] | None = None,
        *,
        has_json: bool = False,
    ) -> None:
        """
        Args:
            parser: Stands before the owed text or, if there is a replay, after it.
            replay: The only tokens in which the owed text may be spelled.
            has_json: Whether to end numbers at `MAX_DIGITS`, which llguidance has no setting for.
        """
        self._tokens = tokens
        self._parser = parser
        self._owed = owed
        self._replay = replay or []
        self._has_json = has_json
        self._digits = 0
        self._mask: NDArray[np.bool_] | None = None
        self._is_open: bool | None = None
        param = parser.param if parser else ""
        self._masking = Meter("MAX_MASK_SECONDS", param)
        self._following = Meter("MAX_FOLLOW_SECONDS", param)

    def copy(self) -> Constraint:
        """One at the same place, which moves on by itself."""
        twin = copy.copy(self)
        twin._parser = self._parser and self._parser.copy(self._parser.param)
        twin._masking, twin._following = copy.copy(self._masking), copy.copy(self._following)
        return twin

    @property
    def active(self) -> bool:
        """Whether anything is still constrained."""
        return bool(self._parser or self._owed)

    @property
    def complete(self) -> bool:
        """Whether the reply may end here."""
        return not self._owed and (not self._parser or self._parser.complete)

    @property
    def finished(self) -> bool:
        """Whether the reply must end here."""
        return not self._owed and self._parser is not None and self._parser.finished

    def mask(self, logits: NDArray[np.float32]) -> None:
        """Set to minus infinity the logit of every token that may not come next."""
        if self.active:
            allowed = self._allowed()
            np.copyto(logits[: len(allowed)], -np.inf, where=~allowed)
            logits[len(allowed) :] = -np.inf

    def allows(self, token: int) -> bool:
        """Whether a token may come next. Cheaper than a mask; forced text may be spelled anyhow."""
        if not self.active:
            return True
        if token in self._tokens.end_ids:
            return self.complete
        if self._owed or self._digits >= MAX_DIGITS:
            return 0 <= token < len(self._tokens.pieces) and bool(self._allowed()[token])
        return self._parser is not None and self._parser.allows(token)

    def accept(self, token: int) -> None:
        """Move past a token that was allowed."""
        if not self.active or (token in self._tokens.end_ids and self.complete):
            return
        if self._replay:
            self._replay = self._replay[1:]
        elif self._parser:
            self._following.start()
            is_known = self._mask is not None and token < len(self._mask) and self._mask[token]
            if not self._parser.accept(token, is_allowed=bool(is_known)):
                raise RequestError(
                    "the other parameters left no token that the grammar allows",
                    param=self._parser.param,
                )
            self._following.charge(MAX_FOLLOW_SECONDS_PER_TOKEN)
        piece, self._mask, self._is_open = self._tokens.pieces[token], None, None
        self._owed = self._owed[len(piece) :]
        if self._has_json:
            digits = len(piece) - len(piece.rstrip(b"0123456789"))
            self._digits = digits + (self._digits if digits == len(piece) else 0)

    def forced(self) -> list[int]:
        """The tokens that must come next, so that they can be fed in one batch. Accept each."""
        if self._replay:
            return list(self._replay)
        if not self._parser or self._is_plainly_open(self._parser):
            return []
        return self._parser.forced() if np.count_nonzero(self._mask_of(self._parser)) == 1 else []

    def forced_text(self) -> bytes:
        """The text that must come next. It goes past `forced`, where its spelling is open."""
        if not self._parser or self._owed or self._is_plainly_open(self._parser):
            return b""
        self._mask_of(self._parser)
        return self._parser.forced_text()

    def _is_plainly_open(self, parser: Parser) -> bool:
        """Whether two letters, or two digits, may come next. That takes no mask to find out."""
        if self._mask is not None or self._following.last > _QUICK:
            return False
        if self._is_open is None:
            self._is_open = any(all(map(parser.allows, pair)) for pair in self._tokens.rival_ids)
        return self._is_open

    def _mask_of(self, parser: Parser) -> NDArray[np.bool_]:
        if self._mask is None:
            self._masking.start()
            mask = parser.allowed()
            self._masking.charge(MAX_MASK_SECONDS_PER_TOKEN)
            self._mask = mask  # Only now, or a refusal that a draft met could be got round.
        return self._mask

    def _allowed(self) -> NDArray[np.bool_]:
        if self._replay:
            return self._only(self._replay[:1])
        assert self._parser or self._owed
        allowed = self._mask_of(self._parser).copy() if self._parser else ~self._only([])
        if self._owed:
            allowed = self._repaying(allowed)
        allowed[list(self._tokens.end_ids)] = self.complete
        if self._digits >= MAX_DIGITS and not self._owed:
            self._end_number(allowed)
        if self._parser and not allowed.any():
            raise RequestError(
                "the model has no token for what the grammar asks for next",
                param=self._parser.param,
            )
        return allowed

    def _end_number(self, allowed: NDArray[np.bool_]) -> None:
        """Rule out another digit, unless the digits are in a string or nothing else can follow."""
        digits = self._tokens.digit_ids
        in_string = allowed[self._tokens.never_after_number_ids].any()
        if not in_string and np.count_nonzero(allowed) > np.count_nonzero(allowed[digits]):
            allowed[digits] = False

    def _repaying(self, allowed: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Tokens that cover the owed text, or begin its usual spelling.

        Other prefixes are a last resort: a model that likes " a" would derail on " apple".
        """
        usual = self._only(self._tokens.spell(self._owed)[:1])
        usual[self._tokens.starting_with(self._owed)] = True
        if (repaying := allowed & usual).any():
            return repaying
        prefixes = (self._owed[:size] for size in range(1, len(self._owed)))
        text_ids = self._tokens.text_ids
        return allowed & self._only([text_ids[piece] for piece in prefixes if piece in text_ids])

    def _only(self, tokens: list[int]) -> NDArray[np.bool_]:
        chosen = np.zeros(len(self._tokens.pieces), dtype=np.bool_)
        chosen[tokens] = True
        return chosen
