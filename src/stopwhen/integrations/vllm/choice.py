"""One choice inside vLLM's output processor. A rule ends it the way that a stop string does."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable
from typing import Any

from stopwhen.errors import StopwhenError
from stopwhen.integrations.vllm.job import Job
from stopwhen.integrations.vllm.reading import Reading

logger = logging.getLogger("stopwhen")

#: Is told of a choice's last `CompletionOutput`, and of how many tokens were cut from it.
Listener = Callable[[Any, int], None]


class WatchedChoice:
    """One choice with a rule. Until it ends, it replaces three methods of its `RequestState`.

    They run in the loop that serves every request, so a failure is recorded, and never raised.

    Attributes:
        steps: The `EngineCoreOutput`s that vLLM is about to process for this choice.
    """

    def __init__(
        self, state: Any, tokenizer: Any, job: Job, min_tokens: int, listener: Listener | None
    ) -> None:
        self.steps: deque[Any] = deque()
        self._state = state
        self._tokenizer = tokenizer
        self._job = job
        self._min_tokens = min_tokens
        self._listener = listener
        self._reading: Reading | None = None
        self._error: StopwhenError | None = None
        self._streams = state.output_kind.name == "DELTA"
        self._sent = (0, 0)
        self._detokenizer = state.detokenizer
        self._detokenize = state.detokenizer.update
        self._vllm_request_output = state.make_request_output
        self._vllm_completion_output = state._new_completion_output

        state.detokenizer.update = self._update
        state.make_request_output = self._request_output
        state._new_completion_output = self._completion_output
        state.stopwhen_choice = self

    def _restore(self) -> None:
        # Otherwise the state and its prompt would wait for the cycle collector.
        state = self._state
        del state.detokenizer.update
        del state.make_request_output, state._new_completion_output, state.stopwhen_choice

    def _update(self, token_ids: list[int], ends_in_stop_token: bool) -> str | None:
        """Read a step. A string for an answer is the `stop_reason` that ends the request."""
        step = self.steps.popleft()
        if step.new_logprobs is not None:
            # vLLM would record them after the stop check, too late for a function to see them.
            self._state.logprobs_processor._update_sample_logprobs(step.new_logprobs)
            step.new_logprobs = None
        try:
            return self._read(token_ids, ends_in_stop_token, step.finish_reason)
        except StopwhenError as error:
            self._error = error
        except Exception as error:
            logger.exception("stopwhen failed on request %s", self._state.request_id)
            self._error = StopwhenError(f"the rule failed with {type(error).__name__}: {error}")
        return str(self._error)

    def _read(self, token_ids: list[int], ends_in_stop_token: bool, finish: object) -> str | None:
        # Begun only now, so that a long queue holds no matchers and `seconds` leaves the wait out.
        reading = self._reading = self._reading or self._begin()
        reader, detokenizer = reading.reader, self._detokenizer
        # Speculative decoding gives several tokens a step. Those past a stop are never decoded.
        for number, token_id in enumerate(token_ids, 1):
            is_stop_token = ends_in_stop_token and number == len(token_ids)
            length = len(detokenizer.output_text)
            stop_string: str | None = self._detokenize([token_id], is_stop_token)
            piece = detokenizer.output_text[length:]
            if piece or not (is_stop_token or stop_string):
                reading.feed(piece, token_id, *self._for_functions(token_id))
            if reader.hit:
                break
            if stop_string:
                return stop_string
        if finish is not None and str(finish) not in ("abort", "error"):
            reading.finish()
        stopped_by = reader.hit and reader.stopped_by
        return (stopped_by.name or stopped_by.rule) if stopped_by else None

    def _begin(self) -> Reading:
        prompt, prompt_ids = self._state.prompt, self._state.prompt_token_ids or []
        if prompt is None and self._job.has_functions:
            prompt = self._tokenizer.decode(prompt_ids, skip_special_tokens=False)
        return Reading(self._job, prompt or "", prompt_ids, self._min_tokens)

    def _for_functions(self, token_id: int) -> tuple[float | None, object]:
        """The last token's logprob, and a `RequestOutput` of the choice so far."""
        if not self._job.has_functions:
            return None, None
        from vllm.outputs import CompletionOutput, RequestOutput

        # As in vLLM's own running outputs, the lists are shared, so that no token pays for a copy.
        state, token_ids = self._state, self._detokenizer.output_token_ids
        processor = state.logprobs_processor
        logprobs, cumulative = processor.logprobs, processor.cumulative_logprob
        if logprobs and len(logprobs) > len(token_ids):
            logprobs, cumulative = self._logprobs(0, len(token_ids))
        so_far = CompletionOutput(
            index=state.request_index,
            text=self._detokenizer.output_text,
            token_ids=token_ids,
            cumulative_logprob=cumulative,
            logprobs=logprobs,
        )
        source = RequestOutput(
            request_id=state.external_req_id,
            prompt=state.prompt,
            prompt_token_ids=state.prompt_token_ids,
            prompt_logprobs=processor.prompt_logprobs,
            outputs=[so_far],
            finished=False,
            lora_request=state.lora_request,
        )
        return (_sampled(logprobs[-1]) if logprobs else None), source

    def _logprobs(self, start: int, end: int) -> tuple[Any, float | None]:
        """The logprobs of these tokens, and the sum over every token before `end`."""
        processor = self._state.logprobs_processor
        logprobs = processor.logprobs
        if logprobs is None:
            return None, None
        beyond = sum(_sampled(logprobs[index]) for index in range(end, len(logprobs)))
        return logprobs[start:end], processor.cumulative_logprob - beyond

    def _request_output(self, *arguments: Any, **options: Any) -> Any:
        finish = options["finish_reason"] if "finish_reason" in options else arguments[2]
        if finish is None and self._streams and self._extent(finished=False) == self._sent:
            return None
        output = self._vllm_request_output(*arguments, **options)
        if finish is not None:
            self._restore()
        return output

    def _completion_output(self, *arguments: Any, **options: Any) -> Any:
        output = self._vllm_completion_output(*arguments, **options)
        finished = output.finish_reason is not None
        first_character, first_token = self._sent
        characters, tokens = self._extent(finished)
        if self._streams:
            self._sent = characters, tokens
        output.text = self._detokenizer.output_text[first_character:characters]
        output.token_ids = self._detokenizer.output_token_ids[first_token:tokens]
        output.logprobs, output.cumulative_logprob = self._logprobs(first_token, tokens)
        if finished:
            self._conclude(output, tokens)
        return output

    def _extent(self, finished: bool) -> tuple[int, int]:
        """How many characters and tokens of the choice may be returned now."""
        detokenizer, reading = self._detokenizer, self._reading
        length = len(detokenizer.output_text)
        if reading and not finished:
            return reading.safe(detokenizer.stop_buffer_length)
        if reading and reading.reader.hit:
            return reading.cut()
        return length, detokenizer.num_output_tokens()

    def _conclude(self, output: Any, tokens: int) -> None:
        output.stopped_by, output.error = None, self._error
        if self._error:
            output.finish_reason = "error"
        elif self._reading and (reader := self._reading.reader).hit:
            output.stopped_by, output.finish_reason = reader.stopped_by, reader.finish_reason
        if self._streams and not tokens:
            output.token_ids = _NoTokens()
        if self._listener:
            self._listener(output, self._detokenizer.num_output_tokens() - tokens)


class _NoTokens(list[int]):
    """vLLM 0.32's routes skip a first chunk that is falsy, even one that has the finish reason."""

    def __bool__(self) -> bool:
        return True


def _sampled(position: dict[int, Any]) -> float:
    # vLLM puts the sampled token first.
    return float(next(iter(position.values())).logprob)
