"""One choice's tokens, read by a rule: where it ends, and how much of it may be sent."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from stopwhen.formats import CallDelta, Piece, Splitter
from stopwhen.integrations.vllm.job import Job
from stopwhen.rules.watching.queries import Query
from stopwhen.rules.watching.reader import Reader
from stopwhen.transcript import Transcript


class Reading:
    """Applies a job's rule. What it returns counts the characters of vLLM's text, and tokens."""

    def __init__(self, job: Job, prompt: str, prompt_ids: Sequence[int], min_tokens: int) -> None:
        markers, calls = job.markers, job.calls
        self._marker_texts = {
            **(calls.texts if calls else {}),
            **(markers.texts if markers else {}),
        }
        self._only_calls = bool(calls and calls.forced)
        place = markers.place(prompt_ids, job.prefill) if markers else "answer"
        thinking = markers.thinking if markers else None
        self._splitter = Splitter(
            thinking, place, calls.toolset if calls else None, constrains=False
        )
        pieces = self._splitter.feed(job.prefill) + self._splitter.flush("pause")
        part = self._splitter.part
        self.reader = Reader(
            job.rule,
            part=part,
            start="".join(piece.text for piece in pieces if piece.kind == part),
            min_tokens=min_tokens,
            prompt=prompt,
            returned_start=job.echo,
        )
        self._transcript = Transcript()
        # A prefill may end in the markup of a call, which the splitter still holds.
        self.reader.offset = -len(self._splitter.held)
        self._tokens_taken = 0
        #: The end and the length of each marker that vLLM left out, as a special token.
        self._unspelt: list[tuple[int, int]] = []

    def feed(self, piece: str, token_id: int, logprob: float | None, source: object) -> None:
        """Read one token."""
        text = piece or self._marker_texts.get(token_id, "")
        self._transcript.append(text, (token_id,))
        if text != piece:
            self._unspelt.append((self._transcript.length, len(text)))
        self.reader.source = source
        pieces = self._spared(self._splitter.feed(text, token=True))
        _run(self.reader.read(pieces, (token_id,), None if logprob is None else (logprob,)))

    def finish(self) -> None:
        """Read the end of the reply."""
        _run(self.reader.read(self._spared(self._splitter.flush()), ()))
        _run(self.reader.finish())

    def safe(self, withheld: int = 0) -> tuple[int, int]:
        """How much may be sent of an unfinished reply, whose last characters vLLM withholds.

        Only whole tokens go, so that a chunk's ids and logprobs describe its text.
        """
        limit = max(0, min(self._transcript.length - withheld, self.reader.safe_offset))
        self._tokens_taken += len(self._transcript.take(limit)[0])
        return self._in_vllm_text(self._transcript.boundary(limit)), self._tokens_taken

    def cut(self) -> tuple[int, int]:
        """How much is kept, once a rule has fired."""
        end = self.reader.safe_offset
        if end < self._transcript.length:
            self._transcript.truncate(end)
        self._tokens_taken += len(self._transcript.take()[0])
        return self._in_vllm_text(end), self._tokens_taken

    def _spared(self, pieces: list[Piece]) -> list[Piece]:
        """vLLM may have a forced call written as bare JSON, which is no answer."""
        if not self._only_calls:
            return pieces
        return [
            Piece("call", each.text, [CallDelta(0, each.text)]) if each.kind == "answer" else each
            for each in pieces
        ]

    def _in_vllm_text(self, offset: int) -> int:
        return offset - sum(length for end, length in self._unspelt if end <= offset)


def _run(queries: Iterable[Query]) -> None:
    for query in queries:
        query.run()
