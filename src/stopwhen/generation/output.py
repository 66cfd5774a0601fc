"""The chunks of one choice: the text that its rules have released, with its tokens."""

from __future__ import annotations

from stopwhen.formats import CallDelta
from stopwhen.generation.replies import Chunk
from stopwhen.rules.watching.reader import Reader
from stopwhen.transcript import Transcript


class ChunkBuilder:
    """Takes from a reader and a transcript what has not been sent.

    Args:
        whole_tokens: Whether text waits for the rest of its token, so that a chunk's logprobs
            describe its text.

    Attributes:
        calls: The deltas that go with the next chunk.
    """

    def __init__(
        self, index: int, reader: Reader, transcript: Transcript, *, whole_tokens: bool
    ) -> None:
        self.calls: list[CallDelta] = []
        self._index = index
        self._reader = reader
        self._transcript = transcript
        self._whole_tokens = whole_tokens

    def next(self) -> Chunk | None:
        """What has become safe to send, if anything."""
        reader = self._reader
        unsent = reader.unsent
        if not (unsent["answer"] or unsent["reasoning"] or self.calls):
            return None
        end = reader.safe_offset
        chunk = self._chunk(end)
        if self._whole_tokens and (extra := end - self._transcript.boundary(end)):
            if reader.part == "answer":
                chunk.text, unsent["answer"] = chunk.text[:-extra], chunk.text[-extra:]
            elif reader.part == "reasoning":
                thinking = chunk.reasoning
                chunk.reasoning, unsent["reasoning"] = thinking[:-extra], thinking[-extra:]
            if not (
                chunk.text
                or chunk.reasoning
                or chunk.tool_calls
                or chunk.logprobs
                or chunk.token_ids
            ):
                return None
        return chunk

    def last(self) -> Chunk:
        """The rest of the reply, without the tokens that a rule has cut."""
        if self._reader.hit:
            self._transcript.truncate(self._reader.safe_offset)
        return self._chunk(None)

    def remains(self) -> Chunk:
        """All the text that has not been sent, safe or not, for the report of a failure."""
        reader = self._reader
        reader.unsent[reader.part] += self._transcript.text[reader.safe_offset :][: reader.held]
        return self._chunk(0)

    def _chunk(self, end: int | None) -> Chunk:
        unsent, calls = self._reader.unsent, self.calls
        ids, logprobs = self._transcript.take(end)
        chunk = Chunk(self._index, unsent["answer"], unsent["reasoning"], calls, ids, logprobs)
        unsent["answer"] = unsent["reasoning"] = ""
        self.calls = []
        return chunk
