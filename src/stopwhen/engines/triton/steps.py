"""From a model's responses to steps.

Only the LLM-API model says why it ended. For the others, a reply that used up its budget is
`length`, and any other is `stop`.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator

from stopwhen.engines.protocol import Step
from stopwhen.engines.remote.prefix import Surplus
from stopwhen.engines.triton.draft import Draft
from stopwhen.engines.triton.model import Outputs
from stopwhen.engines.triton.target import Target
from stopwhen.engines.triton.tokenizer import Tokenizer
from stopwhen.errors import EngineError
from stopwhen.integrations.triton.decoding import TokenDecoder
from stopwhen.integrations.triton.names import is_true
from stopwhen.params import Params


class _Budget:
    """Counts the tokens that come, and takes out the space that was the prefix's."""

    def __init__(self, draft: Draft) -> None:
        self._surplus = Surplus(space=bool(draft.space))
        self._left = draft.budget
        self._asked: int = draft.inputs["max_tokens"]
        self.received = 0

    def spend(self, step: Step) -> Step:
        self.received += step.tokens
        step = self._surplus.remove(step)
        step.tokens = min(step.tokens, self._left)
        self._left -= step.tokens
        if not self._left or self.received >= self._asked:
            step.finish = step.finish or "length"
        return step


async def token_steps(
    responses: AsyncIterator[Outputs],
    draft: Draft,
    target: Target,
    tokenizer: Tokenizer,
    params: Params,
) -> AsyncGenerator[Step, None]:
    """Read the classic core model. It knows one end token, so any others are looked for here."""
    hidden = (tokenizer.control_ids | tokenizer.end_ids) - draft.named
    stop_ids = frozenset(params.get("stop_token_ids", ()))
    ends = stop_ids if draft.ignores_end else stop_ids | tokenizer.end_ids
    shown_ends = stop_ids if params.get("include_stop_str_in_output") else frozenset()
    decoder, budget = TokenDecoder(tokenizer.pieces, hidden - shown_ends), _Budget(draft)
    echoed = len(draft.prompt) if _echoes(target) else 0
    yield Step(prompt_info=draft.prompt_info)
    async for outputs in responses:
        for token in outputs["output_ids"][echoed : outputs["sequence_length"].item(0)].tolist():
            ending = token in ends and budget.received >= draft.inputs.get("min_tokens", 0)
            step = Step(tokens=1, finish="stop" if ending else None)
            if not ending or token in shown_ends:
                step.text, step.token_ids = decoder.feed([token]), (token,)
            yield (step := budget.spend(step))
            if step.finish:
                return
    # The end token is not sent. With none to end on, the engine's own context must have run out.
    yield Step(finish="length") if draft.ignores_end else Step(tokens=1, finish="stop")


async def text_steps(
    responses: AsyncIterator[Outputs], draft: Draft, target: Target, tokenizer: Tokenizer | None
) -> AsyncGenerator[Step, None]:
    """Read a model that decodes. Each response of a stream counts as a token, even an empty one."""
    budget = _Budget(draft)
    yield Step(prompt_info=draft.prompt_info)
    async for outputs in responses:
        step = Step(outputs["text_output"].item(0).decode(errors="replace"), tokens=1)
        if _echoes(target):
            step.text = step.text.removeprefix(str(draft.prompt))
        if tokenizer and not target.streams:
            step.tokens = len(tokenizer.encode_fragment(step.text.encode()))
        step = budget.spend(step)
        reason = outputs["finish_reason"].item(0) if "finish_reason" in outputs else b"None"
        if reason in (b"stop", b"length"):
            step.finish = "stop" if reason == b"stop" else "length"
        elif reason != b"None":
            raise EngineError(f"Triton ended the reply: {reason.decode()}", status=502)
        yield step
        if step.finish:
            return
    yield Step(finish="length" if draft.ignores_end else "stop")


def _echoes(target: Target) -> bool:
    """Whether the reply begins with the prompt. Old releases cannot be asked to leave it out."""
    by_config = target.core and is_true(target.core.parameters.get("exclude_input_in_output", ""))
    return not (target.streams or by_config or target.model.takes("exclude_input_in_output"))
