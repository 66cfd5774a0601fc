"""Logprobs, from the two shapes that OpenAI's API has for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from stopwhen.transcript import Logprob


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


def _logprob(entry: Mapping[str, Any], alternatives: int = 0) -> Logprob:
    token, logprob = str(entry["token"]), entry["logprob"]
    top = sorted(entry.get("top_logprobs") or (), key=lambda each: -each["logprob"])
    return Logprob(
        token,
        bytes(list(entry["bytes"])) if entry.get("bytes") else token.encode(),
        None if logprob is None else float(logprob),
        entry.get("id"),
        [_logprob(each) for each in top[:alternatives]],
    )
