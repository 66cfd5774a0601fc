"""Log probabilities, from the model's own logits."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stopwhen.engines.local.runner import Logits
from stopwhen.transcript import Alternatives, Logprob

#: What OpenAI reports for a token that has no chance. JSON has no infinity.
_FLOOR = -9999.0


def log_softmax(logits: Logits) -> Logits:
    """Log probabilities, in a new row that outlives the changes that sampling makes."""
    shifted: Logits = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted


def score(
    token: int, piece: bytes, row: Logits, alternatives: int, pieces: Sequence[bytes]
) -> Logprob:
    """Describe a token, as the text `piece`, and the likeliest in a row of log probabilities."""
    top: Sequence[Logprob] = []
    if alternatives:
        best = np.argpartition(row, -alternatives)[-alternatives:]
        logprobs = np.maximum(row[best], _FLOOR).tolist()
        ranked = sorted(zip(best.tolist(), logprobs, strict=True), key=lambda pair: -pair[1])
        top = Alternatives(
            [(label(pieces[each]), pieces[each], value, each) for each, value in ranked]
        )
    return Logprob(label(piece), piece, max(float(row[token]), _FLOOR), token, top)


def label(piece: bytes) -> str:
    """A token as text. Bytes that are not a whole character are escaped, as OpenAI does."""
    return piece.decode(errors="backslashreplace")
