"""Reads the chunks of OpenAI's streams, with each server's additions, as steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace

from stopwhen.engines.extras import Json
from stopwhen.engines.protocol import FinishReason, PromptInfo, Request, Step
from stopwhen.engines.remote.deltas import CallReader, finish_of, split_parts
from stopwhen.engines.remote.events import DONE, EventDecoder
from stopwhen.engines.remote.filters import StepFilter
from stopwhen.engines.remote.leftovers import LARGEST, Leftovers
from stopwhen.engines.remote.logprobs import read_logprobs
from stopwhen.engines.remote.server import Server
from stopwhen.engines.remote.stencil import Stencil
from stopwhen.errors import StopwhenError

_NOTHING = Step()
#: Stencils in a row that may fit nothing. Some servers' events never repeat: OpenAI pads them.
_STENCIL_TRIES = 8


class ChunkReader:
    """Reads the events of one stream. Each field is popped as it is read, and the rest passed on.

    Args:
        translate: Makes one of OpenAI's chunks from an event, if the server has its own.

    Attributes:
        finish: Why the server ended the reply. Its usage may still be to come.
        went_on: Whether text has come after that, so that only `[DONE]` shows the reply is whole.
        is_done: Whether that has come. Nothing after it is read.
        is_idle: Whether the latest event without a step had no choice, and no new count either.
    """

    def __init__(
        self,
        server: Server,
        request: Request,
        unwanted: StepFilter,
        echo: PromptInfo,
        translate: Callable[[Json], Json] | None = None,
    ) -> None:
        self.finish: FinishReason | None = None
        self.went_on = self.is_done = self.is_idle = False
        self._progress: int | None = None
        self._request = request
        self._dialect = server.dialect
        self._faults = server.client.faults
        self._decoder = EventDecoder()
        self._translate = translate
        # A copy, so that a retry starts afresh.
        self._filter = None if unwanted == StepFilter() else deepcopy(unwanted)
        self._leftovers = Leftovers(request, server.dialect)
        self._calls = CallReader()
        self._prompt_info = echo
        self._prompt_info_is_new = request.echo
        self._counted = 0
        self._unseen = 0
        self._guessed = False  # Whether a chunk has been taken for a token, for want of a count.
        self._timed = False
        self._stencil: Stencil | None = None
        self._tries = 0 if self._filter or translate else _STENCIL_TRIES

    def read(self, event: bytes) -> Sequence[Step]:
        if self._stencil and (step := self._stencil.read(event, self._counted + 1)):
            self._counted += 1
            self._tries = _STENCIL_TRIES
            return (step,)
        steps, self._stencil = self._parse(event), None
        may_repeat = len(steps) == 1 and steps[0].text and b"\\" not in event
        if may_repeat and self._tries and not (self.finish or self._timed):
            self._stencil = Stencil.cut_from(event, steps[0], self._counted)
            self._tries -= 1
        return steps

    def _parse(self, event: bytes) -> Sequence[Step]:
        if event == DONE or self.is_done:
            self.went_on, self.is_done = False, True
            return ()
        finish = self.finish
        try:
            chunk = self._decoder.decode(event)
            if self._translate:
                chunk = self._translate(chunk)
            if chunk.pop("object", None) == "error" or chunk.get("error"):
                raise self._faults.reported(chunk)
            return self._steps(chunk)
        except StopwhenError:
            self.finish = finish
            raise
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
            self.finish = finish  # The reply does not end with a chunk whose text is lost.
            raise self._faults.broken("sent an event that is not a chunk") from None

    def last_step(self) -> Step:
        if self.finish is None or self.went_on:
            raise self._faults.broken("ended its stream before the reply was finished")
        return Step(
            tokens=self._unseen,
            reasoning=self._filter.held if self._filter else "",
            prompt_info=self._prompt_info if self._prompt_info_is_new else None,
            finish="length" if self._filter and self._filter.overran else self.finish,
            extras=self._leftovers.take_last(),
        )

    def _steps(self, chunk: Json) -> Sequence[Step]:
        choices, leftovers = chunk.pop("choices", None), self._leftovers
        step = self._content(choices[0], chunk) if choices else Step()
        total = self._read_usage(chunk)
        if not choices and self._dialect.is_stopwhen and not self.finish:
            return self._no_step(choices, total)  # It holds their text, to come with their count.
        chunk.pop("obfuscation", None)  # OpenAI's padding
        if chunk != leftovers.response:
            leftovers.note_response(chunk)
        shows = step.text or step.reasoning or step.calls or step.logprobs or step.token_ids
        if step.token_ids and not self.finish:  # A running total may be ahead of its chunk.
            step.tokens = len(step.token_ids)
        elif total:
            step.tokens = max(total - self._counted, 0)
        elif shows and not self._timed:
            step.tokens = len(step.token_ids) or len(step.logprobs) or 1
            self._guessed = True
        self._counted += step.tokens
        if total and self.finish and self._guessed and not self._filter:
            self._unseen += total - self._counted  # It may have sent more chunks than tokens.
            self._counted = total
        if self._filter:
            step = self._filter.apply(step)
        if self.finish and not shows:  # The end token, or a correction of the count.
            self._unseen += step.tokens
            return self._no_step(choices, total)
        if self._prompt_info_is_new:
            step.prompt_info, self._prompt_info_is_new = self._prompt_info, False
        if not step.tokens and step == _NOTHING:
            return self._no_step(choices, total)
        if leftovers.pending:
            step.extras = leftovers.take()
        return _token_by_token(step) if len(step.logprobs) > 1 else (step,)

    def _no_step(self, choices: object, total: int | None) -> Sequence[Step]:
        """An empty delta is how some servers show that a model is thinking out of sight."""
        progress = max(total or 0, self._counted)
        self.is_idle, self._progress = not choices and progress == self._progress, progress
        return ()

    def _content(self, choice: Json, chunk: Json) -> Step:
        if (delta := choice.pop("delta", None)) is None:
            step = Step(choice.pop("text", None) or "")
        else:
            step = Step(delta.pop("content", None) or "")
            if delta:
                self._message(delta, step)
        if type(step.text) is not str:
            step.reasoning, step.text = split_parts(step.text)
        if type(step.reasoning) is not str:
            raise TypeError
        if ids := choice.pop("token_ids", None):
            step.token_ids = list(map(int, ids))
        if (given := choice.pop("logprobs", None)) and self._request.alternatives is not None:
            scores = read_logprobs(given, self._request.alternatives, step.token_ids)
            # With no ids beside it, one without bytes is llama-server's end-of-sequence token.
            step.logprobs = scores if ids else [score for score in scores if score.bytes]
        if self.finish and (step.text or step.reasoning or step.calls):
            self.went_on = True
        reason = choice.pop("finish_reason", None)
        if choice != self._leftovers.choice:
            if choice.get("error"):
                raise self._faults.reported(choice)
            if usage := choice.pop("usage", None):  # Moonshot's place for it
                chunk["usage"] = chunk.get("usage") or usage
            self._leftovers.note_choice(choice)
        if reason:
            self._end(reason, step, choice.get("stop_reason") or choice.get("matched_stop"))
        return step

    def _message(self, delta: Json, step: Step) -> None:
        """Read what a delta has beside its content."""
        leftovers = self._leftovers
        usual, newer = delta.pop("reasoning_content", None), delta.pop("reasoning", None)
        if usual or newer:
            step.reasoning = usual or newer
            if not leftovers.has_thinking:
                leftovers.note_thinking(usual=bool(usual), newer=bool(newer))
        if entries := delta.pop("tool_calls", None):
            step.calls = list(map(self._calls.read, entries))
            leftovers.note_calls(step.calls, entries)
        if delta and delta != leftovers.blank_message:
            if delta.get("refusal") and not step.text:  # It is the model's text, so rules read it.
                step.text = delta.pop("refusal")
                leftovers.note_refusal()
            leftovers.note_message(delta)

    def _end(self, reason: str, step: Step, matched: object) -> None:
        """Note the end of the reply, at the stop string or token `matched` if the server says."""
        if (finish := finish_of(reason)) is None:
            raise self._faults.broken(f"gave up on the reply, with the reason {reason!r}")
        self.finish, self.went_on, params = finish, False, self._request.params
        if reason != finish:
            self._leftovers.note_choice({"native_finish_reason": reason, **self._leftovers.choice})
        shows_stop = params.get("include_stop_str_in_output")
        kept = isinstance(matched, str) or (
            shows_stop and matched in params.get("stop_token_ids", ())
        )
        if self._dialect.lists_end_token and finish != "length" and not kept:
            step.token_ids, step.logprobs = step.token_ids[:-1], step.logprobs[:-1]

    def _read_usage(self, chunk: Json) -> int | None:
        """Note the prompt's tokens, and return how many have been generated, if the chunk says."""
        usage, timings = chunk.pop("usage", None), chunk.pop("timings", None)
        if groq := chunk.get("x_groq"):
            if groq.get("error"):
                raise self._faults.reported(groq)
            usage = usage or groq.get("usage")
        if timings:
            self._leftovers.timings = timings
        if usage:
            prompt, generated = usage.get("prompt_tokens"), usage.get("completion_tokens")
            self._leftovers.usage = usage
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        elif timings:
            cached, generated = max(timings.get("cache_n", 0), 0), timings.get("predicted_n")
            prompt = cached + timings.get("prompt_n", 0)
            self._timed = True  # llama-server gives these with the last chunk of every token.
        else:
            return None
        known = self._prompt_info
        # Some servers give -1 for a count that they do not have.
        if (
            prompt
            and (prompt != known.tokens or (cached and cached != known.cached))
            and 0 < prompt < LARGEST
        ):
            self._prompt_info = replace(known, tokens=int(prompt), cached=_count(cached or 0))
            self._prompt_info_is_new = True
        return None if generated is None else _count(generated)


def _count(given: float) -> int:
    return count if 0 < (count := int(given)) < LARGEST else 0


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
    steps[0].prompt_info, steps[0].extras = step.prompt_info, step.extras
    steps[-1].tokens += max(step.tokens - len(steps), 0)
    return steps
