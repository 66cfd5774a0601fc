"""Rules inside transformers' `generate`, and transformers' stopping criteria as rules."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stopwhen.detokenizer import WindowDetokenizer
from stopwhen.errors import RequestError, StopwhenError
from stopwhen.rules import Output, Rule, RuleLike, StoppedBy, Watcher, function, parsing
from stopwhen.rules.base import Options
from stopwhen.transcript import Transcript

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Reply", "StopWhen", "from_criteria"]

logger = logging.getLogger("stopwhen")


@dataclass(frozen=True)
class Reply:
    """One row of a `generate` call, without its prompt or padding, and cut at the stop.

    Attributes:
        token_ids: Those of the text. A token that the cut divides is kept.
        error: Why the row ended, if a rule failed. The text is then the output so far.
    """

    text: str
    token_ids: list[int]
    stopped_by: StoppedBy | None = None
    error: StopwhenError | None = None


class StopWhen:
    """A rule as a `StoppingCriteria`, for one call of `generate`. Each row stops by itself.

    Args:
        start: Text that ends the prompt and begins the reply. It cannot end the reply.
        min_tokens: How many tokens cannot end the reply.
        prompt_length: The width of `input_ids`. It is needed where a step can add several tokens,
            as with an assistant model.
        pad_token_id: What `generate` pads finished rows with, if it is not the tokenizer's.

    Raises:
        RequestError: The rule is malformed, or needs something that `generate` cannot give it.
    """

    def __init__(
        self,
        rule: RuleLike,
        tokenizer: Any,
        *,
        start: str = "",
        min_tokens: int = 0,
        prompt_length: int | None = None,
        pad_token_id: int | None = None,
    ) -> None:
        from transformers import StoppingCriteria

        StoppingCriteria.register(StopWhen)  # Inheriting would load torch with this module.
        self._rule = parsing.rule(rule)
        Watcher(self._rule, min_tokens=min_tokens)  # It refuses now what it would refuse later.
        if any(member.scope == "reasoning" for member in self._rule.walk()):
            fault = 'generate does not tell thinking apart; use text("</think>").then(rule)'
            raise RequestError(fault, param="stop_when")
        self._tokenizer = tokenizer
        self._start = start
        self._min_tokens = min_tokens
        self._prompt_length = prompt_length
        self._rows: list[_Row] = []
        self._seen: Any = None
        self._replies: list[Reply] = []

        # As on stopwhen's engines, a special token has no text unless a rule spells it out.
        spelt = "\0".join(self._rule.literals())
        spelt += "\0" + spelt.replace("\\", "")
        added = tokenizer.added_tokens_decoder
        named = {token for token, entry in added.items() if entry.content in spelt}
        special = {token for token, entry in added.items() if entry.special}
        self._hidden = (special | {*tokenizer.all_special_ids}) - named
        self._padding = {pad_token_id, tokenizer.pad_token_id, tokenizer.eos_token_id} - named

    def __call__(self, input_ids: Any, scores: Any = None, **_: Any) -> Any:
        """Read the new tokens, and return a tensor that says which rows are done."""
        known = self._begin(input_ids) if self._seen is None else self._check_sequel(input_ids)
        self._seen = input_ids
        for row, tokens in zip(self._rows, input_ids[:, known:].tolist(), strict=True):
            for token in tokens:
                # After its end token, a row is filled with a special token that need not be the
                # tokenizer's own choice, as with Llama 3.
                row.padded = token in self._padding or (row.padded and token in self._hidden)
                if not (row.done or row.padded):
                    row.read(token, hidden=token in self._hidden)
        return input_ids.new_tensor([row.done for row in self._rows]).bool()

    def replies(self) -> list[Reply]:
        """Each row's reply, once `generate` has returned. The end of a row can settle a match."""
        if self._seen is None:
            raise RequestError("nothing was generated; pass this to generate(stopping_criteria=[])")
        self._replies = self._replies or [row.finish() for row in self._rows]
        return list(self._replies)

    def _begin(self, input_ids: Any) -> int:
        width: int = input_ids.shape[1]
        known = width - 1 if self._prompt_length is None else self._prompt_length
        if not 0 <= known < width:
            raise RequestError(f"is {known}, but a row has {width} tokens", param="prompt_length")
        for prompt in input_ids[:, :known].tolist():
            shown = [token for token in prompt if token not in self._hidden]
            text = self._decode(shown)
            watcher = Watcher(
                self._rule, start=self._start, min_tokens=self._min_tokens, prompt=text
            )
            self._rows.append(_Row(watcher, WindowDetokenizer(self._decode, shown), self._start))
        return known

    def _decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    def _check_sequel(self, input_ids: Any) -> int:
        known: int = self._seen.shape[1]
        added = input_ids.shape[1] - known
        if self._replies or added < 1 or not input_ids[:, :known].equal(self._seen):
            raise RequestError(
                "these rows do not continue the last ones. Make a new StopWhen for each call of "
                "generate, and do not use beam search, which reorders them"
            )
        if added > 1 and self._prompt_length is None:
            raise RequestError("is needed when a step adds several tokens", param="prompt_length")
        return known


def from_criteria(
    criteria: Callable[..., Any], *, prompt_ids: Sequence[int] = (), **options: Unpack[Options]
) -> Rule:
    """A `StoppingCriteria`, or a `StoppingCriteriaList`, as a rule for engines that give token ids.

    After each token it is called with one row, of `prompt_ids` and the reply, and with no scores.
    """
    import torch

    prompt = [int(token) for token in prompt_ids]

    def is_met(output: Output) -> bool:
        if not output.token_ids:
            if output:
                raise StopwhenError("it needs token ids, and this engine or stream gives none")
            return False
        return bool(criteria(torch.tensor([[*prompt, *output.token_ids]]), None))

    options["name"] = options.get("name") or getattr(criteria, "__name__", type(criteria).__name__)
    return function(is_met, **options)


class _Row:
    """One reply, as it is generated."""

    def __init__(self, watcher: Watcher, detokenizer: WindowDetokenizer, start: str) -> None:
        self.padded = False  # whether the last token was padding or an end token
        self._watcher = watcher
        self._detokenizer = detokenizer
        self._transcript = Transcript()
        self._transcript.append(start)
        self._kept = [start]
        self._error: StopwhenError | None = None

    @property
    def done(self) -> bool:
        return bool(self._watcher.stopped_by or self._error)

    def read(self, token: int, *, hidden: bool) -> None:
        piece = "" if hidden else self._detokenizer.feed(token)
        self._transcript.append(piece, [token])
        self._keep(lambda: self._watcher.feed(piece, [token]))

    def finish(self) -> Reply:
        if not self.done:
            self._keep(self._watcher.finish)
        text = self._error.text if self._error else "".join(self._kept)
        if len(text) < self._transcript.length:
            self._transcript.truncate(len(text))
        tokens, _ = self._transcript.take()
        return Reply(text, tokens, self._watcher.stopped_by, self._error)

    def _keep(self, release: Callable[[], str]) -> None:
        try:
            self._kept.append(release())
        except StopwhenError as error:
            logger.warning("a reply ended in an error: %s", error)
            self._error = error
