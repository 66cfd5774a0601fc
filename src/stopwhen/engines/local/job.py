"""One request inside the step loop: from rows of logits to steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from stopwhen.detokenizer import Detokenizer
from stopwhen.engines.local.bias import Bias, amounts_of
from stopwhen.engines.local.detour import TokenDetour
from stopwhen.engines.local.drafter import Drafter, Guess
from stopwhen.engines.local.limits import MAX_DRAFT_TOKENS
from stopwhen.engines.local.model import Model
from stopwhen.engines.local.runner import BatchEntry, Logits
from stopwhen.engines.local.sampler import Sampler
from stopwhen.engines.local.scores import label, log_softmax, score
from stopwhen.engines.local.shortlist import Draw
from stopwhen.engines.local.steering import Steering
from stopwhen.engines.memo import Memo
from stopwhen.engines.protocol import FinishReason, PromptInfo, Request, Step
from stopwhen.errors import RequestError
from stopwhen.grammar.constraint import Constraint
from stopwhen.transcript import Logprob


class _Binding(NamedTuple):
    """What the fast path makes of a runner's result, and keeps while that is the same array."""

    rows: Logits
    logits: Logits
    draw: Draw | None


class Job:
    """Building one does all the slow and fallible work, so that the step loop does not.

    It belongs to no thread, but only one may use it at a time.

    Attributes:
        tokens: The prompt, then every token chosen so far.
        scoring: Whether the prompt's own logprobs are still to be worked out.
        reuses_cache: Whether the prompt may start from what a slot already holds.
        fast_forwards: Whether the tokens that a grammar forces are taken without their logits.
            They are not, if their logprobs are wanted.
        draft: Guesses at the tokens that come next.
        done: Whether the last step has been made.
    """

    def __init__(self, request: Request, model: Model) -> None:
        params, tokenizer = request.params, model.tokenizer
        memo = request.memo or Memo()
        self._request = request
        self.lease, self.owner = request.lease, request.owner
        self._pieces = tokenizer.pieces
        self._size = len(self._pieces)  # A model's output can be padded past its vocabulary.
        named = memo.once("named", lambda: model.prompts.named_in(request.named))
        self.tokens, covering = model.prompts.read(request, named)
        self._prompt_info: PromptInfo | None = PromptInfo(len(self.tokens))
        self._scores: list[Logprob] = []
        self.scoring = request.echo and request.alternatives is not None
        self.reuses_cache = params.get("cache_prompt", True) and not self.scoring
        self.fast_forwards = request.alternatives is None
        self.draft: list[Guess] = []
        self.has_begun = self.done = False

        self._stop_ids = frozenset(params.get("stop_token_ids", ()))
        model.prompts.check_ids(list(self._stop_ids), "stop_token_ids")
        self._hidden = (tokenizer.control_ids | tokenizer.end_ids) - named
        self._end_ids = frozenset() if params.get("ignore_eos") else tokenizer.end_ids
        # llama.cpp bans the end tokens for ignore_eos. One that a stop names has to stay possible.
        ignored = tokenizer.end_ids - self._end_ids - named - self._stop_ids
        settings = {**model.defaults, **params}
        if "samplers" not in params and settings["adaptive_target"] >= 0:
            # llama-server ignores a target unless `samplers` lists adaptive_p. We drop nothing.
            settings["samplers"] = [*settings["samplers"], "adaptive_p"]
        self._has_dry = bool(settings["dry_multiplier"])
        given = settings.get("logit_bias", ())
        amounts = memo.once(repr(given), lambda: amounts_of(given, tokenizer)) if given else {}
        penalty = settings.get("repetition_penalty", 1)
        self._bias = Bias(amounts, penalty, tokenizer, self.tokens, ignored)
        self._too_early = np.fromiter(self._end_ids | self._stop_ids, np.intp)
        self._min_tokens = params.get("min_tokens", 0)
        self._max_tokens = params.get("max_tokens", model.context)
        self._context = model.context
        self._generated = 0
        self._detokenizer = Detokenizer(self._pieces)

        if request.echo:
            self._echo(model, memo, self.tokens[: len(self.tokens) - covering])
        self._owed = b""
        if covering and self._max_tokens and not self.scoring:
            self._heal(model, covering)
        self._constraint = self._constrain(model, memo) if request.grammar or self._owed else None
        self._steering = None
        if request.avoid:
            self._steering = Steering(request.avoid, request.prefix, model.compiler.tokens)
        self._detour = None
        if request.ruled_out:
            self._detour = TokenDetour(request.ruled_out, model.compiler.tokens, self._owed)
        self._sampler = Sampler(settings, self._size, self.tokens, model.context, model.dry)
        changes_logits = amounts or penalty != 1 or self._steering or self._detour
        is_scored = request.alternatives is not None
        self._is_plain = not (changes_logits or is_scored or self._has_dry)
        self._plain_until = 0  # The fast path is open while there are fewer `tokens` than this.
        self._binding: _Binding | None = None
        self._special_ids = self._hidden | self._end_ids | self._stop_ids
        self._drafter = None
        if model.speculates:
            constrained = request.grammar is not None
            self._drafter = Drafter(model.compiler.tokens, self.tokens, constrained=constrained)

    @property
    def may_be_slow(self) -> bool:
        """Whether any one token might take long: for its mask, or to set DRY up or free it."""
        return self._has_dry or self._constraint is not None

    def begin(self, cached: int, least: float) -> Iterator[Step]:
        """Make the steps that need no logits, given how much of the prompt was in the cache."""
        assert self._prompt_info
        self.has_begun, self._prompt_info = True, replace(self._prompt_info, cached=cached)
        if not self.scoring and self._max_tokens:
            yield from self._forced()
            if self._generated:  # What follows a prompt's last words elsewhere is seldom a reply.
                self._guess(least)

    def advance(self, entry: BatchEntry, rows: Logits, least: float) -> Iterator[Step]:
        """Sample from the logits of a pass, for as long as the samples bear out its draft.

        Args:
            least: The chance from which a guess is worth making for the next pass.
        """
        _, position, fed, _, skipped = entry
        tokens, end = self.tokens, position + len(fed)
        known = length = len(tokens)
        if self.scoring:
            self._read(rows, position)
        while length <= end and (
            length == known or tokens[known:] == fed[known - position : length - position]
        ):
            row = length - end - 1  # Counted from the last.
            if skipped:
                if (index := len(fed) + row) in skipped:
                    break
                row += sum(each > index for each in skipped)
            yield from self._sample(rows[row, : self._size])
            if self.done:
                break
            length = len(tokens)
        if self.done:
            self._close()
            return
        self._open_fast_path()
        if self._drafter and not self.scoring:
            if self.draft:
                self._drafter.learn(self.draft, tokens[known:])
            self._guess(least)

    def advance_plainly(self, rows: Logits, least: float) -> list[Step] | None:
        """The fast path for one row, which is never slow. With None, `advance` has to follow."""
        tokens = self.tokens
        if len(tokens) >= self._plain_until or self.draft:
            return None
        if not (binding := self._binding) or rows is not binding.rows:
            logits = rows[0, : self._size]
            binding = self._binding = _Binding(rows, logits, self._sampler.bind(logits))
        self._bias.ban(binding.logits)
        if not binding.draw or (token := binding.draw()) is None:
            return None
        text = self._pieces[token].decode(errors="replace")
        if token in self._special_ids or "\ufffd" in text or self._detokenizer.mid_character:
            steps = self._take(token, None)
            if self.done:
                self._close()
        else:  # What `_take` comes to for whole characters, which leave the detokenizer as it is.
            tokens.append(token)
            self._generated += 1
            if self._sampler.reads_tokens:
                self._sampler.accept(token)
            steps = [Step(text, (token,), (), 1)]
        if self._drafter and len(tokens) >= self._drafter.next_search:
            self._guess(least)
        return steps

    def leave_slot(self) -> None:
        """Let go of the latest logits, which may be a view of a whole batch's."""
        self._binding = None

    def _close(self) -> None:
        self._binding = None  # Its draw points into the sampler's chain.
        self._sampler.close()

    def _open_fast_path(self) -> None:
        """Open it once `_take` would have only one thing to do with a token: make its step.

        That is never so for the first token, which brings the `PromptInfo`, or for the last.
        """
        is_held = self._constraint or self._owed or self._generated < self._min_tokens
        if self._is_plain and self._generated and not is_held:
            longest = len(self.tokens) + self._max_tokens - self._generated
            self._plain_until = min(longest, self._context) - 1

    def _guess(self, least: float) -> None:
        if self._drafter and not (self.done or self._owed):
            size = min(MAX_DRAFT_TOKENS, self._max_tokens - self._generated - 1)
            self.draft = self._drafter.draft(self.tokens, self._constraint, size, least)

    def _read(self, rows: Logits, position: int) -> None:
        """Score the prompt, from the logits that follow its tokens from `position` on."""
        del self._scores[position + 1 :]  # A job that was preempted reads its prompt again.
        for row, token in zip(rows, self.tokens[position + 1 :], strict=False):
            scores = log_softmax(row[: self._size])
            self._scores.append(self._score(token, self._pieces[token], scores))

    def _sample(self, logits: Logits) -> list[Step]:
        """Sample the next token, and add any that the grammar then forces."""
        self.scoring = False
        constraint = self._constraint
        if constraint and constraint.finished:
            return [self._finish(Step(), "stop")]
        if not self._max_tokens:
            return [self._finish(Step(), "length")]
        scores = None if self._request.alternatives is None else log_softmax(logits)
        self._bias.apply(logits)
        if self._steering:
            self._steering.apply(logits, self.tokens)
        if self._detour:
            self._detour.apply(logits)
        if self._generated < self._min_tokens:
            logits[self._too_early] = -np.inf
        if constraint:
            constraint.mask(logits)
        if (token := self._sampler.pick(logits, masked=constraint is not None)) is None:
            if constraint and constraint.complete:
                return [self._finish(Step(), "stop")]
            raise RequestError("no token is left: logit_bias and the grammar rule them all out")
        steps = self._take(token, scores)
        return steps + self._forced() if constraint else steps

    def _heal(self, model: Model, covering: int) -> None:
        """Take back the end of the prefix, unless the request would not let it be spelt again."""
        kept, owed = model.compiler.heal(self.tokens, covering)
        if (self._stop_ids | self._bias.banned).isdisjoint(self.tokens[len(kept) :]):
            self.tokens, self._owed = kept, owed

    def _constrain(self, model: Model, memo: Memo) -> Constraint | None:
        request, owed = self._request, self._owed
        grammar = request.grammar
        start = request.prefix[request.grammar_from :].encode() if grammar else b""
        constrain = partial(model.compiler.constrain, grammar, start=start, owed=owed)
        if request.generated and start:  # No other choice has written the same.
            return constrain()
        shared = memo.once((grammar, start, owed), constrain)
        return shared and shared.copy()

    def _forced(self) -> list[Step]:
        """Tokens that the grammar leaves no choice about. They all go into the next pass."""
        steps: list[Step] = []
        if self._constraint and not self.done and self.fast_forwards:
            for token in self._constraint.forced():
                steps += self._take(token, None)
                if self.done:
                    break
        return steps

    def _take(self, token: int, scores: Logits | None) -> list[Step]:
        piece, healed = self._pieces[token], len(self._owed)
        is_new = not self._owed or len(piece) > len(self._owed)
        ending = is_new and (token in self._end_ids or token in self._stop_ids)
        self.tokens.append(token)
        self._sampler.accept(token)
        self._bias.accept(token)
        if self._detour:
            self._detour.accept(piece)
        finished = ending
        if not ending and (constraint := self._constraint):
            constraint.accept(token)
            finished = constraint.finished
            if not constraint.active:  # It was only for the healing.
                self._constraint = None

        if self._owed:  # The end of the prefix is being spelt again, and is not output.
            piece, self._owed = piece[len(self._owed) :], self._owed[len(piece) :]
            if not piece and finished:
                return [self._finish(Step(), "stop")]
            if not piece and len(self.tokens) < self._context:
                return []
        self._generated += 1
        if token in self._stop_ids:
            shown = self._request.params.get("include_stop_str_in_output", False)
        else:
            shown = token not in self._hidden
        step = Step("", (), (), 1)
        step.is_end_token = ending and token not in self._stop_ids
        if shown or not ending:
            step.text = self._detokenizer.feed(token, healed) if shown else ""
            step.token_ids, step.mid_character = (token,), self._detokenizer.mid_character
            if scores is not None:
                step.logprobs = (self._score(token, piece if shown else b"", scores),)
        if finished:
            self._finish(step, "stop")
        elif self._generated >= self._max_tokens or len(self.tokens) >= self._context:
            self._finish(step, "length")
        return [self._with_prompt_info(step) if self._prompt_info else step]

    def _finish(self, step: Step, reason: FinishReason) -> Step:
        # Half a character at the very end is left out, rather than shown as U+FFFD.
        self.done = True
        step.finish = reason
        return self._with_prompt_info(step)

    def _with_prompt_info(self, step: Step) -> Step:
        if self._prompt_info:
            step.prompt_info, self._prompt_info = (
                replace(self._prompt_info, logprobs=self._scores),
                None,
            )
        return step

    def _echo(self, model: Model, memo: Memo, prompt: list[int]) -> None:
        assert self._prompt_info
        if not isinstance(self._request.prompt, str):
            text = memo.once(
                "echo", lambda: model.tokenizer.decode(prompt).decode(errors="replace")
            )
            self._prompt_info = replace(self._prompt_info, text=text)
        if self.scoring:
            first = self._pieces[self.tokens[0]]
            self._scores.append(Logprob(label(first), first, None, self.tokens[0]))

    def _score(self, token: int, piece: bytes, row: Logits) -> Logprob:
        return score(token, piece, row, self._request.alternatives or 0, self._pieces)
