"""Tells thinking, answer and tool calls apart as they stream."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from stopwhen.formats.call_parser import CallParser
from stopwhen.formats.calls import CallDelta, Toolset
from stopwhen.formats.limits import MAX_HELD_IN_DOUBT, MAX_HELD_SPACE, MAX_MENTIONED_CALLS
from stopwhen.formats.markup import finder, match
from stopwhen.formats.sighting import Prose, Standing, is_header, lead_ups, may_be_mentioned
from stopwhen.formats.thinking import NO_FRAME, Frame, Place, Thinking

#: A part of a reply that rules can read.
Part = Literal["answer", "reasoning", "tool_call"]
_Markup = Literal["markup", "opener", "closer", "header"]
Kind = Literal["reasoning", "answer", "call", "unchecked call", "call ahead", _Markup]
#: Why no more text comes: the model has ended, it was cut short, or it will go on from here.
Ending = Literal["end", "cut", "pause"]

#: A long text is read this much at a time, since each piece copies what is held.
_STRIDE = 4_096


class Piece(NamedTuple):
    """A stretch of the model's text, of one kind. The pieces, joined, are all of it.

    `opener` and `closer` are the markup around the thinking, and `header` leads into the answer.
    A `call` has the deltas that its text adds. So has an `unchecked call`, which no grammar has
    seen, and which ends the reply. `call ahead` has no text: it says that the model has begun a
    call here, and nothing more is split until `expect_calls`.
    """

    kind: Kind
    text: str
    calls: Sequence[CallDelta] = ()


class Splitter:
    """Cuts a reply into pieces, and finds the same ones however the text arrives.

    Each state takes what it can from `held`, and returns whether to go on.

    Args:
        thinking: The model's markers, if it has any.
        place: Where the text begins.
        tools: The calls to look out for.
        frame: The markup around the answer.
        constrains: Whether the caller holds calls to a grammar. If not, every one is a `call`.
    """

    def __init__(
        self,
        thinking: Thinking | None,
        place: Place,
        tools: Toolset | None = None,
        frame: Frame = NO_FRAME,
        *,
        constrains: bool = True,
    ) -> None:
        self._place = place
        self._thinking = thinking
        self._frame = frame
        self._constrains = constrains
        self._look_for(tools, frame.closer)
        self._held = ""
        self._pieces: list[Piece] = []
        self._ending: Ending | None = None
        self._prose = Prose()
        self._last = ""  # The end of the thinking so far.
        self._emitted = 0
        self._closer_tokens: set[int] = set()  # Where the closer came as one token.
        self._parser: CallParser | None = None
        self._calls_made = self._mentions = 0
        self._examined = 0  # How much of what is held in doubt has been read.
        self._deltas: list[CallDelta] = []
        self._has_answer = self._split_by_server = self._closed_early = False
        self._state: Callable[[], bool] = {
            "opening": self._opening,
            "reasoning": self._before_reasoning,
            "answer": self._opening if frame.openers else self._answer,
        }[place]
        #: The state in which the answer's first text is read.
        self._lead_in = self._answer if place == "reasoning" else self._state

    @property
    def held(self) -> str:
        """The text that is in no piece yet, because it may turn out to be markup."""
        return self._held

    @property
    def part(self) -> Part:
        """The part that the text so far ends in."""
        return "reasoning" if self._place == "reasoning" else "answer"

    @property
    def supplies_markers(self) -> bool:
        """Whether a server has taken the markers out, so that the pieces have more than was fed."""
        return self._split_by_server and not self._closed_early

    def is_thinking(self, reasoning: str) -> bool:
        """Whether the next token is thinking, given what a server has called so in it."""
        if self._split_by_server or reasoning:
            return bool(reasoning) and not self._closed_early
        return self._place == "reasoning"

    def feed(self, text: str, *, reasoning: str = "", token: bool = False) -> list[Piece]:
        """Read more of the reply, and return the pieces that this settles.

        Args:
            reasoning: Thinking ahead of `text`, which a server has already told apart.
            token: Whether `text` is exactly one token.
        """
        if not (self._held or reasoning) and text and (kind := self._plain_kind(text)):
            self._note(kind, text)
            return [Piece(kind, text)]
        self._split_by_server |= bool(reasoning and self._thinking)
        if self.supplies_markers:
            self._take_split(reasoning, text)
        else:  # A server that did not see the thinking close may call the rest thinking too.
            text = reasoning + text
        if token and self._thinking and text == self._thinking.closer:
            self._closer_tokens.add(self._emitted + len(self._held))
        for start in range(0, len(text) or 1, _STRIDE):
            self._held += text[start : start + _STRIDE]
            while self._held and self._state():
                pass
        pieces, self._pieces = self._pieces, []
        return pieces

    def pass_through(self, text: str) -> bool:
        """Read a text if it is only more of the answer, and say whether it was."""
        if self._held or self._plain_kind(text) != "answer":
            return False
        self._note("answer", text)
        return True

    def flush(self, ending: Ending = "end") -> list[Piece]:
        """Decide on what is held as if nothing were to follow it."""
        self._ending = ending
        pieces = self.feed("")
        self._ending = None
        return pieces

    def close_thinking(self) -> str:
        """Forget what is held, and return the markup that ends the thinking for the model."""
        assert self._thinking
        self._closed_early = True
        self.expect_answer()
        return self._thinking.closing

    def expect_answer(self, *, constrained: bool = False, led_into: bool = True) -> None:
        """Forget what is held, and read on in the answer.

        Args:
            constrained: Whether a grammar writes it, so that all of it is answer.
            led_into: Whether markup, such as the blank lines after the thinking, may come first.
        """
        self._held, self._place = "", "answer"
        self._state = self._answer
        if led_into and not constrained:
            self._state, self._prose, self._has_answer = self._after_thinking, Prose(), False
        self._lead_in = self._state
        if constrained:
            self._look_for(None, "")

    def expect_thinking(self) -> None:
        """Forget what is held, and read on after the marker that opens the thinking."""
        self._held, self._place, self._state = "", "reasoning", self._before_reasoning

    def expect_calls(self, *, or_answer: bool = False) -> None:
        """Forget what is held. What comes next is calls or, if allowed, an answer without any."""
        self._held, self._place, self._parser = "", "answer", None
        self._state = self._call_or_answer if or_answer else self._calls

    def go_back(self, part: Part, text: str) -> None:
        """Forget what is held, and read on as if this text were all that a part had so far."""
        thinks = part == "reasoning"
        self._held, self._place = "", "reasoning" if thinks else "answer"
        self._closer_tokens.clear()
        self._closed_early |= self._split_by_server and not thinks
        self._last, self._prose, self._has_answer = "", Prose(), False
        if text:
            self._note("reasoning" if thinks else "answer", text)
            self._resume()
        else:
            self._state = self._before_reasoning if thinks else self._lead_in

    def _plain_kind(self, text: str) -> Kind | None:
        """The kind of a text that only goes on with its part, as nearly every token does."""
        state = self._state
        if state == self._answer and self._place == "answer":
            if not (self._triggers or self._answer_closer):
                return "answer"
            return None if self._may_be_markup(text) or text[-1].isspace() else "answer"
        if state == self._reasoning and not self._split_by_server:
            return None if self._may_be_markup(text) or text[-1] in "\r\n" else "reasoning"
        return None

    def _look_for(self, tools: Toolset | None, answer_closer: str) -> None:
        """Set the markers that can interrupt the text."""
        self._tools, self._answer_closer = tools, answer_closer
        # Where each part is a message, a call can only begin one.
        self._triggers = lead_ups(tools.format) if tools and not self._frame.joint else ()
        closer = self._thinking.closer if self._thinking else ""
        markers = tuple(filter(None, (closer, answer_closer, self._frame.opener)))
        self._may_be_markup = finder(markers, self._triggers, final=False).search

    def _take_split(self, reasoning: str, answer: str) -> None:
        assert self._thinking
        if reasoning and self._place != "reasoning":
            self._emit("markup" if self._held.isspace() else "answer", len(self._held))
            self._pieces.append(Piece("opener", self._thinking.opener + self._thinking.before))
            self._place = "reasoning"
        if reasoning:
            self._emit("reasoning", len(self._held))
            self._pieces.append(Piece("reasoning", reasoning))
        if answer and self._place == "reasoning":
            self._pieces.append(Piece("closer", self._thinking.closing))
            self._place, self._state = "answer", self._before_answer

    # Between the parts.

    def _opening(self) -> bool:
        return self._next_part(self._answer, may_think=True)

    def _after_thinking(self) -> bool:
        return self._next_part(self._before_answer, may_think=bool(self._frame.openers))

    def _after_calls(self) -> bool:
        return self._next_part(self._before_answer, may_think=True)

    def _next_part(self, otherwise: Callable[[], bool], *, may_think: bool) -> bool:
        frame = self._frame
        opener = self._thinking.opener if self._thinking and may_think else ""
        markup = (opener, *frame.openers, frame.closer, frame.joint, frame.ending)
        whole, begun = match((each.strip() for each in markup if each), self._held)
        if begun and not self._ending:
            return False
        if begun and self._ending == "cut" and frame.openers:
            self._emit("markup", len(self._held))
            return False
        if not whole:
            return self._bare_part(otherwise)
        if whole.pattern == opener.strip():
            self._emit("opener", whole.end)
            self._place, self._state = "reasoning", self._before_reasoning
        elif whole.pattern in map(str.strip, frame.openers):
            self._emit("header", whole.end)
            self._place, self._state = "answer", self._before_answer
        else:
            self._emit("markup", whole.end)
        return True

    def _bare_part(self, otherwise: Callable[[], bool]) -> bool:
        """What no marker opens is the answer. Where markers are due, it may be a call."""
        if self._tools and self._frame.openers:
            verdict = is_header(self._tools, self._held, "first", final=bool(self._ending))
            if verdict is not False:
                return bool(verdict) and self._begin_calls(0 if self._frame.joint else None)
        self._place, self._state = "answer", otherwise
        return True

    def _before_reasoning(self) -> bool:
        self._emit("markup", len(self._held) - len(self._held.lstrip("\r\n")))
        if self._held:
            self._state = self._reasoning
        return True

    def _before_answer(self) -> bool:
        """Drop blank lines, but not the indentation of the first real one."""
        self._lead_in = self._before_answer
        ahead = self._held[: MAX_HELD_SPACE + 1]  # Any more may not have come yet, at another cut.
        space = len(ahead) - len(ahead.lstrip())
        is_all = space == len(self._held) <= MAX_HELD_SPACE
        if is_all and not self._ending:
            return False
        if is_all or not self._has_answer:  # Else they divide two stretches.
            last_break = ahead.rfind("\n", 0, space)
            if space > MAX_HELD_SPACE and last_break:  # The break stays, to mark an indent.
                self._emit("markup", last_break if last_break > 0 else space)
                return True
            self._emit("markup", last_break + 1 or space)
        if self._held:
            self._state = self._answer
        return True

    # In the text.

    def _reasoning(self) -> bool:
        assert self._thinking
        closer = self._thinking.closer
        ends = (closer, *self._frame.openers[:1])
        marker = self._text_up_to("reasoning", ends, "\r\n")
        if marker in ends[1:]:  # The answer begins, and the closer was forgotten.
            return self._close("")
        if marker != closer:
            return bool(marker) and self._weigh_call("reasoning", marker, "doubtful")
        at = self._held.index(closer)
        before, following = self._last + self._held[:at], self._held[at + len(closer) :]
        if self._emitted + at in self._closer_tokens or self._frame.joint:
            return self._close(closer)
        mentioned = may_be_mentioned(before, following, final=bool(self._ending))
        if mentioned:
            self._examined, self._state = at + len(closer), self._doubtful_closer
        return bool(mentioned) or (mentioned is False and self._close(closer))

    def _doubtful_closer(self) -> bool:
        """A closer that reads like a mention is one, if there is another after it."""
        assert self._thinking
        closer = self._thinking.closer
        later = self._held.find(closer, self._examined, MAX_HELD_IN_DOUBT) >= 0
        if len(self._held) > MAX_HELD_IN_DOUBT and not later:
            return self._close(closer)
        if later or self._ending == "pause":
            self._emit("reasoning", self._held.index(closer) + len(closer))
            return self._resume()
        self._examined = max(self._examined, len(self._held) - len(closer))
        return bool(self._ending) and self._close(closer)

    def _close(self, closer: str) -> bool:
        self._emit("closer", self._held.index(closer) + len(closer))
        self._place, self._state, self._prose = "answer", self._after_thinking, Prose()
        return True

    def _answer(self) -> bool:
        closer = self._answer_closer
        if not (self._triggers or closer):
            self._emit("answer", len(self._held))
            return False
        # The white space before a call is markup too, so that no stop on a newline can end it.
        marker = self._text_up_to("answer", (closer,) if closer else (), None)
        if not marker:
            return False
        space = self._held[: self._held.index(marker)]
        if marker != closer:
            return self._weigh_call("answer", marker, self._prose.standing(space))
        self._emit("answer", len(space))
        self._emit("markup", len(closer))
        self._state = self._after_thinking
        return True

    def _text_up_to(self, kind: Kind, markers: tuple[str, ...], space: str | None) -> str:
        """Emit the text before the next markup and its white space.

        Returns:
            One of the markers, or the first character of what may be a call, or else nothing.
        """
        held, final = self._held, bool(self._ending)
        found = finder(markers, self._triggers, final=final).search(held)
        end = found.start() if found else len(held)
        if found or not final:
            end = max(len(held[:end].rstrip(space)), end - MAX_HELD_SPACE)
        self._emit(kind, end)
        return found[0] if found and not found["begun"] else ""

    # Calls.

    def _weigh_call(self, kind: Kind, marker: str, standing: Standing) -> bool:
        assert self._tools
        verdict = is_header(self._tools, self._held, standing, final=bool(self._ending))
        if verdict and standing != "doubtful":
            return self._begin_calls()
        if verdict and self._mentions < MAX_MENTIONED_CALLS:
            self._parser, self._deltas = CallParser(self._tools, self._calls_made), []
            self._examined, self._state = 0, self._doubtful_call
        elif verdict is not None:
            self._emit(kind, self._held.index(marker) + len(marker))
        return verdict is not None

    def _doubtful_call(self) -> bool:
        """Calls in a doubtful place are real if they are whole, and end the reply."""
        parser, held, thinks = self._parser, self._held, self._place == "reasoning"
        assert parser
        fits = len(held) <= MAX_HELD_IN_DOUBT
        if parser.state == "reading" and fits:
            self._examined, deltas = parser.read(held, self._examined, final=bool(self._ending))
            self._deltas += deltas
        rest = held[self._examined :] if parser.state == "whole" else ""
        closer = self._thinking.closer if self._thinking and thinks else ""
        fits &= len(rest) <= MAX_HELD_SPACE + len(closer) and closer.startswith(rest.strip())
        if fits and parser.state != "malformed":
            if not self._ending:
                return False
            if self._ending == "pause" and not thinks:
                return self._begin_calls()
            if self._ending == "end" and parser.state == "whole":
                return self._adopt()
        self._mentions += 1
        self._emit("reasoning" if thinks else "answer", len(held) - len(held.lstrip()) + 1)
        return self._resume()

    def _adopt(self) -> bool:
        space = len(self._held) - len(self._held.lstrip())
        self._emit("markup", space)
        kind: Kind = "unchecked call" if self._constrains else "call"
        self._emit(kind, self._examined - space, self._deltas)
        self._emit("markup", len(self._held))
        return self._resume()

    def _resume(self) -> bool:
        self._state = self._reasoning if self._place == "reasoning" else self._answer
        return True

    def _begin_calls(self, space: int | None = None) -> bool:
        self._emit("markup", len(self._held) - len(self._held.lstrip()) if space is None else space)
        self._place, self._parser, self._state = "answer", None, self._calls
        if self._constrains:
            self._pieces.append(Piece("call ahead", ""))
            self._state = lambda: False
        return True

    def _call_or_answer(self) -> bool:
        assert self._tools
        whole, begun = match(self._tools.format.headers, self._held)
        names = self._tools.schemas
        broken_off = self._ending and begun and any(name.startswith(begun.word) for name in names)
        if (whole and whole.word in names) or broken_off:
            self._state = self._calls
            return True
        opened, opening = match(self._frame.openers[:1], self._held)
        if (begun or opening) and not self._ending:
            return False
        self._emit("markup", opened.end if opened else 0)
        self._look_for(None, "")
        return self._resume()

    def _calls(self) -> bool:
        assert self._tools
        parser = self._parser = self._parser or CallParser(self._tools, self._calls_made)
        end, deltas = len(self._held), list[CallDelta]()
        if parser.state == "reading":
            end, deltas = parser.read(self._held, 0, final=bool(self._ending))
        if parser.state == "whole":
            self._calls_made, self._state, self._prose = parser.index, self._after_calls, Prose()
        elif parser.state == "malformed" or self._ending in ("end", "cut"):
            end = len(self._held)
        self._emit("call", end, deltas)
        return parser.state == "whole"

    def _emit(self, kind: Kind, length: int, calls: Sequence[CallDelta] = ()) -> None:
        if length or calls or kind == "closer":
            text, self._held = self._held[:length], self._held[length:]
            self._pieces.append(Piece(kind, text, calls))
            self._note(kind, text)

    def _note(self, kind: Kind, text: str) -> None:
        self._emitted += len(text)
        if kind == "reasoning":
            self._last = (self._last + text)[-3:]
        elif kind == "answer":
            self._has_answer = True
            if self._triggers:
                self._prose.add(text)
