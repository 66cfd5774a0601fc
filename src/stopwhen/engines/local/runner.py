"""The protocols that a model implements for the step loop: `Tokenizer` and `Runner`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from stopwhen.grammar.compiler import Vocabulary

Logits: TypeAlias = NDArray[np.float32]

#: The most tokens in one pass. It bounds how long a prompt can keep running requests waiting.
BATCH_TOKENS = 512

#: The most prompt tokens scored, or tokens drafted, in one pass. Each takes a whole row of logits.
SCORED_TOKENS = 64


class Tokenizer(Vocabulary, Protocol):
    """A model's tokenizer. It is safe to call from any thread."""

    @property
    def begin_id(self) -> int | None:
        """The BOS token, if the model expects one."""

    @property
    def suppressed_ids(self) -> Sequence[int]:
        """Tokens that the model's makers say must never be sampled."""

    def encode(self, text: str, *, parse_special: bool) -> list[int]:
        """Tokenize, adding no token. Without `parse_special`, control tokens stay plain text."""

    def decode(self, tokens: Sequence[int]) -> bytes:
        """The text of tokens that begin a text, control tokens included."""


class BatchEntry(NamedTuple):
    """One slot's part of a batch.

    Attributes:
        position: How many tokens the slot holds, after which `tokens` are appended.
        wanted: How many of the last tokens need logits.
        skipped: The indexes of those among them that do not after all. Only a draft has any, so the
            runner of a model that does not speculate may ignore this.
    """

    slot: int
    position: int
    tokens: list[int]
    wanted: int
    skipped: Sequence[int] = ()


class Runner(Protocol):
    """A model with a KV cache of `slots` sequences, each of up to `context` tokens.

    Only the step loop's thread calls it.
    """

    slots: int
    context: int

    def run(self, batch: Sequence[BatchEntry]) -> list[Logits]:
        """Make one forward pass. Each result has the rows asked for, valid until the next.

        Sampling is quicker from an array that was also the entry's result in the last pass.
        """

    def truncate(self, slot: int, length: int) -> int:
        """Keep at most the first `length` tokens of a slot, and return how many are left."""

    def copy(self, source: int, target: int) -> bool:
        """Make one slot hold what another does, and say whether that could be done."""

    def close(self) -> None: ...


@runtime_checkable
class RecurrentRunner(Runner, Protocol):
    """A `Runner` with a recurrent state, which can be truncated only to where it was saved."""

    def save(self, slot: int) -> bytearray:
        """A copy of the part of a slot's cache that cannot be truncated."""

    def restore(self, slot: int, state: bytearray) -> bool:
        """Put a saved state back, ahead of a `truncate` to its length. Say whether that worked."""
