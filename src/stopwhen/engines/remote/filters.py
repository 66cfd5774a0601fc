"""Takes out of a server's stream what is not part of the reply."""

from __future__ import annotations

from dataclasses import dataclass, field

from stopwhen.engines.healing import without_space
from stopwhen.engines.protocol import Step


@dataclass
class EchoFilter:
    """Removes a text from the beginning of a stream, if the stream does begin with it."""

    expected: str = ""
    _held: str = ""

    def remove(self, piece: str) -> str:
        if not (self.expected and piece):
            return piece
        expected, seen = self.expected, self._held + piece
        if len(seen) < len(expected) and expected.startswith(seen):
            self._held = seen
            return ""
        self.expected = ""
        # A template or a parser may have trimmed it.
        for form in (expected, expected.lstrip(), expected.rstrip(), expected.strip()):
            if seen.startswith(form):
                return seen[len(form) :]
        return seen


@dataclass
class StepFilter:
    """Removes from a stream what is not part of the reply.

    Attributes:
        text, reasoning: For the server's copy of the prefix.
        thinking_closed: Whether the prefix has all of the thinking.
        closer: What ends the thinking that the prefix leaves open, if the server will not parse it.
        held: Thinking that may be the beginning of that.
        space: Whether the prefix ends in a space that is left for the model to write.
        tokens_left: Set if the server is asked for one token more than is wanted, which it is when
            that space may take one, and for a `max_tokens` of 0, which few servers take.
        overran: Whether it has sent that token.
    """

    text: EchoFilter = field(default_factory=EchoFilter)
    reasoning: EchoFilter = field(default_factory=EchoFilter)
    thinking_closed: bool = False
    closer: str = ""
    held: str = ""
    space: bool = False
    tokens_left: int | None = None
    overran: bool = False

    def apply(self, step: Step) -> Step:
        step.reasoning = "" if self.thinking_closed else self.reasoning.remove(step.reasoning)
        step.text = self.text.remove(step.text)
        if self.space and (step.reasoning or step.text):
            self.space, step = False, without_space(step)
        if self.closer:
            self._split_thinking(step)
        if self.tokens_left is None:
            return step
        if self.tokens_left <= 0:
            self.overran |= bool(step.tokens)
            return Step()
        self.tokens_left -= step.tokens
        return step

    def _split_thinking(self, step: Step) -> None:
        if step.reasoning:  # The server does it after all.
            self.closer = ""
            return
        thinking, closer, step.text = (self.held + step.text).partition(self.closer)
        sizes = range(0 if closer else len(self.closer))
        size = max((size for size in sizes if thinking.endswith(self.closer[:size])), default=0)
        step.reasoning, self.held = thinking[: len(thinking) - size], self.closer[:size]
        if closer:
            self.closer = ""
