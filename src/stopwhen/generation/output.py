"""The chunks of one choice: the text that its rules have released, with its tokens."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from stopwhen.formats import CallDelta
from stopwhen.generation.limits import MAX_BACKTRACK_TOKENS
from stopwhen.generation.plan import Plan
from stopwhen.generation.replies import Chunk
from stopwhen.rules.watching.reader import Reader
from stopwhen.transcript import Transcript


class ChunkBuilder:
    """Takes from a reader and a transcript what has not been sent.

    Attributes:
        calls: The deltas that go with the next chunk.
    """

    def __init__(self, index: int, plan: Plan, reader: Reader, transcript: Transcript) -> None:
        self.calls: list[CallDelta] = []
        self._index = index
        self._plan = plan
        self._reader = reader
        self._transcript = transcript
        self._screen = plan.screen
        self._scored = plan.alternatives is not None

    def next(self, mid_character: bool) -> Chunk | None:
        """What has become safe to send, if anything, after a token that may be incomplete."""
        reader = self._reader
        unsent, part = reader.unsent, reader.part
        if not (unsent["answer"] or unsent["reasoning"] or self.calls):
            return None
        end = safe = reader.safe_offset
        if self._screen and self.calls:
            return None  # A delta cannot be cut, so calls wait to be read whole.
        if part == "tool_call":
            return self._chunk(end)
        if self._plan.backtracks and not self._is_settled(safe, mid_character):
            end = self._transcript.boundary(safe, back=MAX_BACKTRACK_TOKENS)
        elif self._scored:  # Text waits for the rest of its token, so that logprobs describe it.
            end = self._transcript.boundary(safe)
        if end == safe:
            return self._chunk(end)
        sent = len(unsent[part]) - min(reader.released_after(end), len(unsent[part]))
        unsent[part], waiting = unsent[part][:sent], unsent[part][sent:]
        chunk = self._chunk(end) if unsent["answer"] or unsent["reasoning"] or self.calls else None
        unsent[part] = waiting
        return chunk

    def pass_on(self, text: str, ids: Sequence[int]) -> Chunk:
        """The chunk of some answer that has met nothing in its way, with nothing unsent before."""
        self._transcript.pass_on(text, ids)
        return Chunk(self._index, text, "", [], [*ids], [])

    def _is_settled(self, safe: int, mid_character: bool) -> bool:
        """Whether no retry can reach back before the present token's end.

        While any rule holds text, to go back may reopen a match that began earlier still. Under a
        grammar, any place may turn out to have no way out.
        """
        return safe == self._transcript.length and not (mid_character or self._plan.grammar)

    def last(self) -> Chunk:
        """The rest of the reply, without the tokens that a rule has cut."""
        reader, is_cut = self._reader, bool(self._reader.hit or self._reader.held)
        if self._screen and self.calls:
            match = self._screen.match_in(self.calls)
            if match or (is_cut and reader.part == "tool_call"):
                self.calls = []
                return replace(self._chunk(0), stopped_by=match)
        if is_cut:
            self._transcript.truncate(min(reader.safe_offset, self._transcript.length))
        return self._chunk(None)

    def remains(self) -> Chunk:
        """The text that has not been sent, for the report of a failure.

        That includes what the rules hold, unless one of them is there to keep text from being sent.
        """
        reader = self._reader
        if self._plan.always:
            self.calls = []
        elif not self._plan.hides:
            reader.unsent[reader.part] += self._transcript.text[reader.safe_offset :][: reader.held]
        return self._chunk(0)

    def _chunk(self, end: int | None) -> Chunk:
        unsent, calls = self._reader.unsent, self.calls
        ids, logprobs = self._transcript.take(end)
        chunk = Chunk(self._index, unsent["answer"], unsent["reasoning"], calls, ids, logprobs)
        unsent["answer"] = unsent["reasoning"] = ""
        self.calls = []
        return chunk
