"""Trackers: the state of one rule in one reply. Here are those of the rules that hold no others."""

from __future__ import annotations

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, Protocol, TypeAlias

from stopwhen.rules.ban import Ban
from stopwhen.rules.base import Check, Search, TokenRule
from stopwhen.rules.limits import MAX_LOOKBEHIND
from stopwhen.rules.loop import Loop
from stopwhen.rules.loop.raw import RawTextMatcher
from stopwhen.rules.matcher import FinishReason, Match, Matcher
from stopwhen.rules.options import Resolved
from stopwhen.rules.output import Output
from stopwhen.rules.regex import Regex, Unfinished
from stopwhen.rules.watching.buffer import Buffer


class Hit(NamedTuple):
    """A settled match. Hits sort by who wins: settled first, then earlier, then given first.

    Attributes:
        settled: How much of the buffer it took to be sure. The end of a part counts as one more.
        cut: Where the reply ends if the match is dropped.
        protected: Whether it ends in the forced start, `min_tokens` or an inserted text.
        horizon: Where the text that the rule could see begins.
        writer: The number of the rule that has to start afresh, if it writes at this hit.
        passed: Where the text ends that every validator has passed.
    """

    settled: int
    start: int
    order: int
    end: int
    cut: int
    protected: bool
    leaf: Resolved
    finish_reason: FinishReason = "stop"
    horizon: int = 0
    writer: int | None = None
    passed: int = sys.maxsize

    @property
    def text_end(self) -> int:
        """Where the text ends if this stops the reply."""
        return self.end if self.leaf.keep else min(self.cut, self.passed)


class Question(NamedTuple):
    """A function or expression that is due. Whoever drives the trackers gets the answer.

    It sorts among hits, so that a function is not called once an earlier match has won. With no
    `asker`, a search has more to read, and only asks whether other work should have a turn first.
    """

    settled: int
    start: int
    order: int
    asker: CheckTracker | None


class Task(NamedTuple):
    """What a tracker is started to do.

    Attributes:
        resumes: For each rule that has written, the position from which it reads again, with its
            buffer's `base`. One that rests never does.
        origin: Where the text begins for a function, and for a pattern's `^`.
        position: Where to start looking for a match.
        strict: Whether to pass over protected matches. Those can advance `&` and `.then`.
        decisive: Whether its hit might end the reply, so that its match might be cut.
    """

    buffer: Buffer
    resumes: Mapping[int, float]
    origin: int = 0
    position: int = 0
    strict: bool = True
    decisive: bool = True

    def on(self, buffer: Buffer) -> Task:
        """The same task, at the beginning of another part."""
        return self._replace(buffer=buffer, origin=0, position=0)


class Tracker(Protocol):
    """The search for one hit of one rule."""

    #: How many of the last characters read might yet be cut.
    held: int

    def advance(self) -> Hit | Question | None:
        """Read what is new on the buffer. Once all is read, it says the same each time."""

    def enter(self, buffer: Buffer) -> None:
        """Go on in the next part of the reply."""


#: A compiled rule: all that can be worked out before any text arrives.
TrackerFactory: TypeAlias = Callable[[Task], Tracker]


class SearchTracker:
    """Feeds a matcher from the buffer, and starts another after a match that has to be skipped."""

    def __init__(self, rule: Search, leaf: Resolved, task: Task) -> None:
        self._rule = rule
        self._leaf = leaf
        self._strict = task.strict
        self._cutting = task.decisive and leaf.cuts
        self.validates = leaf.rejects and rule.settles_when_cut and not isinstance(rule, Loop)
        self._hit: Hit | None = None
        self._horizon = 0 if rule.looks_back else task.origin
        self._begin(task.buffer, task.position)

    def _begin(self, buffer: Buffer, position: int) -> None:
        self.held = 0
        self._buffer = buffer
        self._base = self._position = position
        self._matcher: Matcher | None = None
        self._marks = [(position, position)]  # A length, and where a match could begin by then.
        if self._leaf.reads(buffer.part):
            buffer.budget.charge(buffer.length - position if position else buffer.forced)
            before = buffer.read(max(self._horizon, position - MAX_LOOKBEHIND), position)
            self._matcher = self._new_matcher(before, at_start=not position)

    def _new_matcher(self, before: str, *, at_start: bool) -> Matcher:
        rule, buffer = self._rule, self._buffer
        if isinstance(rule, Regex):
            return rule.matcher(before, self._cutting, buffer.budget.regex_work)
        if not isinstance(rule, Loop):
            return rule.matcher(before, self._cutting)
        for_part = partial(rule.matcher, before, self._cutting)
        if buffer.part == "answer" and at_start:
            return RawTextMatcher(for_part, buffer.place)
        return for_part(buffer.part == "reasoning")

    def enter(self, buffer: Buffer) -> None:
        self._horizon = 0
        self._begin(buffer, 0)

    def advance(self) -> Hit | Question | None:
        buffer = self._buffer
        while matcher := self._matcher:
            position, self._position = self._position, buffer.length
            text = (
                buffer.latest
                if position == buffer.previous
                else buffer.read(position, buffer.length)
            )
            try:
                match = matcher.feed(text) if text else None
            except Unfinished as rest:
                self._position -= rest.unread
                return Question(-1, -1, self._leaf.order, None)
            if match:
                self._settle(match, self._base + match.settled)
            elif not buffer.closed:
                self.held = matcher.held
                return None
            elif (buffer.closed != "cut" or self._rule.settles_when_cut) and (
                match := matcher.finish()
            ):
                self._settle(match, buffer.length + 1)
            else:
                self.held = self.held if buffer.withholds(self._leaf) else 0
                self._matcher = None
        return self._hit

    def mark(self) -> None:
        """Note how much of the text `conclude` need not read again, if the rule can skip any."""
        if self._matcher and self._cutting and isinstance(self._rule, Regex | Ban):
            self._marks.append((self._position, self._position - self.held))

    def conclude(self, stop: Hit) -> Hit | None:
        """A match in the text as another rule's stop would leave it, such as a word at its end."""
        buffer, leaf, marks = self._buffer, self._leaf, self._marks
        _, base = marks[max(0, bisect_left(marks, (stop.text_end,)) - 1)]
        if not (leaf.reads(buffer.part) and base < stop.text_end):
            return None
        before = buffer.read(max(self._horizon, base - MAX_LOOKBEHIND), base)
        matcher = self._rule.matcher(before, True)
        match = matcher.feed(buffer.read(base, stop.text_end)) or matcher.finish()
        if match is None or buffer.protects(base + match.end, leaf):
            return None
        return self._hit_of(match, base, stop.settled, protected=False)

    def _settle(self, match: Match, settled: int) -> None:
        end = self._base + match.end
        protected = self._buffer.protects(end, self._leaf)
        if protected and self._strict:
            self._begin(self._buffer, end)
        else:
            self._matcher = None
            self._hit = self._hit_of(match, self._base, settled, protected=protected)

    def _hit_of(self, match: Match, base: int, settled: int, *, protected: bool) -> Hit:
        start, end, leaf = base + match.start, base + match.end, self._leaf
        cut = start if match.cut is None else base + match.cut
        reason = match.finish_reason
        return Hit(settled, start, leaf.order, end, cut, protected, leaf, reason, self._horizon)


class TokenTracker:
    """Hands a token rule each token, once all the text of its piece can be read."""

    held = 0

    def __init__(self, rule: TokenRule, leaf: Resolved, task: Task) -> None:
        self._rule = rule
        self._leaf = leaf
        self._strict = task.strict
        self._hit: Hit | None = None
        self._begin(task.buffer, task.position)

    def _begin(self, buffer: Buffer, position: int) -> None:
        self._buffer = buffer
        self._push = self._rule.reader()
        self._next = bisect_right(buffer.token_ends, position) if position else 0

    def enter(self, buffer: Buffer) -> None:
        self._begin(buffer, 0)

    def advance(self) -> Hit | None:
        buffer, leaf = self._buffer, self._leaf
        if buffer.length < buffer.total or not leaf.reads(buffer.part):
            return self._hit
        while not self._hit and self._next < len(buffer.token_ends):
            index, self._next = self._next, self._next + 1
            end = buffer.token_ends[index]
            has_id = index < len(buffer.token_ids)
            size = self._push(
                buffer.token_ids[index] if has_id else buffer.read(self._start(index), end)
            )
            if size and not (buffer.protecting and self._strict):
                start = self._start(self._next - size)
                self._hit = Hit(end, start, leaf.order, end, end, buffer.protecting, leaf, "length")
        return self._hit

    def _start(self, index: int) -> int:
        return self._buffer.token_ends[index - 1] if index > 0 else self._buffer.forced


class EndTracker:
    """Fires when the model itself ends a part."""

    held = 0

    def __init__(self, leaf: Resolved, task: Task) -> None:
        self._leaf = leaf
        self._buffer = task.buffer

    def enter(self, buffer: Buffer) -> None:
        self._buffer = buffer

    def advance(self) -> Hit | None:
        buffer, leaf = self._buffer, self._leaf
        if buffer.closed != "end" or not leaf.reads(buffer.part):
            return None
        end = buffer.length - buffer.eos
        return Hit(buffer.length + 1, end, leaf.order, end, end, False, leaf)


class CheckTracker:
    """Says when a check is due and what to show it. The caller makes the call, as it may block.

    Attributes:
        concluding: Whether the open question is about the text that a stop would leave.
    """

    def __init__(self, rule: Check, leaf: Resolved, task: Task) -> None:
        tests = task.buffer.budget.tests
        self.rule = rule
        self.test = tests.get(leaf.order) or tests.setdefault(leaf.order, rule.test())
        self.validates = rule.rejects
        self._leaf = leaf
        self._interval = rule.interval
        self._strict = task.strict
        self._cutting = task.decisive and leaf.cuts
        self._found: Hit | Question | None = None
        self._begin(task.buffer, task.origin, task.position)

    def _begin(self, buffer: Buffer, origin: int, position: int) -> None:
        self.held = 0
        self._buffer = buffer
        self._reading = self._leaf.reads(buffer.part)
        self._origin = origin
        self._text = ""
        self._first_token = bisect_right(buffer.token_ends, origin) if origin else 0
        self._tokens_checked = bisect_right(buffer.token_ends, position)
        # A line is shown whole, even if the forced start began it.
        self._checked = position if self._interval == "line" else max(position, buffer.forced)
        self._scanned = self._end = position
        self._asked = self.concluding = False

    def enter(self, buffer: Buffer) -> None:
        self._begin(buffer, 0, 0)

    def advance(self) -> Hit | Question | None:
        while self._reading and not self._found:
            settled = self._next_due()
            if settled is None:
                self.held = max(0, self._buffer.length - self._checked) if self._cutting else 0
                return None
            self._end = min(settled, self._buffer.length)
            # A validator is asked about the whole part in the end, whoever wrote its last lines,
            # and only once no other rule has anything to add.
            is_last_word = self.rule.rejects and settled > self._buffer.length
            self._end -= self._buffer.eos if is_last_word else 0
            if is_last_word or not (self._strict and self._is_protected()):
                rank = sys.maxsize if is_last_word else -1
                self._found = Question(settled, rank, self._leaf.order, self)
            elif not self.rule.rejects:
                self._move_on()
        return self._found

    @property
    def passed(self) -> int:
        """Where the text ends that has been checked, or that it does not read."""
        return self._checked if self._reading else sys.maxsize

    def conclude(self, stop: Hit) -> Hit | Question | None:
        """Ask about the text as another rule's stop would leave it, unless that has passed."""
        if isinstance(self._found, Hit) and self._found.settled <= stop.settled:
            return self._found
        if not self._reading or (self._asked and stop.text_end <= self._checked):
            return None
        self._end, self._text, self.concluding = max(stop.text_end, self._checked), "", True
        self._found = Question(stop.settled, -1, self._leaf.order, self)
        return self._found

    @property
    def subject(self) -> tuple[int, int]:
        """What tells the open question from others: whose it is, and where its text ends."""
        return self._leaf.order, self._end

    def output(self) -> Output:
        """The text and tokens that the open question is about."""
        buffer = self._buffer
        if self.rule.reads_text:
            self._text += buffer.read(self._origin + len(self._text), self._end)
        output = Output(self._text)
        output.delta = buffer.read(self._checked, self._end)
        output.tokens = len(buffer.token_ends) - self._first_token
        output._token_ids, output._logprobs = buffer.token_ids, buffer.logprobs
        output._span = slice(self._first_token, len(buffer.token_ends))
        return output

    def answer(self, stop: bool) -> None:
        """Close the open question."""
        assert self._found
        self._asked, self.concluding = True, False
        if not stop:
            self._move_on()
            return
        start, leaf = self._checked, self._leaf
        protected = self._is_protected()
        self._found = Hit(self._found.settled, start, leaf.order, self._end, start, protected, leaf)

    def _next_due(self) -> int | None:
        """The position at which the next question is settled, if one is due."""
        buffer = self._buffer
        unchecked = buffer.length > self._checked
        if self._interval == "line":
            newline = buffer.read(self._scanned, buffer.length).find("\n")
            self._scanned = buffer.length if newline < 0 else self._scanned + newline + 1
            if newline >= 0:
                return self._scanned
        elif self._interval != "end" and buffer.length == buffer.total:
            new_tokens = len(buffer.token_ends) - self._tokens_checked
            if new_tokens >= self._interval or (unchecked and self._interval == 1):
                return buffer.length
        if self.rule.rejects and buffer.closed == "end":  # Even an empty answer has to pass.
            unchecked = buffer.length - buffer.eos > self._checked or not self._asked
        return buffer.length + 1 if buffer.closed and unchecked else None

    def _is_protected(self) -> bool:
        # A token without text ends where the one before it does, so position alone cannot tell.
        buffer, leaf = self._buffer, self._leaf
        if buffer.protecting and leaf.action == "stop" and not leaf.is_operators:
            return True
        return self._checked < self._end and buffer.protects(self._end, leaf)

    def _move_on(self) -> None:
        self._found = None
        self._checked = self._end
        self._tokens_checked = len(self._buffer.token_ends)
