"""The wire format of `/v1/completions`."""

from __future__ import annotations

from collections import Counter
from functools import partial

from stopwhen.generation.replies import Choice, Chunk
from stopwhen.server.request import PlannedRequest
from stopwhen.server.wire.base import Json
from stopwhen.server.wire.openai import OpenAiWire
from stopwhen.transcript import Logprob


class CompletionsWire(OpenAiWire):
    id_prefix = "cmpl"
    whole_object = event_object = "text_completion"

    def __init__(self, request: PlannedRequest) -> None:
        super().__init__(request)
        self._sent: Counter[int] = Counter()

    def content(self, part: Choice | Chunk) -> Json:
        return {"text": part.text, "logprobs": self._logprobs(part) if self.has_logprobs else None}

    def _logprobs(self, part: Choice | Chunk) -> Json:
        # Count back from the end, since a forced start is text that has no tokens here.
        self._sent[part.index] += len(part.text)
        offset, offsets = self._sent[part.index], []
        for each in reversed(part.logprobs):
            offset -= sum(not 0x80 <= byte < 0xC0 for byte in each.bytes)  # characters begun
            offsets.append(max(0, offset))
        return {
            "tokens": [each.token for each in part.logprobs],
            "token_logprobs": [each.logprob for each in part.logprobs],
            "top_logprobs": [partial(_alternatives, each) for each in part.logprobs],
            "text_offset": offsets[::-1],
        }


def _alternatives(token: Logprob) -> Json | None:
    """The likeliest tokens and the one chosen. Of two with the same text, the likelier stays."""
    if token.logprob is None:
        return None
    alternatives: Json = {}
    for each in (*token.top, token):
        alternatives.setdefault(each.token, each.logprob)
    return alternatives
