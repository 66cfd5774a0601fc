"""One choice as a state machine with no I/O: steps in; chunks, queries and commands out.

docs/architecture.md has a diagram of the phases.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Sequence
from enum import Enum, auto
from functools import partial
from typing import Literal, TypeAlias
from weakref import proxy

from stopwhen.engines.protocol import FinishReason, Step
from stopwhen.formats import Piece
from stopwhen.generation.commands import Constrain, Event, Insert, Stop
from stopwhen.generation.editor import Editor
from stopwhen.generation.limits import MAX_BUDGET_OVERRUN
from stopwhen.generation.opening import TEXTS
from stopwhen.generation.output import ChunkBuilder
from stopwhen.generation.plan import Plan
from stopwhen.generation.replies import Chunk, ThinkingClosed
from stopwhen.grammar import Chain, OneOf, accepts
from stopwhen.rules import StoppedBy
from stopwhen.rules.loop import Loop
from stopwhen.rules.watching.queries import Query
from stopwhen.rules.watching.reader import Reader
from stopwhen.transcript import Transcript

#: Yields events, and returns whether a command was among them.
_Reading: TypeAlias = Generator[Event, None, bool]


class Phase(Enum):
    """What the model is writing."""

    OPENING = auto()  # Nothing yet, and it may still choose to think.
    THINKING = auto()
    ANSWER_OR_CALLS = auto()  # Its next token decides, under a grammar that allows either.
    ANSWER = auto()
    CALLS = auto()
    ENDED = auto()


_PHASES = {
    "opening": Phase.OPENING,
    "reasoning": Phase.THINKING,
    "answer": Phase.ANSWER,
    "tool_call": Phase.CALLS,
}


class ChoiceMachine:
    """The state of one choice. Act on each event before asking for the next.

    Attributes:
        generated: How many tokens the model has written, kept or not.
        thought: How many of them were thinking.
        editor: What carries out the actions of its rules.
        retrying: The match that the reply has just gone back from, until the model goes on.
    """

    def __init__(self, plan: Plan, index: int) -> None:
        opening = plan.opening
        self.phase = _PHASES[plan.place if opening.is_markup else opening.part]
        self.transcript = Transcript(keeps_boundaries=plan.backtracks)
        self.generated = self.thought = 0
        self.retrying: StoppedBy | None = None
        self._plan = plan
        budget = plan.params.get("thinking_budget", -1)
        self._budget = budget if budget >= 0 else math.inf
        self._cap = plan.cap or math.inf
        self._splitter = opening.splitter()
        self._awaits_answer = False  # Whether the answer's own terms have yet to be applied.
        self._finish: FinishReason = "length"
        self._recoveries = 0
        self._is_flowing = False  # Whether the last step was answer, and all has been sent.
        self._thinking_closed: ThinkingClosed | None = None

        self.transcript.append(plan.start)
        self._called = self._is_cut = False
        self._reader = Reader(
            plan.compiled,
            part=opening.part,
            start=opening.text,
            min_tokens=plan.params.get("min_tokens", 0),
            prompt=plan.prompt_text,
            returned_start=plan.returns_start,
            offset=opening.length,
            can_act=partial(ChoiceMachine._can_act, proxy(self)),  # A cycle would keep it longer.
            pacer=plan.pacer,
        )
        self._reader.unsent.update(opening.returned)
        scored = plan.alternatives is not None
        self.editor = Editor(self._reader, self._splitter, self.transcript, scored=scored)
        self._chunks = ChunkBuilder(index, plan, self._reader, self.transcript)

    @property
    def answer_start(self) -> int | None:
        """The offset of the answer's first character, once it has one."""
        return self._reader.answer_start

    @property
    def tokens_left(self) -> int | None:
        most = self._plan.params.get("max_tokens")
        return None if most is None else max(0, most - self.generated)

    # Events in.

    def begin(self) -> Iterator[Event]:
        """Set the terms of the first request."""
        plan = self._plan
        yield from self._reader.begin()
        if rest := plan.start[self._reader.offset :]:  # The start ends inside a call.
            assert plan.calls
            rest = plan.calls.toolset.format.respell(rest)
            yield from self._constrain_calls()
            self.transcript.append(rest)
            yield from self._read(self._splitter.feed(rest), Step())
        elif plan.grammar and self.phase is Phase.OPENING and not plan.renders:
            yield Constrain(plan.grammar)  # The server knows whether its model thinks.
        elif plan.has_answer_terms and self.phase is Phase.ANSWER:
            yield from self._constrain_answer()
        else:
            self._awaits_answer = plan.has_answer_terms
        if self._budget == 0 and self.phase is Phase.THINKING:
            yield from self._close_thinking("budget")

    def receive(self, step: Step) -> Chunk | Iterator[Event]:
        """Read the engine's next step. Whatever of it comes after a command is dropped.

        Most steps are only more of the answer. They go straight through, and give a bare chunk.
        """
        text, ids = step.text, step.token_ids
        is_more = step.finish or step.reasoning or step.calls or step.logprobs or step.is_end_token
        is_plain = self._is_flowing and text and not (is_more or step.mid_character)
        if not (is_plain and self.generated < self._cap and self._splitter.pass_through(text)):
            return self._receive(step)
        self.generated += step.tokens
        if self._reader.pass_through(text, ids or None):
            return self._chunks.pass_on(text, ids)
        self.transcript.append(text, ids)
        return self._read_on(step, self._reader.read_on())

    def _receive(self, step: Step) -> Iterator[Event]:
        self._is_flowing = False
        if (
            self.generated >= self._cap
            and step.tokens
            and (step.text or step.reasoning or step.calls)
        ):
            yield from self.cut_short()  # A server has ignored the limit.
            return
        self.retrying, self._is_cut = None, False
        self.generated += step.tokens
        if self._splitter.is_thinking(step.reasoning):
            self.thought += step.tokens
        reader = self._reader
        pieces = [] if step.is_end_token else self._split(step)
        if len(pieces) == 1 and _PHASES.get(pieces[0].kind) is self.phase and not step.logprobs:
            # More of the same part needs none of the checks in `_read`.
            yield from self._read_on(step, reader.read(pieces, step.token_ids or None))
        else:
            commanded = not step.is_end_token and (yield from self._read(pieces, step))
            yield from self._end_step(step, commanded)

    def _read_on(self, step: Step, reading: Iterator[Query]) -> Iterator[Event]:
        """Read a step that goes on with the present part."""
        reader, transcript = self._reader, self.transcript
        self._is_flowing = False
        yield from reading
        may_flow = self.phase is Phase.ANSWER and not (reader.hit or step.calls or step.finish)
        yield from self._end_step(step, bool(reader.hit) and (yield from self._act()))
        if may_flow and not self._plan.acts:
            is_sent = transcript.is_taken and not (reader.unsent["answer"] or self._chunks.calls)
            self._is_flowing = is_sent and reader.text_end - reader.held == transcript.length

    def _end_step(self, step: Step, commanded: bool) -> Iterator[Event]:
        """Go on from the text of a step to its calls, its finish and its chunk."""
        reader = self._reader
        if step.calls and not commanded:
            pieces = [*self._splitter.flush(), Piece("call", "", step.calls)]
            commanded = yield from self._read(pieces, Step())
        if step.finish and not commanded:
            commanded = yield from self._model_ended(step, step.finish)
        if not commanded and self.thought >= self._budget and self.phase is Phase.THINKING:
            # A budget must not be a way to end the thinking in the middle of the operator's match.
            waits = self._plan.always and reader.held
            if not waits or self.thought >= self._budget + MAX_BUDGET_OVERRUN:
                commanded = self._can_continue() and (yield from self._close_thinking("budget"))
        if commanded and self.tokens_left == 0:
            yield from self.cut_short()
        is_over = commanded and self.phase is Phase.ENDED
        if not is_over and (chunk := self._chunks.next(step.mid_character)):
            yield chunk

    def cut_short(self) -> Iterator[Event]:
        """End the reply for want of tokens, time or context. What is held may still match."""
        if self.phase is not Phase.ENDED:
            self._is_cut = True
            yield from self._reader.read(self._splitter.flush("cut"), ())
            yield from self._stop("length")

    # Chunks out.

    def last_chunk(self) -> Chunk:
        """The rest of the reply, and how it ended."""
        chunk, reader = self._chunks.last(), self._reader
        chunk.finish_reason = reader.finish_reason or self._finish
        cut_a_call = chunk.stopped_by or (reader.hit and reader.part == "tool_call")
        if chunk.finish_reason in ("stop", "tool_calls") and self._called:
            chunk.finish_reason = "stop" if cut_a_call else "tool_calls"
        chunk.stopped_by = chunk.stopped_by or reader.stopped_by or self.retrying
        is_unrecovered = self.retrying is not None and self.retrying.rule == Loop.type
        chunk.recoveries = self._recoveries - is_unrecovered
        chunk.actions = self.editor.actions
        chunk.thinking_closed = self._thinking_closed
        return chunk

    def remains(self) -> Chunk:
        """Everything that has not been sent, safe or not, for the report of a failure."""
        return self._chunks.remains()

    # Reading.

    def _split(self, step: Step) -> list[Piece]:
        """Add a step to the transcript, and return the pieces that it settles."""
        splitter, transcript = self._splitter, self.transcript
        pieces = splitter.feed(step.text, reasoning=step.reasoning, token=step.tokens == 1)
        text = step.reasoning + step.text
        if splitter.supplies_markers:
            marked = "".join(piece.text for piece in pieces) + splitter.held
            marked = marked[transcript.length - self._reader.offset :]
            transcript.append(marked[: len(marked) - len(text)])
            text = marked[len(marked) - len(text) :]
        transcript.append(text, step.token_ids, step.logprobs, step.mid_character)
        return pieces

    def _read(self, pieces: list[Piece], step: Step) -> _Reading:
        """Have the rules read each piece, until one calls for a command."""
        token_ids: Sequence[int] | None = step.token_ids or None
        if not (step.text or step.reasoning or step.token_ids) and (step.finish or not step.tokens):
            token_ids = ()
        turn = self._first_turn(pieces)
        ahead = pieces if turn is None else pieces[: turn + (pieces[turn].kind == "closer")]
        reader, logprobs = self._reader, [each.logprob or 0.0 for each in step.logprobs]
        yield from reader.read(ahead, token_ids if ahead or turn is None else (), logprobs)
        if reader.dropped:
            self.editor.drop(*reader.dropped)
            reader.dropped = None
        for piece in ahead:
            if piece.kind == "call" and (reader.part == "tool_call" or not reader.hit):
                self._chunks.calls += piece.calls
                self._called, self._awaits_answer = True, False
            if piece.kind != "markup":
                self._follow_reader()
        if reader.hit:
            return (yield from self._act())
        if turn is None:
            return False
        kind, text, _ = pieces[turn]
        if kind == "call ahead":
            return (yield from self._constrain_calls())
        if kind == "unchecked call":
            return (yield from self._check_calls(pieces[turn:]))
        if kind == "opener":
            return (yield from self._think_again(text))
        return (yield from self._constrain_answer(after=text if kind == "closer" else ""))

    def _first_turn(self, pieces: list[Piece]) -> int | None:
        """The index of the piece at which the engine needs new terms, if there is one."""
        called = self.phase is Phase.CALLS and bool(self._plan.calls)
        for index, (kind, _, _) in enumerate(pieces):
            awaited = self._awaits_answer and kind in ("answer", "closer", "header")
            called |= kind == "call" and bool(self._plan.calls)
            if awaited or kind in ("call ahead", "unchecked call") or (called and kind == "opener"):
                return index
        return None

    def _follow_reader(self) -> None:
        """Enter the phase of the part that is being read. Only thinking interrupts our calls."""
        self.phase = _PHASES[self._reader.part]
        if self.phase is Phase.ANSWER and self._called and self._plan.calls:
            self.phase = Phase.CALLS

    def _model_ended(self, step: Step, reason: FinishReason) -> _Reading:
        ending: Literal["cut", "end"] = "cut" if reason in ("length", "content_filter") else "end"
        self._is_cut = ending == "cut"
        if (yield from self._read(self._splitter.flush(ending), Step())):
            return True
        is_required = self.phase is Phase.THINKING and self._plan.validates and self._can_act()
        if reason == "stop" and (self._awaits_answer or is_required):  # It never answered.
            return (yield from self._close_thinking(None))
        # The EOS token has text only where a rule names it, and only for the rules to read.
        reader, part = self._reader, self._reader.part
        eos = step.text if step.is_end_token and part in TEXTS else ""
        if eos:
            self.transcript.append(eos, step.token_ids, step.logprobs)
            piece = Piece("reasoning" if part == "reasoning" else "answer", eos)
            if (yield from self._read([piece], step)):
                return True
        if self._plan.always and self._plan.params.get("stop_token_ids") and not step.is_end_token:
            ending = "cut" if reader.held else ending  # The client may have chosen this place.
        yield from reader.finish(ending, eos)
        if reader.hit:
            return (yield from self._act())
        if eos:
            reader.unsent[part] = reader.unsent[part].removesuffix(eos)
            self.transcript.truncate(self.transcript.length - len(eos))
        return (yield from self._stop(reason))

    def _can_act(self) -> bool:
        return not self._is_cut and self.tokens_left != 0 and self._can_continue()

    def _can_continue(self) -> bool:
        """No server continues a message that has its calls, or thinking in mid-answer."""
        interleaved = self._reader.part == "reasoning" and self.answer_start is not None
        return self._plan.renders or not (self._called or interleaved)

    # Commands out. Each returns True, as `_Reading` asks.

    def _act(self) -> _Reading:
        """Do what the rule that has fired asks for. That may be at the very end of a part."""
        reader, plan, was_calling = self._reader, self._plan, self.phase is Phase.CALLS
        while reader.hit:
            leaf, match, action = reader.hit.leaf, reader.stopped_by, reader.action
            if action in ("insert", "answer"):
                is_done = yield from self.editor.write()
            elif not (is_done := action == "retry" and (yield from self.editor.retry())):
                return (yield from self._stop("stop"))
            self._follow_reader()
            self._recoveries += action == "retry" and isinstance(leaf.rule, Loop)
            if reader.hit:  # Another rule has fired at the same place.
                continue
            if is_done and leaf.closes_thinking and self.phase is Phase.THINKING:
                yield from self._close_thinking("loop" if action == "retry" else "rule")
            elif plan.calls and self.phase is Phase.ANSWER:
                yield Constrain(plan.grammar)  # No call that it had begun, or might have, is left.
            elif was_calling:
                self._awaits_answer = plan.has_answer_terms
                yield Constrain(None)
            if self.phase is Phase.ENDED:
                break
            self.retrying = match if action == "retry" else None
        return True

    def _stop(self, reason: FinishReason) -> _Reading:
        reader, self._finish = self._reader, reason
        yield Stop()
        self._is_cut = True
        yield from reader.finish("cut")
        self.phase = Phase.ENDED
        if (reader.hit or reader.held) and reader.part != "tool_call":
            yield from self.editor.cut()
        return True

    def _insert(self, text: str) -> _Reading:
        """Write markup in place of whatever the splitter was holding."""
        self.transcript.truncate(self._reader.offset)
        self.transcript.append(text)
        yield Insert()
        yield from self._reader.read([Piece("markup", text)], ())
        return True

    def _close_thinking(self, cause: ThinkingClosed | None) -> _Reading:
        if (yield from self._read(self._splitter.flush("pause"), Step())):
            return True
        if self.phase is Phase.THINKING:
            if cause == "budget" and (message := self._plan.params.get("thinking_budget_message")):
                yield Insert()
                yield from self.editor.insert(message)
            yield from self._reader.read([Piece("closer", "")], ())
            if self._reader.hit:
                return (yield from self._act())
            self._follow_reader()
            # Where each part has a header, the model could otherwise choose to think once more.
            settles = not self._plan.calls or self._thinking_closed
            self._thinking_closed = cause
            yield from self._insert(self._splitter.close_thinking())
            if settles and not self._awaits_answer:
                yield from self._open_answer()
        elif not self._awaits_answer:  # What was held turned out to close it.
            return False
        return not self._awaits_answer or (yield from self._constrain_answer())

    def _constrain_answer(self, after: str = "") -> _Reading:
        """Apply the answer's terms: its grammar, that of the calls or either, and stop tokens.

        Args:
            after: The closer that the model has just written, if it has.
        """
        plan, calls = self._plan, self._plan.calls
        if after and plan.thinking and not after.endswith(plan.thinking.after):
            yield from self._insert(plan.thinking.after)
        if self._reader.offset == len(plan.start):
            self.generated = 0  # All that these showed is that the model does not think.
        if calls and calls.required:
            return (yield from self._constrain_calls())
        self.transcript.truncate(self._reader.offset)
        undecided = self.answer_start is None and self.phase is not Phase.ANSWER_OR_CALLS
        if calls and plan.grammar and undecided and not self._is_answer_open():
            # Stop tokens could cut a call, so they wait until it is plain that this is an answer.
            self.phase = Phase.ANSWER_OR_CALLS
            self._awaits_answer = bool(plan.params.get("stop_token_ids"))
            self._splitter.expect_calls(or_answer=True)
            answer = Chain([plan.frame.opener, plan.grammar]) if plan.frame.opener else plan.grammar
            either = OneOf([calls.grammar, answer], param=plan.grammar.param)
            yield Constrain(either, self._reader.offset)
        else:
            self.phase, self._awaits_answer = Phase.ANSWER, False
            if plan.grammar:
                yield from self._open_answer()
            led_into = self.answer_start is None and bool(self._reader.offset or plan.frame.opener)
            self._splitter.expect_answer(constrained=bool(plan.grammar), led_into=led_into)
            yield Constrain(plan.grammar)
        return True

    def _is_answer_open(self) -> bool:
        """Whether the model has come past the markup that leads into its answer, if it has any."""
        if not (openers := self._plan.frame.openers):
            return False
        lead = self._plan.prompt_text[-max(map(len, openers)) :]
        return (lead + self.transcript.text).endswith(openers)

    def _open_answer(self) -> Iterator[Event]:
        if self._plan.frame.opener and self.answer_start is None and not self._is_answer_open():
            yield from self._insert(self._plan.frame.opener)

    def _think_again(self, opener: str) -> _Reading:
        """Lift the grammar of the calls, after which the model has gone back to thinking."""
        yield from self._reader.read([Piece("opener", opener)], ())
        self.transcript.truncate(self._reader.offset)
        self.phase, self._awaits_answer = Phase.THINKING, self._plan.has_answer_terms
        self._splitter.expect_thinking()
        yield Constrain(None)
        return True

    def _check_calls(self, pieces: list[Piece]) -> _Reading:
        """Keep freely written calls if they fit the grammar, or else have them written again."""
        assert self._plan.calls
        verdicts: list[bool] = []
        call = pieces[0]._replace(kind="call")
        fits = partial(accepts, self._plan.calls.grammar, call.text)
        yield Query(fits, lambda: True, verdicts.append)
        if verdicts[0]:
            return (yield from self._read([call, *pieces[1:]], Step()))
        if self.phase is Phase.THINKING:
            yield from self._insert(self._splitter.close_thinking())
        return (yield from self._constrain_calls())

    def _constrain_calls(self) -> _Reading:
        assert self._plan.calls
        self.transcript.truncate(self._reader.offset)
        self.phase, self._awaits_answer = Phase.CALLS, False
        self._splitter.expect_calls()
        yield Constrain(self._plan.calls.grammar, self._reader.offset)
        return True
