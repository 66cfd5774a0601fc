"""A rule applied to one reply, with no I/O: text in; queries, safe text and a stop out."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from time import perf_counter
from typing import get_args

from stopwhen.formats import THINK, Kind, Part, Piece, place_after
from stopwhen.rules.base import ActionName, Rule
from stopwhen.rules.limits import MAX_ACTIONS, MAX_INSERTED_LENGTH
from stopwhen.rules.matcher import FinishReason
from stopwhen.rules.options import Resolved
from stopwhen.rules.require import Require
from stopwhen.rules.stopped_by import StoppedBy
from stopwhen.rules.watching.buffer import STRIDE, Budget, Buffer, Ending
from stopwhen.rules.watching.forking import fork
from stopwhen.rules.watching.history import History, Input, Snapshot
from stopwhen.rules.watching.pacer import SLICE, Pacer
from stopwhen.rules.watching.queries import READ_ON, Query
from stopwhen.rules.watching.trackers import CheckTracker, Hit, Question, Task, Tracker
from stopwhen.rules.watching.tree import AnyTracker, Compiled, compile_rule

#: The part that each kind of piece belongs to, or leads into.
_PARTS: dict[Kind, Part] = {
    "answer": "answer",
    "closer": "answer",
    "reasoning": "reasoning",
    "opener": "reasoning",
    "call": "tool_call",
}


class Reader:
    """Reads one reply, part by part.

    `read`, `finish`, `rewind` and `insert` yield queries, which the caller runs; then `take` has
    the safe text. `push`, `advance` and `release` are the same work in single steps, for one part.

    Args:
        rule: What to stop on, or None to let everything through. If compiled, it has `operators`.
        operators: The operator's rule, which comes first and whose match is never shown.
        part: The part that the reply begins in.
        start: That part's forced start. Rules read it, but it is the caller's to send.
        min_tokens: How many tokens cannot end the reply.
        prompt: What functions see as `.prompt`.
        returned_start: Whether the offsets in `stopped_by` count `start`.
        offset: Where in the transcript the first piece begins.
        can_act: Whether the reply could be continued from here. If not, rules can only stop it.
        pacer: One that the readers of a request share. With it, `begin` has to be run first.

    Attributes:
        part: The part that is being read.
        closed: Why it has ended, if it has.
        unsent: For each part, the text that has become safe to send and has not been taken.
        hit: The match that has fired. Unless its action is taken, it ends the reply.
        stopped_by: Its report; or else that of a match which only the beginning of a call settled,
            and which ended the text ahead of the call but not the reply.
        dropped: Where in the transcript the text lies that such a match has cut.
        offset: Where in the transcript the pieces that were read end.
        text_end: Where the last of them ends that was text of the present part.
        answer_start: Where in the transcript the first piece of the answer began.
        source: What functions see as `.source`.
    """

    def __init__(
        self,
        rule: Rule | Compiled | None,
        *,
        operators: Rule | None = None,
        part: Part = "answer",
        start: str = "",
        min_tokens: int = 0,
        prompt: str = "",
        returned_start: bool = True,
        offset: int = 0,
        can_act: Callable[[], bool] = lambda: True,
        pacer: Pacer | None = None,
    ) -> None:
        self.offset = self.text_end = offset
        self._text_start = offset  # From here to `text_end` there is no markup.
        self.answer_start = offset - len(start) if start and part == "answer" else None
        compiled = rule if isinstance(rule, Compiled) else compile_rule(rule, operators)
        self._factory, _, acts, self._guarded = compiled
        self._can_act = can_act
        self._pacer = pacer or Pacer()
        self._prompt = prompt
        self._returned_start = returned_start
        self._began = perf_counter()
        self.unsent = dict.fromkeys(get_args(Part), "")
        self._history = History((part, start, "opening", min_tokens)) if acts else None
        self._taken: Counter[int] = Counter()  # The actions of each account.
        self._inserted = 0  # Characters, kept or not.
        self._resumes: dict[int, float] = {}
        self.dropped: tuple[int, int] | None = None
        self.source: object = None
        self.hit: Hit | None = None
        self.stopped_by: StoppedBy | None = None
        self._before_call: StoppedBy | None = None  # What `stopped_by` was as a call began.
        self._tokens_to_protect = min_tokens
        self._returned = dict.fromkeys(get_args(Part), 0)
        self._open(Buffer(part, start, Budget()))
        self._tracker: Tracker = AnyTracker([])
        if not pacer:
            self._start_rules()

    def begin(self) -> Iterator[Query]:
        """Start the rules, in a turn of their own if those of other choices have taken long."""
        while self._pacer.spent > SLICE:
            yield self._pacer.pause()
        began = perf_counter()
        self._start_rules()
        self._pacer.spent += perf_counter() - began

    def _start_rules(self) -> None:
        buffer = self._buffer
        # Markup ahead of the start shows that the reply is split, and has left the prompt behind.
        if self.offset <= buffer.forced:
            buffer.place = place_after(self._prompt, THINK)
        if history := self._history:
            part, start, _, _ = history.first
            history.first = (part, start, buffer.place, self._tokens_to_protect)
        self._tracker = self._factory(Task(buffer, self._resumes))

    def _open(self, buffer: Buffer) -> None:
        self._buffer = buffer
        self.part = buffer.part
        self._released = buffer.forced
        self.closed: Ending | None = None
        self._shift = self._returned[buffer.part] - (0 if self._returned_start else buffer.forced)

    @property
    def finish_reason(self) -> FinishReason | None:
        """Once a rule has fired: `stop`, or `length` for a loop or an action not taken."""
        if self.hit is None:
            return None
        return self.hit.finish_reason if self.hit.leaf.action == "stop" else "length"

    @property
    def held(self) -> int:
        """How many characters have been read and not released. After a stop, they are cut."""
        return self._buffer.total - self._released

    @property
    def safe_offset(self) -> int:
        """Where in the transcript the text ends that can no longer be cut."""
        held = self._buffer.total - self._released
        return self.text_end - held if held and self.part != "tool_call" else self.offset

    @property
    def action(self) -> ActionName:
        """What is to be done about the hit. For any but `stop`, either `rewind` or `finish`."""
        assert self.hit
        return self._action_for(self.hit.leaf)

    @property
    def length(self) -> int:
        """How long the text of the present part is, in the offsets of `stopped_by`."""
        return self._shift + self._buffer.total

    def offset_of(self, position: int) -> int:
        """Where in the transcript a position of the hit is."""
        return self.text_end - (self._buffer.total - position)

    def way_back(self, offset: int) -> int:
        """The first offset, from this one on, that the reply can go back to.

        That is not in text which has been taken, nor in a forced start, markup or inserted text.
        """
        buffer = self._buffer
        taken = self._released - len(self.unsent[self.part])
        position = max(buffer.total - (self.text_end - offset), taken, buffer.forced)
        position = min(buffer.past_inserts(position), buffer.total)
        return max(self.offset_of(position), self._text_start)

    def released_after(self, offset: int) -> int:
        """How many of the last characters in `unsent` come after an offset in the transcript."""
        return max(0, self.offset_of(self._released) - max(offset, self._text_start))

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
                yield from self._enter(part, "end" if kind == "closer" and text else "interrupted")
            if self.hit:
                return
            if kind == "answer" and self.answer_start is None:
                self.answer_start = self.offset
            if kind == part and self.text_end != self.offset:
                self._text_start = self.offset
            self.offset += len(text)
            if kind == "call":  # Rules may read its arguments, but cannot hold or cut them.
                text = "".join(call.arguments for call in calls)
            elif kind != part:
                if not self._buffer.total:
                    self._text_start = self.text_end = self.offset
                continue
            self.text_end = self.offset
            self.push(text, token_ids, logprobs)
            token_ids, logprobs = (), None
            while query := self.advance():
                yield query
            self._collect()
        if token_ids != () and not (self.hit or self.closed):
            self.push("", token_ids, logprobs)
            yield from self.read_on()

    def pass_through(self, text: str, token_ids: Sequence[int] | None) -> bool:
        """Add text that follows straight on from what has been taken, and say whether all is safe.

        If so, it counts as taken too. If not, `read_on` has to follow.
        """
        buffer, tracker, pacer = self._buffer, self._tracker, self._pacer
        self.text_end = self.offset = self.offset + len(text)
        self.push(text, token_ids, None)
        if buffer.length < buffer.total or pacer.spent > SLICE:
            return False
        began = perf_counter()
        found = tracker.advance()
        pacer.spent += perf_counter() - began
        if found or tracker.held:
            return False
        self._released = buffer.total
        return True

    def read_on(self) -> Iterator[Query]:
        """Read the text that has been added, as far as the first stop."""
        yield from iter(self.advance, None)
        self._collect()

    def finish(self, ending: Ending = "end", eos: str = "") -> Iterator[Query]:
        """End the present part, which may settle a match. One that awaits its action stands.

        Args:
            eos: The text of the EOS token, if that was read last. It is no part of the answer.
        """
        if hit := self.hit:
            self.unsent[self.part] += self.release()
            if hit.leaf.action == "retry":  # Text that it let go by may be a match after a stop.
                self._recall(max(hit.text_end, self._buffer.forced))
        elif not self.closed:
            self._buffer.eos = len(eos)
            self.close(ending)
            yield from iter(self.advance, None)
            self._collect()

    def take(self, part: Part) -> str:
        """Hand over the text of a part that has become safe to send."""
        text, self.unsent[part] = self.unsent[part], ""
        return text

    def rewind(self, offset: int) -> Iterator[Query]:
        """Begin the hit's action: undo it, and discard the text from a `way_back` onward.

        Every rule is left in the state that it had there, and another may fire at once. No function
        is asked the same thing again. If this is abandoned half way, the hit stands.
        """
        hit = self.hit
        assert hit and self._history
        resting = {number: at for number, at in self._resumes.items() if at == math.inf}
        if hit.leaf.writes and hit.writer is not None:
            resting[hit.writer] = math.inf  # Until `insert`.
        fresh = copy(self)
        fresh.hit = None
        if offset == self.text_end and self._only_appends(hit, self._history):
            fresh.stopped_by = self._before_call
            self._resumes.update(resting)  # The trackers have this very dict.
            yield from fresh._read_again(self._history)
        else:
            history, inputs, fresh._resumes = self._history.without(self.text_end - offset, resting)
            fresh._history = history
            if history.snapshots:
                fresh._restore(history.snapshots[-1])
            else:
                yield from fresh._restart(history, judged=self._buffer.base + hit.settled)
            yield from fresh._replay(history, inputs)
        fresh._released = min(self._released, fresh._buffer.total)
        if recalled := self._released - fresh._released:
            self.unsent[self.part] = self.unsent[self.part][:-recalled]
        fresh.offset = fresh.text_end = offset
        if offset == self.answer_start:
            fresh.answer_start = None
        self._taken[hit.leaf.account] += 1
        vars(self).update(vars(fresh))

    def insert(self, text: str, writer: int | None = None) -> Iterator[Query]:
        """Add text that the model did not write, and in which only the operator's rule can fire.

        Args:
            writer: That of the hit that it is for.
        """
        if self.part == "answer" and self.answer_start is None and text:
            self.answer_start = self.offset
        self.text_end = self.offset = self.offset + len(text)
        self._inserted += len(text)
        self._push(Input(text, inserted=True))
        if writer is not None and (history := self._history):
            self._resumes[writer] = position = self._buffer.base + self._buffer.total
            history.writes[len(history.inputs) - 1] = writer, position
        yield from iter(self.advance, None)
        self._collect()

    def push(
        self, text: str, token_ids: Sequence[int] | None, logprobs: Sequence[float] | None
    ) -> None:
        """Add text to the present part. It is one token, unless `token_ids` says otherwise."""
        if history := self._history:
            if history.read >= history.due and not self.hit:
                self._take_snapshot(history)
            history.read += len(text) + 1
            ids = None if token_ids is None else tuple(token_ids)
            history.inputs.append(Input(text, ids, tuple(logprobs or ())))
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

    def close(self, ending: Ending = "end") -> None:
        """Mark the end of the present part."""
        self.closed = ending
        self._buffer.budget.regex_work.arrive(self._buffer.total - self._buffer.length)

    def advance(self) -> Query | None:
        """Read on, until all is read, a rule fires, or a function or a pause is due."""
        buffer, pacer = self._buffer, self._pacer
        while True:
            if pacer.spent > SLICE:
                return pacer.pause()
            began = perf_counter()
            found = self._tracker.advance()
            pacer.spent += perf_counter() - began
            if isinstance(found, Question):
                if found.asker:
                    return self._query(found.asker)
                buffer.budget.regex_work.rest()
            elif found:
                break
            elif buffer.length < buffer.total:
                buffer.reveal()
            elif self.closed and not buffer.closed:
                buffer.closed = self.closed
            else:
                return None
        leaf = found.leaf
        may_stay = not leaf.rejects and (leaf.keep or self._is_spent(leaf))
        if leaf.writes and may_stay and self._action_for(leaf) == "stop":
            assert found.writer is not None
            self._resumes[found.writer] = math.inf  # It cannot write, and so it rests.
            return READ_ON
        self.hit, self.stopped_by = found, self._report(found)
        return None

    def release(self) -> str:
        """The text of the present part that has become safe to send."""
        buffer, start = self._buffer, self._released
        if self.hit:
            end = self.hit.text_end
        else:
            is_over = buffer.closed and not (self._guarded and buffer.closed == "cut")
            end = buffer.length if is_over else buffer.length - self._tracker.held
        if end <= start:
            return ""
        self._released = end
        if start >= buffer.previous:
            return buffer.latest[start - buffer.previous : end - buffer.previous]
        return buffer.read(start, end)

    def text(self, *, whole: bool = False) -> str:
        """The present part, as it would be returned with no cut, or `whole`, with any prefill."""
        buffer = self._buffer
        return buffer.read(0 if whole or self._returned_start else buffer.forced, buffer.total)

    def _push(self, piece: Input) -> None:
        self.push(piece.text, piece.token_ids, piece.logprobs)
        buffer = self._buffer
        if piece.inserted:
            buffer.inserted += ((buffer.total - len(piece.text), buffer.total),)
        if self._history:
            self._history.inputs[-1] = piece

    def _is_spent(self, leaf: Resolved) -> bool:
        if leaf.writes and self._inserted >= MAX_INSERTED_LENGTH:
            return True
        return self._taken[leaf.account] >= leaf.allowance or self._taken.total() >= MAX_ACTIONS

    def _action_for(self, leaf: Resolved) -> ActionName:
        is_misplaced = self.part == "tool_call" or (leaf.action, self.part) == ("answer", "answer")
        may_act = self._can_act() and not (is_misplaced or self._is_spent(leaf))
        return leaf.action if may_act else "stop"

    def _collect(self) -> None:
        # Text before the cut may belong to another rule's match once the reply has gone back.
        if not self.hit or self.action == "stop":
            self.unsent[self.part] += self.release()

    def _recall(self, position: int) -> None:
        """Hold again the text from a position onward, as far as it has not been taken."""
        unsent = self.unsent[self.part]
        if count := min(len(unsent), self.released_after(self.offset_of(position))):
            self.unsent[self.part] = unsent[:-count]
            self._released -= count

    def _enter(self, part: Part, ending: Ending) -> Iterator[Query]:
        if self.hit:
            return
        yield from self.finish(ending)
        if hit := self.hit:
            # A validator is about answers, and would refuse any words that lead up to a call.
            is_cut = self.action == "stop" or isinstance(hit.leaf.rule, Require)
            if part != "tool_call" or hit.leaf.is_operators or not is_cut:
                return
            self.unsent[self.part] += self.release()
            self.dropped = self.safe_offset, self.text_end
        self._begin(part)

    def _begin(self, part: Part) -> None:
        last, ending = self._buffer, self.closed or "end"
        self._returned[self.part] = self._shift + last.total
        self._open(Buffer(part, "", last.budget))
        self._buffer.base = last.base + last.total + 1
        if self.hit:  # A call is spared, and the rules start afresh.
            self._before_call = self.stopped_by
            self.hit, self._tracker = None, self._factory(Task(self._buffer, self._resumes))
        else:
            self._tracker.enter(self._buffer)
        if self._history:
            self._history.inputs.append(Input(part=part, ending=ending))

    def _query(self, check: CheckTracker) -> Query:
        history = self._history
        # A stop that an action has uncovered is new, and so is the text that it would leave.
        is_new = check.concluding and not self.closed
        if history and history.replaying is not None and not is_new:
            check.answer(check.subject in history.replaying)
            return READ_ON
        output = check.output()
        output.prompt, output.source = self._prompt, self.source
        output.seconds = perf_counter() - self._began

        def answer(verdict: bool) -> None:
            if verdict and history:  # It may have advanced `&`, `.then` or a count.
                history.inputs[-1].affirmed |= {check.subject}
                if check.subject[1] <= self._buffer.forced:  # The start is read again by itself.
                    history.inputs[0].affirmed |= {check.subject}
            check.answer(verdict)

        return Query(partial(check.test, output), partial(check.rule.may_block, output), answer)

    # Going back.

    def _only_appends(self, hit: Hit, history: History) -> bool:
        """Whether a rule writes just after the last piece, so the others have nothing to undo.

        They do have if they have read the end of the part, or a token that has no text yet.
        """
        buffer = self._buffer
        is_at_end = hit.end == buffer.length == buffer.total and history.inputs[-1].text != ""
        return hit.leaf.writes and is_at_end and not self.closed

    def _take_snapshot(self, history: History) -> None:
        began, buffer, resumes = perf_counter(), copy(self._buffer), self._resumes.copy()
        tracker = fork(self._tracker, {id(self._buffer): buffer, id(self._resumes): resumes})
        snapshot = Snapshot(
            inputs=len(history.inputs),
            read=history.read,
            buffer=buffer,
            tokens=buffer.tokens,
            tracker=tracker,
            resumes=resumes,
            returned=self._returned.copy(),
            tokens_to_protect=self._tokens_to_protect,
            stopped_by=self.stopped_by,
        )
        history.add(snapshot)
        self._pacer.spent += perf_counter() - began

    def _restore(self, snapshot: Snapshot) -> None:
        began = perf_counter()
        self._returned, self.stopped_by = dict(snapshot.returned), snapshot.stopped_by
        self._tokens_to_protect = snapshot.tokens_to_protect
        self._open(buffer := snapshot.buffer.detached(snapshot.tokens))
        copies = {id(snapshot.buffer): buffer, id(snapshot.resumes): self._resumes}
        self._tracker = fork(snapshot.tracker, copies)
        self._pacer.spent += perf_counter() - began

    def _restart(self, history: History, judged: int) -> Iterator[Query]:
        """Begin again, past the forced start if functions have `judged` the text beyond it."""
        part, start, place, self._tokens_to_protect = history.first
        self._returned, self.stopped_by = dict.fromkeys(get_args(Part), 0), None
        self._open(Buffer(part, start, self._buffer.budget, place))
        self._tracker = self._factory(Task(self._buffer, self._resumes))
        if 0 < len(start) < judged:
            self._buffer.budget.regex_work.arrive(len(start))
            yield from self._read_again(history)

    def _replay(self, history: History, inputs: Sequence[Input]) -> Iterator[Query]:
        for each in inputs:
            if each.part:
                self.close(each.ending)
                yield from self._read_again(history)
                self._begin(each.part)
                history.inputs[-1] = each
            else:
                self._push(each)
                yield from self._read_again(history)

    def _read_again(self, history: History) -> Iterator[Query]:
        """Read on, with the verdicts that functions gave the first time."""
        history.replaying = history.inputs[-1].affirmed
        while query := self.advance():
            if query is not READ_ON:
                yield query
        history.replaying = None

    def _report(self, hit: Hit) -> StoppedBy:
        buffer, rule = self._buffer, hit.leaf.rule
        if hit.leaf.is_operators:
            cut = max(hit.cut + self._shift, self._returned[buffer.part])
            return StoppedBy(rule.type, "", cut, cut, buffer.part, name=hit.leaf.name)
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
