"""Bounds the product of choices, tokens and alternatives, where all of them are kept at once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from stopwhen.errors import RequestError
from stopwhen.generation import limits
from stopwhen.generation.plan import Plan
from stopwhen.generation.replies import Chunk

#: For an estimate that errs on the side of serving.
_CHARACTERS_A_TOKEN = 5


class Holding:
    """Counts the chunks that are kept. Most replies end far short of their `max_tokens`."""

    def __init__(self) -> None:
        self._tokens = self._logprobs = 0

    def add(self, chunks: Iterable[Chunk]) -> None:
        for chunk in chunks:
            self._tokens += len(chunk.token_ids) or 1
            self._logprobs += sum(1 + len(each.top) for each in chunk.logprobs)
        self.check()

    def check(self) -> None:
        _check(self._tokens, self._logprobs)


def check_holding(plans: Sequence[Plan], *, streamed: bool) -> None:
    """Refuse at once a request that is bound to keep too much."""
    first, params = plans[0], plans[0].params
    tokens = 0
    if not streamed or "vote" in params:
        tokens = params.get("min_tokens", 0)
        if params.get("ignore_eos") and not (first.rule or first.grammar or "max_time" in params):
            tokens = params.get("max_tokens", tokens)
    tokens *= len(plans)
    echoed = sum(_prompt_tokens(plan) for plan in plans if plan.echo)
    each = 0 if first.alternatives is None else 1 + first.alternatives
    n = params.get("n", 1)
    _check(n * tokens, n * (tokens + echoed) * each)


def _prompt_tokens(plan: Plan) -> int:
    if isinstance(plan.prompt, list):
        return len(plan.prompt)
    return len(plan.prompt_text) // _CHARACTERS_A_TOKEN


def _check(tokens: int, logprobs: int) -> None:
    if logprobs > limits.MAX_HELD_LOGPROBS:
        raise RequestError(
            f"choices by tokens by alternatives come to over {limits.MAX_HELD_LOGPROBS} logprobs; "
            "ask for fewer, or stream them without echo or vote (MAX_HELD_LOGPROBS)",
            param="logprobs",
        )
    if tokens > limits.MAX_HELD_TOKENS:
        raise RequestError(
            f"the choices come to over {limits.MAX_HELD_TOKENS} tokens; "
            "ask for fewer, or stream them without vote (MAX_HELD_TOKENS)",
            param="max_tokens",
        )
