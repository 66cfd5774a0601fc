"""From the chunks of OpenAI's streams, with each server's additions, to steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from stopwhen.engines.protocol import FinishReason, PromptInfo, Request, Step
from stopwhen.engines.remote.dialects import Dialect
from stopwhen.engines.remote.faults import Faults
from stopwhen.engines.remote.logprobs import read_logprobs
from stopwhen.engines.remote.prefix import Surplus
from stopwhen.errors import StopwhenError
from stopwhen.formats import CallDelta

#: Any other reason, such as vLLM's `abort`, is a failure.
_FINISHES: dict[str, FinishReason] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    **dict.fromkeys(("tool_calls", "tool_use"), "tool_calls"),
    "content_filter": "content_filter",
}

_NOTHING = Step()


class Decoder:
    """Reads the events of one stream.

    Attributes:
        finish: Why the server ended the reply. Its usage may still be to come.
        done: Whether the server has said that nothing more will come.
    """

    def __init__(
        self,
        request: Request,
        dialect: Dialect,
        faults: Faults,
        surplus: Surplus,
        echo: PromptInfo,
    ) -> None:
        self.finish: FinishReason | None = None
        self.done = False
        self._request = request
        self._dialect = dialect
        self._faults = faults
        # A copy, so that a retry starts afresh.
        self._surplus = None if surplus == Surplus() else deepcopy(surplus)
        self._prompt_info = echo
        self._prompt_info_is_new = request.echo
        self._counted = 0
        self._unseen = 0
        self._timed = False
        self._call_ids: list[str] = []

    def read(self, event: bytes) -> Sequence[Step]:
        if event == b"[DONE]":
            self.done = True
            return ()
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
        overran = self._surplus and self._surplus.overran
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
        if self._surplus:
            step = self._surplus.remove(step)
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
