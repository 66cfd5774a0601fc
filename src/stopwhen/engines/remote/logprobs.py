"""Reads logprobs, in the shape of either of OpenAI's routes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from stopwhen.transcript import Alternatives, Logprob

#: OpenAI's logprob for a token that is too unlikely to have one. JSON has no infinity, or NaN.
_IMPOSSIBLE = -9999.0


def read_logprobs(given: Mapping[str, Any], alternatives: int, ids: Sequence[int]) -> list[Logprob]:
    """Read a choice's `logprobs`, keeping so many alternatives. `ids` are of the same tokens."""
    if "tokens" in given:
        tops = given.get("top_logprobs") or [None] * len(given["tokens"])
        entries = [
            {"token": token, "logprob": logprob, "top_logprobs": _listed(top or {})}
            for token, logprob, top in zip(
                given["tokens"], given["token_logprobs"], tops, strict=False
            )
        ]
    else:
        entries = given.get("content") or []
    scores = [_logprob(entry, alternatives) for entry in entries]
    if len(ids) == len(scores):
        return [replace(score, id=token) for score, token in zip(scores, ids, strict=True)]
    return scores


def _listed(top: Mapping[str, float]) -> list[dict[str, Any]]:
    return [{"token": token, "logprob": logprob} for token, logprob in top.items()]


def _logprob(entry: Mapping[str, Any], alternatives: int) -> Logprob:
    logprob = None if entry["logprob"] is None else _finite(entry["logprob"])
    top = sorted(entry.get("top_logprobs") or (), key=lambda each: -_finite(each["logprob"]))
    rows = [_row(each, _finite(each["logprob"])) for each in top[:alternatives]]
    return Logprob(*_row(entry, logprob), Alternatives(rows) if rows else [])


def _row(
    entry: Mapping[str, Any], logprob: float | None
) -> tuple[str, bytes, float | None, int | None]:
    token, token_id = str(entry["token"]), entry.get("id")
    spelling = bytes(list(entry["bytes"])) if entry.get("bytes") else token.encode()
    return token, spelling, logprob, token_id if isinstance(token_id, int) else None


def _finite(logprob: float | None) -> float:
    return float(logprob) if logprob is not None and math.isfinite(logprob) else _IMPOSSIBLE
