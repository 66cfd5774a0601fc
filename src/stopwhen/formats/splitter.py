"""Tells thinking, answer and tool calls apart as they stream."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from stopwhen.formats.calls import CallDelta, CallParser, Toolset
from stopwhen.formats.limits import MAX_HELD_SPACE
from stopwhen.formats.thinking import Place, Thinking

#: A part of a reply that rules can read.
Part = Literal["answer", "reasoning", "tool_call"]
Kind = Literal["reasoning", "answer", "call", "markup", "opener", "closer", "call ahead"]

_QUOTES = ("`", '"', "'")
#: What follows a marker that a sentence only mentions, as in "the </think> tag".
_SENTENCE_GOES_ON = re.compile(r"[.,;:)]| [a-z]")


class Piece(NamedTuple):
    """A stretch of the model's text, of one kind. The pieces, joined, are all of it.

    `opener` and `closer` are the markup around the thinking. A `call` has the deltas that its text
    adds. `call ahead` has no text: it says that the model has begun a call here, and nothing more
    is split until `expect_calls`.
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
        tools: The calls to look out for in the answer.
    """

    def __init__(
        self, thinking: Thinking | None, place: Place, tools: Toolset | None = None
    ) -> None:
        self._place = place
        self._thinking = thinking
        self._tools = tools
        self._parser = CallParser()
        self._held = ""
        self._pieces: list[Piece] = []
        self._last = ""
        self._in_code = False
        self._final = False
        self._split_by_server = False
        self._closed_early = False
        self._state: Callable[[], bool] = {
            "opening": self._opening,
            "reasoning": self._before_reasoning,
            "answer": self._answer,
        }[place]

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
        if self._closed_early:
            return False
        return bool(reasoning) or (not self._split_by_server and self._place == "reasoning")

    def feed(self, text: str, *, reasoning: str = "", token: bool = False) -> list[Piece]:
        """Read more of the reply, and return the pieces that this settles.

        Args:
            reasoning: Thinking ahead of `text`, which a server has already told apart.
            token: Whether `text` is exactly one token.
        """
        self._split_by_server |= bool(reasoning and self._thinking)
        if self.supplies_markers:
            self._take_split(reasoning, text)
        else:  # A server that did not see the thinking close may call the rest thinking too.
            text = reasoning + text
        self._held += text
        while self._held and self._state():
            pass
        pieces, self._pieces = self._pieces, []
        return pieces

    def flush(self) -> list[Piece]:
        """Decide on what is held as if nothing were to follow it."""
        self._final = True
        pieces = self.feed("")
        self._final = False
        return pieces

    def close_thinking(self) -> str:
        """Forget what is held, and return the markup that ends the thinking for the model."""
        assert self._thinking
        self._closed_early = True
        self.expect_answer()
        return self._thinking.closing

    def expect_answer(self, *, constrained: bool = False) -> None:
        """Forget what is held, and read on in the answer. All that a grammar writes is answer."""
        self._held, self._place = "", "answer"
        self._state = self._answer if constrained else self._before_answer
        self._tools = None if constrained else self._tools

    def expect_calls(self) -> None:
        """Forget what is held. What comes next is either calls, or an answer without any."""
        self._held, self._place, self._state = "", "answer", self._call_or_answer

    def forget_held(self) -> None:
        """Read on in the same part, after the reply has gone back."""
        self._held = ""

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

    def _opening(self) -> bool:
        assert self._thinking
        opener, text = self._thinking.opener, self._held.lstrip()
        if text.startswith(opener):
            self._emit("opener", self._held.index(opener) + len(opener))
            self._place, self._state = "reasoning", self._before_reasoning
        elif opener.startswith(text) and self._can_wait(len(self._held) - len(text)):
            return False
        else:
            self._place, self._state = "answer", self._answer
        return True

    def _before_reasoning(self) -> bool:
        self._emit("markup", len(self._held) - len(self._held.lstrip("\r\n")))
        if self._held:
            self._state = self._reasoning
        return True

    def _reasoning(self) -> bool:
        assert self._thinking
        closer = self._thinking.closer
        at, whole = self._find(closer)
        following = self._held[at + len(closer) :]
        before = (self._last + self._held[:at])[-1:]
        if whole and before in (*_QUOTES, " ") and following in ("", " ") and not self._final:
            whole = False  # What follows will tell whether it is only being mentioned.
        self._emit("reasoning", self._without_space(at, "\r\n", whole))
        if not whole:
            return False
        end = len(self._held) - len(following)
        quoted = before in _QUOTES and following.startswith(before)
        if quoted or (before == " " and _SENTENCE_GOES_ON.match(following)):
            self._emit("reasoning", end)
        else:
            self._emit("closer", end)
            self._place, self._state = "answer", self._before_answer
        return True

    def _before_answer(self) -> bool:
        """Drop blank lines, but not the indentation of the first real one."""
        space = len(self._held) - len(self._held.lstrip())
        if space == len(self._held) and self._can_wait(space):
            return False
        self._emit("markup", self._held.rfind("\n", 0, space) + 1 or space)
        if self._held:
            self._state = self._answer
        return True

    def _answer(self) -> bool:
        if not self._tools:
            self._emit("answer", len(self._held))
            return False
        at, whole = self._find(self._tools.format.marker)
        following = self._held[at + len(self._tools.format.marker) :]
        if whole and not following.strip() and self._can_wait(len(following)):
            whole = False
        # The white space before a call is markup too, so that no stop on a newline can end it.
        self._emit("answer", self._without_space(at, None, whole))
        if not whole:
            return False
        quoted = self._in_code or (self._last in _QUOTES and not self._held[0].isspace())
        if quoted or not following.lstrip().startswith(("{", "[")):
            self._emit("answer", len(self._held) - len(following))
            return True
        self._emit("markup", len(self._held) - len(self._held.lstrip()))
        self._pieces.append(Piece("call ahead", ""))
        self._state = lambda: False
        return False

    def _call_or_answer(self) -> bool:
        assert self._tools
        opening = self._tools.format.marker + self._tools.format.gap
        if self._held.startswith(opening) or (self._final and opening.startswith(self._held)):
            self._state = self._calls
        elif opening.startswith(self._held):
            return False
        else:
            self._tools, self._state = None, self._answer
        return True

    def _calls(self) -> bool:
        text, self._held = self._held, ""
        self._pieces.append(Piece("call", text, self._parser.feed(text)))
        return False

    def _find(self, marker: str) -> tuple[int, bool]:
        """Where the marker, or a beginning of it that ends the text, lies; and if it is whole."""
        if (at := self._held.find(marker)) >= 0:
            return at, True
        if not self._final:
            for at in range(max(0, len(self._held) - len(marker) + 1), len(self._held)):
                if marker.startswith(self._held[at:]):
                    return at, False
        return len(self._held), False

    def _without_space(self, end: int, space: str | None, marker_follows: bool) -> int:
        """Move `end` back over the white space that would be markup if a marker came next."""
        if self._final and not marker_follows:
            return end
        return max(len(self._held[:end].rstrip(space)), end - MAX_HELD_SPACE)

    def _can_wait(self, space: int) -> bool:
        return not self._final and space <= MAX_HELD_SPACE

    def _emit(self, kind: Kind, length: int) -> None:
        if length:
            text, self._held = self._held[:length], self._held[length:]
            self._pieces.append(Piece(kind, text))
            self._last = text[-1]
            if kind == "answer" and text.count("`") % 2:
                self._in_code = not self._in_code
