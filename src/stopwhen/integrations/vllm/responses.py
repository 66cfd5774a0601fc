"""Adds `stopped_by` to the responses of `vllm serve`."""

from __future__ import annotations

import json
import secrets
from collections.abc import AsyncGenerator
from contextlib import AbstractContextManager, aclosing
from http import HTTPStatus
from typing import Any, NamedTuple

from stopwhen.errors import StopwhenError
from stopwhen.integrations.vllm.hook import assigning
from stopwhen.integrations.vllm.job import Job


class _Ending(NamedTuple):
    stop_reason: object
    stopped_by: dict[str, Any] | None = None
    tokens_cut: int = 0


class ResponseEditor:
    """Amends the response to one HTTP request with how each of its choices ended.

    vLLM's route copies only the fields that it knows. So a choice goes through it with a random
    key as its `stop_reason`, by which its ending is looked up afterwards.

    Attributes:
        error: The first failure of the rule, which vLLM would call "Internal server error".
    """

    def __init__(self, handler: Any, job: Job | None) -> None:
        self.error: StopwhenError | None = None
        self._handler = handler
        self._job = job
        self._endings: dict[object, _Ending] = {}

    def active(self) -> AbstractContextManager[None]:
        """While this is entered, the requests that vLLM adds get this request's job."""
        return assigning(lambda choice: self._job, self._note)

    def _note(self, output: Any, tokens_cut: int) -> None:
        self.error = self.error or output.error
        if output.stopped_by:
            key = secrets.token_hex(16)
            ending = _Ending(output.stop_reason, output.stopped_by.to_json(), tokens_cut)
            self._endings[key], output.stop_reason = ending, key

    def complete(self, response: Any) -> None:
        """Amend a whole response."""
        for choice in response.choices:
            ending = self._ending(choice.stop_reason)
            choice.stop_reason, choice.stopped_by = ending.stop_reason, ending.stopped_by
            response.usage.completion_tokens += ending.tokens_cut
            response.usage.total_tokens += ending.tokens_cut

    async def stream(self, events: AsyncGenerator[str]) -> AsyncGenerator[str]:
        """Amend server-sent events. vLLM adds a streamed request when it is first read."""
        async with aclosing(events):
            with self.active():
                event = await anext(events, None)
            while event is not None:
                # Quotes inside a JSON string are escaped, so a reply's text never looks like these.
                is_last = '"finish_reason":"' in event
                is_total = self._endings and '"choices":[]' in event
                is_failure = self.error and event.startswith('data: {"error"')
                yield self._amend(event) if is_last or is_total or is_failure else event
                event = await anext(events, None)

    def _amend(self, event: str) -> str:
        chunk = json.loads(event.removeprefix("data:"))
        if self.error and "error" in chunk:
            return f"data: {error_response(self._handler, self.error).model_dump_json()}\n\n"
        endings = []
        for choice in chunk["choices"]:
            endings.append(ending := self._ending(choice.get("stop_reason")))
            choice.update(stop_reason=ending.stop_reason, stopped_by=ending.stopped_by)
        if usage := chunk.get("usage"):
            # A choice's chunk counts its own tokens, and the chunk without choices counts all.
            tokens_cut = sum(ending.tokens_cut for ending in endings or self._endings.values())
            usage["completion_tokens"] += tokens_cut
            usage["total_tokens"] += tokens_cut
        return f"data: {json.dumps(chunk, separators=(',', ':'))}\n\n"

    def _ending(self, stop_reason: object) -> _Ending:
        return self._endings.get(stop_reason) or _Ending(stop_reason)


def error_response(handler: Any, error: StopwhenError) -> Any:
    """The error as one of vLLM's handlers would answer with it."""
    is_refusal = error.status == HTTPStatus.BAD_REQUEST
    return handler.create_error_response(
        _encodable(str(error)),
        err_type="BadRequestError" if is_refusal else "InternalServerError",
        status_code=HTTPStatus(error.status),
        param=error.param and _encodable(error.param),
    )


def _encodable(text: str) -> str:
    # Half a surrogate pair, from a client's own JSON, could not be sent as UTF-8.
    return text.encode(errors="backslashreplace").decode()
