"""The hook in vLLM's output processor, which both `vllm.LLM` and `vllm serve` have."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from stopwhen.errors import RequestError
from stopwhen.integrations.vllm.choice import Listener, WatchedChoice
from stopwhen.integrations.vllm.job import Job
from stopwhen.integrations.vllm.support import check_vllm, unsupported

#: Gives the job for the next choice that is added, from the choice's index within its prompt.
Assignment = Callable[[int], Job | None]

# A rule cannot ride in SamplingParams, which are serialized for the engine's process.
_current: ContextVar[tuple[Assignment, Listener | None] | None] = ContextVar("job", default=None)


@contextmanager
def assigning(assignment: Assignment, listener: Listener | None = None) -> Iterator[None]:
    """Give jobs to the requests that are added inside this block, or by tasks begun in it."""
    token = _current.set((assignment, listener))
    try:
        yield
    finally:
        _current.reset(token)


def install(engine: Any) -> None:
    """Make an `LLMEngine` or an `AsyncLLM` heed `assigning`. Other requests run as before.

    Raises:
        EngineError: This vLLM is not supported.
    """
    check_vllm()
    processor = getattr(engine, "output_processor", None)
    if processor is None:
        raise unsupported(f"this vLLM's {type(engine).__name__} has no output_processor")
    if hasattr(processor, "stopwhen_installed"):
        return
    vllm_add_request, vllm_process_outputs = processor.add_request, processor.process_outputs

    def add_request(
        request: Any, prompt: Any, parent: Any = None, index: int = 0, *rest: Any, **options: Any
    ) -> None:
        assignment, listener = _current.get() or (None, None)
        job = assignment(index) if assignment else None
        if job and (processor.tokenizer is None or not request.sampling_params.detokenize):
            raise RequestError(
                "rules read text, so they need a tokenizer and detokenize=True", param="stop_when"
            )
        vllm_add_request(request, prompt, parent, index, *rest, **options)
        if job:
            state = processor.request_states[request.request_id]
            min_tokens = request.sampling_params.min_tokens
            WatchedChoice(state, processor.tokenizer, job, min_tokens, listener)

    def process_outputs(steps: list[Any], *rest: Any, **options: Any) -> Any:
        states = processor.request_states
        for step in steps:
            if choice := getattr(states.get(step.request_id), "stopwhen_choice", None):
                choice.steps.append(step)
        return vllm_process_outputs(steps, *rest, **options)

    processor.add_request, processor.process_outputs = add_request, process_outputs
    processor.stopwhen_installed = True
