"""A rule applied to one reply, with no I/O: text in; queries, safe text and a stop out."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import get_args

from stopwhen.formats import THINK, Kind, Part, Piece, place_after
from stopwhen.rules.base import Rule, can_recover
from stopwhen.rules.matcher import FinishReason
from stopwhen.rules.stopped_by import StoppedBy
from stopwhen.rules.watching.buffer import STRIDE, Budget, Buffer
from stopwhen.rules.watching.queries import PAUSE, Query
from stopwhen.rules.watching.trackers import CheckTracker, Hit, Question, Task
from stopwhen.rules.watching.tree import compile_rule

#: Going back lets other requests run after this many pieces, about a millisecond's reading.
_PIECES_AT_ONCE = 64

#: The part that each kind of piece belongs to, or leads into.
_PARTS: dict[Kind, Part] = {
    "answer": "answer",
    "closer": "answer",
    "reasoning": "reasoning",
    "opener": "reasoning",
    "call": "tool_call",
}


@dataclass(slots=True)
class _Input:
    """A piece that was pushed, and the questions that were answered yes before the next.

    If `part` is set, it is the beginning of that part instead.
    """

    text: str = ""
    token_ids: Sequence[int] | None = ()
    logprobs: Sequence[float] | None = None
    part: Part | None = None
    affirmed: set[tuple[int, int]] = field(default_factory=set)


class Reader:
    """Reads one reply, part by part.

    `read`, `finish` and `rewind` yield queries, which the caller runs; then `take` has the safe
    text. `push`, `advance` and `release` are the same work in single steps, for one part.

    Args:
        rule: What to stop on, or None to let everything through.
        part: The part that the reply begins in.
        start: That part's forced start. Rules read it, but it is the caller's to send.
        min_tokens: How many tokens cannot end the reply.
        prompt: What functions see as `.prompt`.
        returned_start: Whether the offsets in `stopped_by` count `start`.
        offset: Where in the transcript the first piece begins.

    Attributes:
        part: The part that is being read.
        closed: Whether it has ended.
        unsent: For each part, the text that has become safe to send and has not been taken.
        hit: The match that ended the reply.
        stopped_by: Its report; or else that of a match which only the beginning of a call settled,
            and which ended the text ahead of the call but not the reply.
        offset: Where in the transcript the pieces that were read end.
        answer_start: Where in the transcript the first piece of the answer began.
        source: What functions see as `.source`.
    """

    def __init__(
        self,
        rule: Rule | None,
        *,
        part: Part = "answer",
        start: str = "",
        min_tokens: int = 0,
        prompt: str = "",
        returned_start: bool = True,
        offset: int = 0,
    ) -> None:
        self.offset = self._text_end = offset
        self.answer_start = offset - len(start) if start and part == "answer" else None
        self._factory = compile_rule(rule)
        # Markup ahead of the start shows that the reply is split, and has left the prompt behind.
        place = place_after(prompt, THINK) if offset <= len(start) else "opening"
        self._first = (part, start, place, min_tokens)
        self._prompt = prompt
        self._returned_start = returned_start
        self._began = time.monotonic()
        self.unsent = dict.fromkeys(get_args(Part), "")
        # Matchers cannot unread, so going back means reading again what is kept.
        self._inputs = [_Input()] if can_recover(rule) else None
        self._replaying: set[tuple[int, int]] | None = None
        self._rewinds = 0
        self.source: object = None
        self._reset()

    def _reset(self) -> None:
        part, start, place, self._tokens_to_protect = self._first
        self.hit: Hit | None = None
        self.stopped_by: StoppedBy | None = None
        self._returned = dict.fromkeys(get_args(Part), 0)
        self._open(Buffer(part, start, Budget(), place))
        self._tracker = self._factory(Task(self._buffer))

    def _open(self, buffer: Buffer) -> None:
        self._buffer = buffer
        self.part = buffer.part
        self._released = buffer.forced
        self.closed = False
        self._shift = self._returned[buffer.part] - (0 if self._returned_start else buffer.forced)

    @property
    def finish_reason(self) -> FinishReason | None:
        """`stop`, or `length` for a loop, once a rule has fired."""
        return self.hit.finish_reason if self.hit else None

    @property
    def held(self) -> int:
        """How many characters have been read and not released. After a stop, they are cut."""
        return self._buffer.total - self._released

    @property
    def safe_offset(self) -> int:
        """Where in the transcript the text ends that can no longer be cut."""
        held = self._buffer.total - self._released
        return self._text_end - held if held and self.part != "tool_call" else self.offset

    @property
    def can_retry(self) -> bool:
        """Whether the stop is a match with retries left. Either `rewind`, or `finish`."""
        return bool(self.hit and self.hit.retries > self._rewinds and self.part != "tool_call")

    def read(
        self,
        pieces: Sequence[Piece],
        token_ids: Sequence[int] | None = None,
        logprobs: Sequence[float] | None = None,
    ) -> Iterator[Query]:
        """Read the pieces that one step has settled, as far as the first stop.

        The step is one token, unless `token_ids` says otherwise. Its tokens are counted with its
        first stretch of text, or alone if it has none.
        """
        for kind, text, calls in pieces:
            if kind == "closer" and not any(each.kind in ("answer", "call") for each in pieces):
                yield from self.read((), token_ids, logprobs)  # It is a token of the thinking.
                token_ids, logprobs = (), None
            part = _PARTS.get(kind)
            if part and (part != self.part or self.closed):
                yield from self._enter(part)
            if self.hit:
                return
            if kind == "answer" and self.answer_start is None:
                self.answer_start = self.offset
            self.offset += len(text)
            if kind == "call":  # Rules may read its arguments, but cannot hold or cut them.
                text = "".join(call.arguments for call in calls)
            elif kind != part:
                continue
            self._text_end = self.offset
            self.push(text, token_ids, logprobs)
            token_ids, logprobs = (), None
            while query := self.advance():
                yield query
            self._collect()
        if token_ids != () and not (self.hit or self.closed):
            self.push("", token_ids, logprobs)
            yield from iter(self.advance, None)
            self._collect()

    def finish(self) -> Iterator[Query]:
        """End the present part, which may settle a match. A stop that could be retried stands."""
        if self.hit:
            self.unsent[self.part] += self.release()
        elif not self.closed:
            self.close()
            yield from iter(self.advance, None)
            self._collect()

    def take(self, part: Part) -> str:
        """Hand over the text of a part that has become safe to send."""
        text, self.unsent[part] = self.unsent[part], ""
        return text

    def discardable(self) -> str:
        """The text that `rewind` would discard."""
        assert self.hit
        return self._buffer.read(max(self.hit.cut, self._released), self._buffer.total)

    def rewind(self) -> Iterator[Query]:
        """Undo a stop that can be retried, and discard the text from its cut onward.

        Every rule is put back in the state that it had at the cut. No function is called again.
        If this is abandoned half way, the stop stands.
        """
        if not (self.hit and self._inputs and self.can_retry):
            raise RuntimeError("there is no recoverable stop to rewind")
        discarded = self.discardable()
        inputs = _shortened(self._inputs, len(discarded))
        fresh = copy(self)
        fresh._inputs = None
        fresh._reset()
        for number, (previous, each) in enumerate(pairwise(inputs), 1):
            if each.part:
                fresh.close()
                fresh._replay(previous)
                fresh._begin(each.part)
            else:
                fresh.push(each.text, each.token_ids, each.logprobs)
                fresh._replay(each)
            if number % _PIECES_AT_ONCE == 0:
                yield PAUSE
        fresh._inputs, fresh._released, fresh._rewinds = inputs, self._released, self._rewinds + 1
        fresh.offset = fresh._text_end = self._text_end - len(discarded)
        vars(self).update(vars(fresh))

    def push(
        self, text: str, token_ids: Sequence[int] | None, logprobs: Sequence[float] | None
    ) -> None:
        """Add text to the present part. It is one token, unless `token_ids` says otherwise."""
        buffer = self._buffer
        size = buffer.io.write(text)
        total = buffer.total + size
        buffer.budget.regex_work.arrive(total - buffer.length)  # With the forced start, at first.
        if size <= STRIDE and buffer.length == buffer.total:
            buffer.previous, buffer.length, buffer.latest = buffer.length, total, text
        buffer.total = total
        if token_ids is None:
            tokens = 1
            buffer.token_ends.append(total)
        else:
            tokens = len(token_ids)
            buffer.token_ends += [total] * tokens
            buffer.token_ids += token_ids
        if logprobs:
            buffer.logprobs += logprobs
        if self._tokens_to_protect or buffer.protecting:
            buffer.protecting = self._tokens_to_protect >= max(tokens, 1)
            self._tokens_to_protect = max(0, self._tokens_to_protect - tokens)
            if buffer.protecting:
                buffer.protected = total
        if self._inputs:
            ids = None if token_ids is None else tuple(token_ids)
            self._inputs.append(_Input(text, ids, tuple(logprobs or ())))

    def close(self) -> None:
        """Mark the end of the present part."""
        self.closed = True
        self._buffer.budget.regex_work.arrive(self._buffer.total - self._buffer.length)

    def advance(self) -> Query | None:
        """Read on, until all is read, a rule fires or a function or an expression is due."""
        buffer = self._buffer
        while (found := self._tracker.advance()) is None:
            if buffer.length < buffer.total:
                buffer.reveal()
            elif self.closed and not buffer.closed:
                buffer.closed = True
            else:
                return None
        if isinstance(found, Question):
            return self._query(found.asker)
        self.hit, self.stopped_by = found, self._report(found)
        return None

    def release(self) -> str:
        """The text of the present part that has become safe to send."""
        buffer, start = self._buffer, self._released
        if self.hit:
            end = self.hit.end if self.hit.leaf.keep else self.hit.cut
        else:
            end = buffer.length if buffer.closed else buffer.length - self._tracker.held
        if end <= start:
            return ""
        self._released = end
        if start >= buffer.previous:
            return buffer.latest[start - buffer.previous : end - buffer.previous]
        return buffer.read(start, end)

    def text(self) -> str:
        """All of the present part, as it would be returned with no cut."""
        buffer = self._buffer
        return buffer.read(0 if self._returned_start else buffer.forced, buffer.total)

    def _collect(self) -> None:
        # Text before the cut may belong to another rule's match once the reply has gone back.
        if not (self.hit and self.can_retry):
            self.unsent[self.part] += self.release()

    def _enter(self, part: Part) -> Iterator[Query]:
        if not self.hit:
            yield from self.finish()
            if not self.hit or part == "tool_call":
                self._begin(part)

    def _begin(self, part: Part) -> None:
        self._returned[self.part] = self._shift + self._buffer.total
        self._open(Buffer(part, "", self._buffer.budget))
        if self.hit:  # A call is spared, and the rules start afresh.
            self.hit, self._tracker = None, self._factory(Task(self._buffer))
        else:
            self._tracker.enter(self._buffer)
        if self._inputs:
            self._inputs.append(_Input(part=part))

    def _query(self, check: CheckTracker) -> Query:
        if (known := self._replaying) is not None:
            return Query(lambda: check.subject in known, lambda: False, check.answer)
        output = check.output()
        output.prompt, output.source = self._prompt, self.source
        output.seconds = time.monotonic() - self._began

        def answer(verdict: bool) -> None:
            if verdict and self._inputs:  # It may have advanced `&`, `.then` or a count.
                self._inputs[-1].affirmed.add(check.subject)
            check.answer(verdict)

        return Query(partial(check.test, output), partial(check.rule.may_block, output), answer)

    def _replay(self, given: _Input) -> None:
        self._replaying = given.affirmed
        while query := self.advance():
            query.run()
        self._replaying = None

    def _report(self, hit: Hit) -> StoppedBy:
        buffer, rule = self._buffer, hit.leaf.rule
        seen = buffer.read(hit.horizon, buffer.length)
        return StoppedBy(
            rule=rule.type,
            match=buffer.read(hit.start, hit.end),
            start=max(hit.start + self._shift, self._returned[buffer.part]),
            end=hit.end + self._shift,
            scope=buffer.part,
            groups=rule.groups(seen, hit.start - hit.horizon, hit.end - hit.horizon),
            name=hit.leaf.name,
        )


def _shortened(inputs: list[_Input], characters: int) -> list[_Input]:
    kept = inputs.copy()
    while characters > 0:
        last = kept.pop()
        characters -= len(last.text)
        if characters < 0:  # What is left of a token that the cut splits is no longer a token.
            kept.append(_Input(last.text[:-characters], affirmed=last.affirmed))
    # Tokens with no text of their own began the first character that was dropped.
    while len(kept) > 1 and not (kept[-1].text or kept[-1].part):
        kept.pop()
    return kept
