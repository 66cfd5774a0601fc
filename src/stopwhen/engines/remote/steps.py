"""Reads the chunks of OpenAI's streams, with each server's additions, as steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import from_json

from stopwhen.engines.healing import without_space
from stopwhen.engines.protocol import FinishReason, PromptInfo, Request, Step
from stopwhen.engines.remote.server import Server
from stopwhen.errors import StopwhenError
from stopwhen.formats import CallDelta
from stopwhen.transcript import Logprob

#: Any other reason, such as vLLM's `abort`, is a failure.
_FINISHES: dict[str, FinishReason] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    **dict.fromkeys(("tool_calls", "tool_use"), "tool_calls"),
    "content_filter": "content_filter",
}

_NOTHING = Step()


@dataclass
class EchoFilter:
    """Removes a text from the beginning of a stream, if the stream does begin with it."""

    expected: str = ""
    _held: str = ""

    def remove(self, piece: str) -> str:
        if not (self.expected and piece):
            return piece
        expected, seen = self.expected, self._held + piece
        if len(seen) < len(expected) and expected.startswith(seen):
            self._held = seen
            return ""
        self.expected = ""
        # A template or a parser may have trimmed it.
        for form in (expected, expected.lstrip(), expected.rstrip(), expected.strip()):
            if seen.startswith(form):
                return seen[len(form) :]
        return seen


@dataclass
class StepFilter:
    """Removes from a stream what is not part of the reply.

    Attributes:
        text, reasoning: For the server's copy of the prefix.
        thinking_closed: Whether the prefix has all of the thinking.
        space: Whether the prefix ends in a space that is left for the model to write.
        tokens_left: Set if the server is asked for one token more than is wanted, which it is when
            that space may take one, and for a `max_tokens` of 0, which few servers take.
        overran: Whether it has sent that token.
    """

    text: EchoFilter = field(default_factory=EchoFilter)
    reasoning: EchoFilter = field(default_factory=EchoFilter)
    thinking_closed: bool = False
    space: bool = False
    tokens_left: int | None = None
    overran: bool = False

    def apply(self, step: Step) -> Step:
        step.reasoning = "" if self.thinking_closed else self.reasoning.remove(step.reasoning)
        step.text = self.text.remove(step.text)
        if self.space and (step.reasoning or step.text):
            self.space, step = False, without_space(step)
        if self.tokens_left is None:
            return step
        if self.tokens_left <= 0:
            self.overran |= bool(step.tokens)
            return Step()
        self.tokens_left -= step.tokens
        return step


class ChunkReader:
    """Reads the events of one stream.

    Attributes:
        finish: Why the server ended the reply. Its usage may still be to come.
    """

    def __init__(
        self, server: Server, request: Request, unwanted: StepFilter, echo: PromptInfo
    ) -> None:
        self.finish: FinishReason | None = None
        self._request = request
        self._dialect = server.dialect
        self._faults = server.client.faults
        # A copy, so that a retry starts afresh.
        self._filter = None if unwanted == StepFilter() else deepcopy(unwanted)
        self._prompt_info = echo
        self._prompt_info_is_new = request.echo
        self._counted = 0
        self._unseen = 0
        self._timed = False
        self._call_ids: list[str] = []

    def read(self, event: bytes) -> Sequence[Step]:
        finish = self.finish
        try:
            chunk = from_json(event)
            if chunk.get("error") or chunk.get("object") == "error":
                raise self._faults.reported(chunk)
            return self._steps(chunk)
        except StopwhenError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
            self.finish = finish  # The reply does not end with a chunk whose text is lost.
            sent = event.decode(errors="replace")
            raise self._faults.broken(f"sent an event that is not a chunk: {sent}") from None

    def last_step(self) -> Step:
        if self.finish is None:
            raise self._faults.broken("ended its stream before the reply was finished")
        prompt_info = self._prompt_info if self._prompt_info_is_new else None
        overran = self._filter and self._filter.overran
        return Step(
            tokens=self._unseen,
            prompt_info=prompt_info,
            finish="length" if overran else self.finish,
        )

    def _steps(self, chunk: Mapping[str, Any]) -> Sequence[Step]:
        choices = chunk.get("choices")
        step = self._content(choices[0]) if choices else Step()
        total = self._read_usage(chunk)
        shows = step.text or step.reasoning or step.calls or step.logprobs or step.token_ids
        if step.token_ids and not self.finish:  # A running total may be ahead of its chunk.
            step.tokens = len(step.token_ids)
        elif total:
            step.tokens = max(total - self._counted, 0)
        elif shows and not self._timed:
            step.tokens = len(step.token_ids) or len(step.logprobs) or 1
        self._counted += step.tokens
        if self._filter:
            step = self._filter.apply(step)
        if self.finish and not shows:  # The end token, or a correction of the count.
            self._unseen += step.tokens
            return ()
        if self._prompt_info_is_new:
            step.prompt_info, self._prompt_info_is_new = self._prompt_info, False
        if len(step.logprobs) > 1:
            return _token_by_token(step)
        return (step,) if step.tokens or step != _NOTHING else ()

    def _content(self, choice: Mapping[str, Any]) -> Step:
        if (delta := choice.get("delta")) is None:
            step = Step(choice.get("text") or "")
        else:
            step = Step(delta.get("content") or delta.get("refusal") or "")
            step.reasoning = delta.get("reasoning_content") or delta.get("reasoning") or ""
            if calls := delta.get("tool_calls"):
                step.calls = [self._call(call) for call in calls]
        if not isinstance(step.text, str) or not isinstance(step.reasoning, str):
            raise TypeError
        if ids := choice.get("token_ids"):
            step.token_ids = list(map(int, ids))
        if self._request.alternatives is not None and (given := choice.get("logprobs")):
            scores = read_logprobs(given, self._request.alternatives, step.token_ids)
            # With no ids beside it, one without bytes is llama-server's end-of-sequence token.
            step.logprobs = scores if ids else [score for score in scores if score.bytes]
        if reason := choice.get("finish_reason"):
            self._end(reason, step, by_stop_token=isinstance(choice.get("stop_reason"), int))
        return step

    def _end(self, reason: str, step: Step, *, by_stop_token: bool) -> None:
        if reason not in _FINISHES:
            raise self._faults.broken(f"gave up on the reply, with the reason {reason!r}")
        self.finish = _FINISHES[reason]
        kept = by_stop_token and self._request.params.get("include_stop_str_in_output")
        if self._dialect.lists_end_token and self.finish != "length" and not kept:
            step.token_ids, step.logprobs = step.token_ids[:-1], step.logprobs[:-1]

    def _call(self, given: Mapping[str, Any]) -> CallDelta:
        function, call_id = given.get("function") or {}, given.get("id") or None
        if (index := given.get("index")) is None:  # Then calls are told apart by their ids.
            if call_id and call_id not in self._call_ids:
                self._call_ids.append(call_id)
            index = self._call_ids.index(call_id) if call_id else max(len(self._call_ids) - 1, 0)
        name, arguments = function.get("name") or None, function.get("arguments") or ""
        if not all(isinstance(each, str | None) for each in (name, arguments, call_id)):
            raise TypeError
        return CallDelta(int(index), arguments, call_id, name)

    def _read_usage(self, chunk: Mapping[str, Any]) -> int | None:
        """Note the prompt's tokens, and return how many have been generated, if the chunk says."""
        if usage := chunk.get("usage"):
            prompt, generated = usage.get("prompt_tokens"), usage.get("completion_tokens")
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        elif timings := chunk.get("timings"):
            cached, generated = max(timings.get("cache_n", 0), 0), timings.get("predicted_n")
            prompt = cached + timings.get("prompt_n", 0)
            self._timed = True  # llama-server gives these with the last chunk of every token.
        else:
            return None
        prompt_info = self._prompt_info
        if prompt and (prompt != prompt_info.tokens or (cached and cached != prompt_info.cached)):
            self._prompt_info = replace(prompt_info, tokens=int(prompt), cached=int(cached or 0))
            self._prompt_info_is_new = True
        return None if generated is None else int(generated)


def _token_by_token(step: Step) -> Sequence[Step]:
    """Split a chunk that has several tokens, so that a stop inside it cuts their logprobs too."""
    scores, ids = step.logprobs, step.token_ids
    spelt = "".join(score.token for score in scores) == step.text
    if not spelt or step.reasoning or step.calls or len(ids) not in (0, len(scores)):
        return (step,)
    steps = [
        Step(score.token, ids[index : index + 1], (score,), int(index < step.tokens))
        for index, score in enumerate(scores)
    ]
    steps[0].prompt_info = step.prompt_info
    steps[-1].tokens += max(step.tokens - len(steps), 0)
    return steps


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
