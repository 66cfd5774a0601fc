"""`Watcher`: a rule applied to text that its caller feeds in."""

from __future__ import annotations

from collections.abc import Sequence

from stopwhen.errors import RequestError, StopwhenError
from stopwhen.rules import parsing
from stopwhen.rules.base import Rule, RuleLike
from stopwhen.rules.function import Function
from stopwhen.rules.matcher import FinishReason
from stopwhen.rules.options import leaves
from stopwhen.rules.require import Require
from stopwhen.rules.stopped_by import StoppedBy
from stopwhen.rules.watching.queries import cannot_await
from stopwhen.rules.watching.reader import Reader


class Watching:
    """What every public face of a `Reader` reports."""

    _reader: Reader

    @property
    def stopped_by(self) -> StoppedBy | None:
        """What ended the reply, or None while no rule has fired."""
        return self._reader.stopped_by

    @property
    def finish_reason(self) -> FinishReason | None:
        """`stop`, or `length` for a loop, once a rule has fired."""
        return self._reader.finish_reason


class Watcher(Watching):
    """Applies a rule to one stream of text.

    Args:
        rule: What to stop on.
        start: Text that the reply was forced to begin with. Rules read it, but it cannot end the
            reply, and `feed` does not return it.
        min_tokens: How many tokens cannot end the reply.
        prompt: What functions see as `.prompt`.
        returned_start: Whether the offsets in `stopped_by` count `start`.

    Raises:
        RequestError: The rule is malformed, has an `async` function, or does more than stop.
    """

    def __init__(
        self,
        rule: RuleLike,
        *,
        start: str = "",
        min_tokens: int = 0,
        prompt: str = "",
        returned_start: bool = True,
    ) -> None:
        self._reader = Reader(
            watchable(rule, min_tokens=min_tokens),
            start=start,
            min_tokens=min_tokens,
            prompt=prompt,
            returned_start=returned_start,
        )

    @property
    def held(self) -> int:
        """How many characters have been fed and not returned. After a stop, they are cut."""
        return self._reader.held

    def feed(
        self,
        piece: str,
        token_ids: Sequence[int] | None = None,
        logprobs: Sequence[float] | None = None,
        *,
        source: object = None,
    ) -> str:
        """Read a piece, and return the text that may be sent now: nothing, once stopped.

        Args:
            piece: The text of one token, or of those in `token_ids`. It may be empty.
            token_ids: The ids of its tokens.
            logprobs: Their log probabilities.
            source: Anything else that functions should see, as `.source`.

        Raises:
            StopwhenError: A function failed, or a rule ran into a limit.
        """
        reader = self._reader
        if reader.hit or reader.closed:
            return ""
        reader.source = source
        reader.push(piece, token_ids, logprobs)
        return self._read()

    def finish(self) -> str:
        """End the stream, which may settle a match, and return the rest of the safe text."""
        if self._reader.hit:
            return ""
        self._reader.close()
        return self._read()

    def _read(self) -> str:
        reader = self._reader
        try:
            while query := reader.advance():
                query.run()
        except StopwhenError as error:
            error.text = reader.text()
            raise
        return reader.release()


def watchable(given: RuleLike, *, can_await: bool = False, min_tokens: int = 0) -> Rule:
    """Build a rule for a caller that only watches a model, and refuse what it cannot honour."""
    rule = parsing.rule(given)
    for leaf in leaves(rule):
        if leaf.action != "stop":
            action = "retry (or recover)" if leaf.action == "retry" else leaf.action
            raise RequestError(
                f"the {leaf.rule.type} rule's action, {action}, has to rewind the model, which "
                'only stopwhen\'s LLM and server can do; use action="stop" here',
                param="stop_when",
            )
        asked = leaf.rule.validator if isinstance(leaf.rule, Require) else leaf.rule
        if isinstance(asked, Function) and asked.is_async and not can_await:
            raise cannot_await(asked.label)
    if min_tokens < 0:
        raise RequestError("must be at least 0", param="min_tokens")
    return rule
