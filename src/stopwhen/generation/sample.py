"""One sample of a vote: a choice whose chunks are kept back, and its ballot."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from stopwhen.generation.ballot import Ballot, answer_of, is_complete
from stopwhen.generation.chunk_queue import ChunkSink
from stopwhen.generation.holding import Holding
from stopwhen.generation.plan import Plan
from stopwhen.generation.replies import Choice, Chunk, join
from stopwhen.rules.calling import call
from stopwhen.rules.watching.queries import function_threads
from stopwhen.threads import in_thread

Key = Callable[[Choice], Any]
Result = TypeVar("Result")

#: Chunks of plain text that are kept as one. Each object lengthens the garbage collector's pauses.
_MERGED = 64


class Sample:
    """The `ChunkSink` of one choice, which holds its chunks until the vote is over.

    Args:
        holding: The count of what all the samples of the vote keep, if that is limited.

    Attributes:
        accepted: Whether the engine has taken it on.
    """

    def __init__(self, plan: Plan, queue: ChunkSink, holding: Holding | None) -> None:
        self.chunks: list[Chunk] = []
        self.accepted = False
        self._plan = plan
        self._queue = queue
        self._holding = holding
        self._plain = 0  # How many of the last chunks could be merged.

    def accept(self, index: int) -> None:
        self.accepted = True
        self._queue.accept(index)

    def put(self, chunk: Chunk) -> None:
        if self._holding:
            self._holding.add([chunk])
        chunks = self.chunks
        # The first may be an echoed prompt.
        is_plain = chunks and not (chunk.tool_calls or chunk.extras or chunk.finish_reason)
        self._plain = self._plain + 1 if is_plain else 0
        chunks.append(chunk)
        if self._plain == _MERGED:
            (run,) = join(chunks[-_MERGED:])
            merged = Chunk(run.index, run.text, run.reasoning, (), run.token_ids, run.logprobs)
            if not (run.text and run.reasoning):  # That would lose their order.
                chunks[-_MERGED:] = [merged]
            self._plain = 0

    async def ballot(self, key: Key | None) -> Ballot | None:
        """What it votes for, once it has ended. None abstains."""
        # An echoed prompt may have answers of its own.
        (choice,) = await _in_thread(join, self.chunks[1 if self._plan.echo else 0 :])
        if not is_complete(choice):
            return None
        return await (_keyed(key, choice) if key else _in_thread(self._found, choice))

    def _found(self, choice: Choice) -> Ballot | None:
        answer = answer_of(choice, self._plan.params)
        return Ballot.of(answer) if answer else None


async def _keyed(key: Key, choice: Choice) -> Ballot | None:
    """The ballot by a caller's own function, which may block, be async or raise."""
    ballot = await _in_thread(lambda: call(lambda: key(choice), "vote.key", _ballot_for))
    return await ballot if isinstance(ballot, Awaitable) else ballot


def _ballot_for(answer: object) -> Ballot | None:
    try:
        hash(answer)
    except TypeError:
        answer = str(answer)
    return None if answer is None else Ballot(str(answer), answer)


async def _in_thread(work: Callable[..., Result], *arguments: object) -> Result:
    return await in_thread(work, *arguments, pool=function_threads())
