"""The wire format of `/completion`, which is llama-server's."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

from stopwhen.generation.replies import Choice, Chunk, Usage, join
from stopwhen.server.request import PlannedRequest
from stopwhen.server.wire.base import Deferred, Json, Wire, ending, token_entries

_NOT_SETTINGS = ("stop_when", "passed_on")


class LlamaWire(Wire):
    keeps_all = False

    def __init__(self, request: PlannedRequest) -> None:
        super().__init__(request)
        self._began = time.monotonic()
        self._model = request.model
        self._first_chunk: dict[int, float] = {}
        self._last_chunk: dict[int, tuple[float, Usage]] = {}
        self._has_new_line: set[int] = set()
        self._tokens: Counter[int] = Counter()

    def note(self, chunks: Sequence[Chunk]) -> None:
        now = time.monotonic()
        for chunk in chunks:
            self._first_chunk.setdefault(chunk.index, now)
            if "\n" in chunk.text:
                self._has_new_line.add(chunk.index)
            if chunk.extras:
                self._model = chunk.extras.response.get("model", self._model)
            if chunk.usage:
                self._last_chunk[chunk.index] = now, chunk.usage

    def whole(self, chunks: Sequence[Chunk], usage: Usage) -> Json | list[Deferred]:
        results: list[Deferred] = [partial(self._result, choice) for choice in join(chunks)]
        return results[0]() if len(results) == 1 else results

    def events(self, chunk: Chunk) -> Iterable[Json]:
        # Clients expect the last event to have no text of its own.
        if chunk.text or chunk.token_ids or chunk.logprobs:
            self._tokens[chunk.index] += len(chunk.token_ids) or 1
            progress = {"stop": False, "tokens_predicted": self._tokens[chunk.index]}
            yield self._content(chunk, ids=True) | progress
        if chunk.finish_reason:
            yield self._content(Chunk(chunk.index), ids=False) | self._summary(chunk)

    def _result(self, choice: Choice) -> Json:
        return self._content(choice, ids=self.has_token_ids) | self._summary(choice)

    def _content(self, part: Choice | Chunk, *, ids: bool) -> Json:
        tokens = part.token_ids if ids else []
        content = {"index": part.index, "content": part.text, "tokens": tokens, "id_slot": -1}
        if part.logprobs:
            content["completion_probabilities"] = token_entries(part.logprobs, ids=True)
        return content

    def _summary(self, part: Choice | Chunk) -> Json:
        params, (ended, usage) = self.request.params, self._last_chunk[part.index]
        first = self._first_chunk[part.index]
        limited = part.finish_reason == "length"
        out_of_tokens = usage.completion_tokens == params.get("max_tokens")
        settings = {name: value for name, value in params.items() if name not in _NOT_SETTINGS}
        return {
            "stop": True,
            "model": self._model,
            "prompt": self.request.plans[part.index // params.get("n", 1)].prompt,
            "generation_settings": {**settings, "n_predict": params.get("max_tokens", -1)},
            "tokens_predicted": usage.completion_tokens,
            "tokens_evaluated": usage.prompt_tokens,
            "tokens_cached": usage.total_tokens - bool(usage.completion_tokens),
            "has_new_line": part.index in self._has_new_line,
            "truncated": limited and not (out_of_tokens or part.stopped_by or "max_time" in params),
            "stop_type": "limit" if limited else "word" if part.stopped_by else "eos",
            "stopping_word": part.stopped_by.match if part.stopped_by and not limited else "",
            "timings": {
                "cache_n": usage.cached_tokens,
                **_rates("prompt", usage.prompt_tokens - usage.cached_tokens, first - self._began),
                **_rates("predicted", usage.completion_tokens, ended - first),
            },
            **ending(part),
        }


def _rates(name: str, tokens: int, seconds: float) -> Json:
    return {
        f"{name}_n": tokens,
        f"{name}_ms": seconds * 1000,
        f"{name}_per_token_ms": seconds * 1000 / tokens if tokens else 0.0,
        f"{name}_per_second": tokens / seconds if seconds else 0.0,
    }
