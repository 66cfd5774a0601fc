"""The `Engine` for models in this process, over the step loop."""

from __future__ import annotations

import asyncio
import os
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from stopwhen.engines.local.job import Job
from stopwhen.engines.local.limits import MAX_SETUP_THREADS
from stopwhen.engines.local.model import Model
from stopwhen.engines.local.runner import Runner
from stopwhen.engines.local.sampler import DEFAULTS
from stopwhen.engines.local.scheduler import Scheduler
from stopwhen.engines.protocol import Engine, Request, Status, Step
from stopwhen.engines.template import ChatTemplate
from stopwhen.errors import EngineError, forked
from stopwhen.threads import in_thread

Result = TypeVar("Result")

SUPPORTS = frozenset(DEFAULTS) | {
    *("repetition_penalty", "logit_bias"),
    *("stop_token_ids", "min_tokens", "ignore_eos", "cache_prompt"),
    *("grammar", "json_schema", "response_format", "structured_outputs"),
    *("logprobs", "top_logprobs", "return_token_ids", "echo"),
}


class LocalEngine(Engine):
    """A model in this process, with continuous batching and prefix caching."""

    embedded = True

    def __init__(
        self,
        *,
        name: str,
        model_name: str,
        model: Model,
        runner: Runner,
        template: ChatTemplate,
        supports: frozenset[str] = SUPPORTS,
    ) -> None:
        self.name = name
        self.model = model_name
        self.supports = supports
        self.template = template
        # With more in hand than it has slots, a slot that comes free is filled at once.
        self.concurrency = 2 * runner.slots
        self.slots = runner.slots
        self.scheduler = Scheduler(runner)
        self._model = model
        self._turns = weakref.WeakValueDictionary[Hashable, asyncio.Lock]()
        self._process = os.getpid()
        self._threads = ThreadPoolExecutor(MAX_SETUP_THREADS, "stopwhen-prompts")
        # The step loop's thread would keep a model that was dropped without being closed.
        parts = (self.scheduler, self._threads, runner)
        self._open = weakref.finalize(self, _free_in_background, *parts)
        self._open.atexit = False

    @asynccontextmanager
    async def generate(self, request: Request) -> AsyncIterator[AsyncIterator[Step]]:
        async with self._turn(request):
            stream = self.scheduler.submit(await self._in_thread(Job, request, self._model))
        try:
            yield stream
        finally:
            self.scheduler.abort(stream)

    async def count_prompt(self, request: Request) -> int:
        prompts = self._model.prompts
        async with self._turn(request):
            tokens, _ = await self._in_thread(
                lambda: prompts.read(request, prompts.named_in(request.named))
            )
        return len(tokens)

    async def tokenize(
        self, text: str, *, add_special: bool = False, parse_special: bool = True
    ) -> list[int]:
        tokenizer = self._model.tokenizer
        tokens = await self._in_thread(lambda: tokenizer.encode(text, parse_special=parse_special))
        return self._model.prompts.with_beginning(tokens) if add_special else tokens

    async def spell(self, text: str) -> list[tuple[int, bytes]]:
        tokens = self._model.compiler.tokens
        ids = await self._in_thread(tokens.spell, text.encode())
        return [(token, tokens.pieces[token]) for token in ids]

    async def detokenize(self, tokens: Sequence[int]) -> bytes:
        self._model.prompts.check_ids(tokens, "tokens")
        return b"".join(self._model.tokenizer.pieces[token] for token in tokens)

    async def warm_up(self) -> None:
        await self._in_thread(self._model.compiler.warm_up)

    async def status(self) -> Status:
        return self.scheduler.status()

    async def close(self) -> None:
        if (pending := self._open.detach()) and os.getpid() == self._process:
            _, _, parts, _ = pending
            _free(*parts)

    async def _in_thread(self, work: Callable[..., Result], *arguments: Any) -> Result:
        if os.getpid() != self._process:
            raise forked()
        if not self._open.alive:
            raise EngineError("the engine is closed")
        return await in_thread(work, *arguments, pool=self._threads)

    def _turn(self, request: Request) -> asyncio.Lock:
        """The choices and prompts of one owner are set up one by one, on a single thread."""
        return self._turns.setdefault(request.owner, asyncio.Lock())


def _free(scheduler: Scheduler, workers: ThreadPoolExecutor, runner: Runner) -> None:
    scheduler.close()
    workers.shutdown()  # They use the vocabulary, which is freed with the model.
    runner.close()


def _free_in_background(scheduler: Scheduler, workers: ThreadPoolExecutor, runner: Runner) -> None:
    """Free an engine on a new thread, as the collector may call from one that must be joined."""
    threading.Thread(target=_free, args=(scheduler, workers, runner), daemon=True).start()
