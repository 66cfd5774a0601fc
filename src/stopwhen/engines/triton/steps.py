"""Reads a model's responses as steps.

Only the LLM-API model says why it ended. For the others, a reply that used up its budget is
`length`, and any other is `stop`.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator

from stopwhen.detokenizer import Detokenizer
from stopwhen.engines.healing import without_space
from stopwhen.engines.protocol import Step
from stopwhen.engines.triton.inputs import InferRequest
from stopwhen.engines.triton.models import Outputs, Target
from stopwhen.engines.triton.tokenizer import HubTokenizer
from stopwhen.errors import EngineError
from stopwhen.params import Params


class _TokenCounter:
    """Counts the tokens that come, and takes out the space that was the prefix's."""

    def __init__(self, sent: InferRequest) -> None:
        self._owes_space = bool(sent.space)
        self._left = sent.budget
        self._asked: int = sent.inputs["max_tokens"]
        self.received = 0

    def count(self, step: Step) -> Step:
        self.received += step.tokens
        if self._owes_space and step.text:
            self._owes_space, step = False, without_space(step)
        step.tokens = min(step.tokens, self._left)
        self._left -= step.tokens
        if not self._left or self.received >= self._asked:
            step.finish = step.finish or "length"
        return step


async def token_steps(
    responses: AsyncIterator[Outputs],
    sent: InferRequest,
    target: Target,
    tokenizer: HubTokenizer,
    params: Params,
) -> AsyncGenerator[Step, None]:
    """Read the classic core model. It knows one end token, so any others are looked for here."""
    hidden = (tokenizer.control_ids | tokenizer.end_ids) - sent.named
    stop_ids = frozenset(params.get("stop_token_ids", ()))
    ends = stop_ids if sent.ignores_end else stop_ids | tokenizer.end_ids
    shown_ends = stop_ids if params.get("include_stop_str_in_output") else frozenset()
    detokenizer, counter = Detokenizer(tokenizer.pieces, hidden - shown_ends), _TokenCounter(sent)
    echoed = len(sent.prompt) if target.echoes else 0
    yield Step(prompt_info=sent.prompt_info)
    async for outputs in responses:
        for token in outputs["output_ids"][echoed : outputs["sequence_length"].item(0)].tolist():
            ending = token in ends and counter.received >= sent.inputs.get("min_tokens", 0)
            step = Step(tokens=1, finish="stop" if ending else None)
            if not ending or token in shown_ends:
                step.text, step.token_ids = detokenizer.feed(token), (token,)
            yield (step := counter.count(step))
            if step.finish:
                return
    # The end token is not sent. With none to end on, the engine's own context must have run out.
    yield Step(finish="length") if sent.ignores_end else Step(tokens=1, finish="stop")


async def text_steps(
    responses: AsyncIterator[Outputs],
    sent: InferRequest,
    target: Target,
    tokenizer: HubTokenizer | None,
) -> AsyncGenerator[Step, None]:
    """Read a model that decodes. Each response of a stream counts as a token, even an empty one."""
    counter = _TokenCounter(sent)
    yield Step(prompt_info=sent.prompt_info)
    async for outputs in responses:
        step = Step(outputs["text_output"].item(0).decode(errors="replace"), tokens=1)
        if target.echoes:
            step.text = step.text.removeprefix(str(sent.prompt))
        if tokenizer and not target.streams:
            step.tokens = len(tokenizer.encode_fragment(step.text.encode()))
        step = counter.count(step)
        reason = outputs["finish_reason"].item(0) if "finish_reason" in outputs else b"None"
        if reason in (b"stop", b"length"):
            step.finish = "stop" if reason == b"stop" else "length"
        elif reason != b"None":
            raise EngineError(f"Triton ended the reply: {reason.decode()}", status=502)
        yield step
        if step.finish:
            return
    yield Step(finish="length" if sent.ignores_end else "stop")
