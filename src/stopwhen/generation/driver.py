"""The I/O around a choice's state machine: requests to the engine, stop functions and the clock."""

from __future__ import annotations

import asyncio
import contextlib
import time
from bisect import bisect
from collections.abc import Awaitable, Iterable
from dataclasses import replace
from itertools import accumulate

from stopwhen.engines.control_tokens import Disarmer
from stopwhen.engines.extras import Extras, join_extras
from stopwhen.engines.lease import Lease
from stopwhen.engines.protocol import Engine, PromptInfo, Request, Step
from stopwhen.errors import EngineError, RequestError, StopwhenError
from stopwhen.generation.chunk_queue import ChunkSink
from stopwhen.generation.commands import Constrain, Event, GoBack, Spell
from stopwhen.generation.machine import ChoiceMachine, Phase
from stopwhen.generation.plan import Plan
from stopwhen.generation.replies import Chunk, Usage
from stopwhen.generation.resampling import Resampler
from stopwhen.generation.screen import Screen
from stopwhen.generation.support import needs_engine_echo
from stopwhen.rules.loop import Loop
from stopwhen.rules.watching.queries import Query
from stopwhen.threads import in_thread

#: Seconds that a stop function is given to pass judgement on a reply whose time has run out.
_GRACE = 1.0
#: Sets the seeds of a choice's later requests well apart from those of the other choices.
_SEED_STRIDE = 1_000_003


class Driver:
    """Runs one choice: it makes one request to the engine after another, as the machine commands.

    Args:
        index: The choice's place among all those of the request.

    Attributes:
        inserted: How many tokens its rules have inserted, which count as prompt.
    """

    def __init__(
        self, engine: Engine, plan: Plan, index: int, queue: ChunkSink, lease: Lease | None = None
    ) -> None:
        self.inserted = 0
        self._lease = lease
        self.machine = ChoiceMachine(plan, index)
        self._engine = engine
        self._plan = plan
        self._index = index
        self._queue = queue
        self._requests = 0
        self._open_request = contextlib.AsyncExitStack()
        self._constraint = Constrain(None)
        self._avoid: list[str] = []
        self._disarmer: Disarmer | None = None
        self._prompt_info: PromptInfo | None = None
        self._echoed: int | None = None if plan.echo else 0
        self._extras: list[Extras] = []  # Those that wait for a chunk.
        self._hidden_thought = 0
        self._screen = plan.screen
        self._gives_alternatives = "top_logprobs" in engine.supports

    async def run(self, arrived: float) -> None:
        """Send every chunk of the choice. `arrived` is the moment that `max_time` counts from."""
        try:
            if (seconds := self._plan.params.get("max_time")) is None:
                await self._generate()
            else:
                await self._generate_until(arrived + seconds)
            await self._send_last()
        except StopwhenError as error:
            if self._screen:  # A server's message, or a function's, may quote the reply.
                error.message = await self._screened(self._screen, error.message)
            raise

    async def _generate_until(self, deadline: float) -> None:
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._generate(), deadline - time.monotonic())
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._carry_out(self.machine.cut_short()), _GRACE)
        if self._prompt_info is None:
            self._prompt_info = PromptInfo(await self._engine.count_prompt(self._request()))

    async def _send_last(self) -> None:
        shift, chunk = await self._echo(), self.machine.last_chunk()
        if (match := chunk.stopped_by) and shift:
            chunk.stopped_by = replace(match, start=match.start + shift, end=match.end + shift)
        chunk.actions = [
            replace(each, start=each.start + shift, end=each.end + shift) for each in chunk.actions
        ]
        chunk.usage = self.usage()
        self._send(chunk)

    def usage(self) -> Usage:
        prompt = self._prompt_info or PromptInfo(0)
        thought = max(self.machine.thought, self._hidden_thought)
        return Usage(prompt.tokens + self.inserted, self.machine.generated, prompt.cached, thought)

    async def _generate(self) -> None:
        await self._carry_out(self.machine.begin())
        while self.machine.phase is not Phase.ENDED:
            async with self._open_request:
                await self._continue()

    async def _continue(self) -> None:
        """Make one request to the engine, and read it until a command ends it."""
        machine, request, resampler = self.machine, self._request(), None
        if machine.editor.inserted and not self._engine.embedded:
            request = replace(request, prefix=await in_thread(self._disarmed, request.prefix))
        if request.ruled_out and not self._engine.embedded:
            resampler = Resampler(self._engine, request, scores=self._gives_alternatives)
            request = await resampler.request()
        self._requests += 1
        try:
            steps = await self._open_request.enter_async_context(self._engine.generate(request))
        except RequestError as error:
            if resampler and resampler.scores:  # Some servers give none beside tools.
                self._gives_alternatives = False
            elif self._only_ends_the_reply(error):
                await self._carry_out(machine.cut_short())
            elif error.param == "start" and request.grammar and machine.editor.inserted:
                fault = f"its inserted text does not fit {request.grammar.param}"
                raise RequestError(fault, param="stop_when") from None
            else:
                raise
            return
        self._queue.accept(self._index)
        async for step in steps:
            if extras := step.extras:
                self._hidden_thought += extras.reasoning_tokens
                self._extras.append(extras.without_text() if self._plan.always else extras)
            if step.prompt_info or self._echoed is None:
                await self._note_prompt(step)
            if resampler:
                step = await resampler.review(step)
                self._gives_alternatives = resampler.scores
            if isinstance(outcome := machine.receive(step), Chunk):
                if back_pressure := self._send(outcome):
                    await back_pressure
            elif await self._carry_out(outcome):
                return
            if resampler and resampler.is_over:
                return
        raise EngineError(f"{self._engine.name} ended the reply without saying why", status=502)

    def _disarmed(self, prefix: str) -> str:
        self._disarmer = self._disarmer or Disarmer(self._plan.markers)
        return self._disarmer.disarm(prefix, self.machine.editor.inserted)

    def _only_ends_the_reply(self, error: RequestError) -> bool:
        """Whether a reply that cannot be continued has been cut short, rather than failed."""
        machine = self.machine
        is_full = bool(machine.generated) and error.code == "context_length_exceeded"
        return is_full or (machine.retrying is not None and machine.retrying.rule == Loop.type)

    async def _carry_out(self, events: Iterable[Event]) -> bool:
        """Act on the machine's events, and return whether a command was among them."""
        commanded = False
        for event in events:
            if isinstance(event, Chunk):
                if back_pressure := self._send(event):
                    await back_pressure
            elif isinstance(event, Query):
                await event.run_async()
            elif isinstance(event, Spell):
                await self._spell(event)
            else:
                commanded = True
                await self._open_request.aclose()
                if isinstance(event, Constrain):
                    self._constraint = event
                elif isinstance(event, GoBack) and event.loop:
                    self._avoid.append(event.loop)
        return commanded

    async def _spell(self, asked: Spell) -> None:
        engine = self._engine
        with contextlib.suppress(RequestError):  # The engine may not share its tokenizer.
            asked.tokens = await engine.spell(asked.text)
            if asked.inserted:
                self.inserted += len(asked.tokens or await engine.tokenize(asked.inserted))

    def _send(self, chunk: Chunk, *, is_screened: bool = False) -> Awaitable[object] | None:
        """Queue a chunk, and return what to wait for if the client has fallen behind."""
        if self._extras:
            chunk.extras, self._extras = join_extras(self._extras), []
        if self._screen and chunk.logprobs and not is_screened:
            chunk.logprobs = self._screen.filter(chunk.logprobs)
        return self._queue.put(chunk)

    def _request(self) -> Request:
        plan, machine, transcript = self._plan, self.machine, self.machine.transcript
        params = plan.params.copy()
        if plan.always:  # A server that obeyed it could end the reply inside a match.
            params.pop("stop", None)
        if (left := machine.tokens_left) is not None:
            params["max_tokens"] = left
        if "min_tokens" in params:
            params["min_tokens"] = max(0, params["min_tokens"] - machine.generated)
        if params.get("seed", -1) != -1:
            params["seed"] += self._index % params.get("n", 1) + self._requests * _SEED_STRIDE
        if plan.renders and machine.phase is not Phase.ANSWER:
            params.pop("stop_token_ids", None)  # Like any stop, they are for the answer.
        if self._requests:  # What is asked of the cache is only what this choice has put there.
            params.pop("cache_prompt", None)
        starts = (self._constraint.start, machine.answer_start, transcript.length)
        return Request(
            plan.prompt,
            params,
            prefix=transcript.text,
            generated=transcript.spans(),
            grammar=self._constraint.grammar,
            grammar_from=next(start for start in starts if start is not None),
            alternatives=plan.alternatives,
            echo=not self._requests and needs_engine_echo(params, plan.prompt),
            named=plan.named,
            avoid=tuple(self._avoid),
            ruled_out=machine.editor.backtracker.ruled_out(),
            lease=self._lease,
            memo=plan.memo,
            owner=plan.owner,
        )

    async def _note_prompt(self, step: Step) -> None:
        if step.prompt_info and (self._requests == 1 or not self._prompt_info):
            self._prompt_info = step.prompt_info
        await self._echo()

    async def _echo(self) -> int:
        """Send the prompt back, once, if that was asked for, and return its length."""
        if self._echoed is None:
            prompt, info = self._plan.prompt, self._prompt_info or PromptInfo(0)
            text = prompt if isinstance(prompt, str) else info.text or ""
            logprobs = info.logprobs
            if self._screen and (shown := await self._screened(self._screen, text)) != text:
                ends = accumulate(len(each.bytes) for each in logprobs)
                text, logprobs = shown, logprobs[: bisect(list(ends), len(shown.encode()))]
            if self._screen and logprobs:
                logprobs = await in_thread(self._screen.filter, logprobs)
            self._echoed = len(text)
            self._send(Chunk(self._index, text, logprobs=logprobs), is_screened=True)
        return self._echoed

    async def _screened(self, screen: Screen, text: str) -> str:
        """The text before the operator's first match, looked for once for all the choices."""
        memo = self._plan.memo
        async with memo.turn:
            return await in_thread(memo.once, ("screened", text), lambda: screen.cut(text))
