"""One sample of a vote: a choice whose chunks are kept back, and its ballot."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from stopwhen.generation.ballot import Ballot, answer_of, is_complete
from stopwhen.generation.chunk_queue import ChunkSink
from stopwhen.generation.plan import Plan
from stopwhen.generation.replies import Choice, Chunk, join
from stopwhen.rules.calling import call
from stopwhen.rules.watching.queries import function_threads

Key = Callable[[Choice], Any]
Result = TypeVar("Result")


class Sample:
    """The `ChunkSink` of one choice, which holds its chunks until the vote is over.

    Attributes:
        accepted: Whether the engine has taken it on.
    """

    def __init__(self, plan: Plan, queue: ChunkSink) -> None:
        self.chunks: list[Chunk] = []
        self.accepted = False
        self._plan = plan
        self._queue = queue

    def accept(self, index: int) -> None:
        self.accepted = True
        self._queue.accept(index)

    def put(self, chunk: Chunk) -> None:
        self.chunks.append(chunk)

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
    return await asyncio.get_running_loop().run_in_executor(function_threads(), work, *arguments)
